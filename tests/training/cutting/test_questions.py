import numpy as np
import pytest
import torch
from torch import nn

from cutlayer.training.columns import Columns
from cutlayer.training.cutting import questions
from cutlayer.training.cutting.sources import Source
from cutlayer.training.data import readers
from cutlayer.training.models.preprocessing import Preprocessor
from cutlayer.training.tasks import kinds


def read(folder, x, labels=(), **columns):
    np.savez(folder / "data.npz", x=x.numpy(), **columns)
    return readers.read(folder / "data.npz", Columns(list(labels)))


@pytest.fixture
def x():
    return torch.randn(300, 6, generator=torch.Generator().manual_seed(0))


def own(data, top, x, ends_in_classifier=True, **given):
    source = Source(top, Preprocessor(data.spec), is_own=True, **given)
    with torch.no_grad():
        return questions.own(source, top, x, ends_in_classifier, data)


@pytest.mark.parametrize(
    ("width", "ending", "given", "output", "as_served"),
    [
        (3, nn.Softmax(1), {}, "class", lambda logits: logits.softmax(1)),
        (3, nn.LogSoftmax(1), {}, "class", lambda logits: logits.log_softmax(1)),
        (1, nn.Sigmoid(), {}, "class", lambda logits: logits.softmax(1)[:, 1:]),
        (3, nn.Sigmoid(), {}, "tags", torch.sigmoid),
        (1, nn.Identity(), {}, "numbers", lambda values: values),
        (3, nn.Sigmoid(), {"output": "numbers"}, "numbers", lambda values: values),
        (3, nn.Identity(), {"ends_in_classifier": False}, "numbers", lambda values: values),
    ],
)
def test_a_module_s_own_scores_are_served_however_it_ends(tmp_path, x, width, ending, given, output, as_served):
    top = nn.Sequential(nn.Linear(6, width), ending)
    question = own(read(tmp_path, x), top, x, **given)
    assert question.head(b"", width).output.kind == output
    torch.testing.assert_close(as_served(question.top(x)), top(x))


@pytest.mark.parametrize(
    ("name", "values", "is_truth"),
    [("animal", ["cat", "dog"], True), ("y", [0, 1, 2], True), ("y", [0, 1], False), ("camera", [0, 1, 2], False)],
)
def test_a_column_is_taken_for_the_true_answers_only_if_it_plainly_is(tmp_path, x, name, values, is_truth):
    data = read(tmp_path, x, **{name: np.resize(values, len(x))})
    assert own(data, nn.Linear(6, 3), x, labels=["cat", "dog", "hen"]).columns == [name] * is_truth


@pytest.mark.parametrize(("names", "truth"), [(["smoker", "label"], ["label"]), (["smoker", "ill"], [])])
def test_of_several_columns_that_fit_only_the_name_can_say_which_is_true(tmp_path, x, names, truth):
    data = read(tmp_path, x, **{name: np.where(x[:, i] > 0, "yes", "no") for i, name in enumerate(names)})
    assert own(data, nn.Linear(6, 2), x, labels=["no", "yes"]).columns == truth


@pytest.mark.parametrize(("width", "output"), [(1, "numbers"), (3, "class")])
def test_a_linear_layer_s_outputs_are_not_taken_for_chances_because_they_are_small(tmp_path, x, width, output):
    top = nn.Linear(6, width)
    nn.init.uniform_(top.weight, -0.02, 0.02)
    nn.init.constant_(top.bias, 0.5)
    question = own(read(tmp_path, x), top, x)
    assert question.output == output
    torch.testing.assert_close(question.top(x), top(x))


@pytest.mark.parametrize("output", ["tags", "numbers"])
def test_a_new_classifier_learns_tags_and_numbers_in_their_own_units(tmp_path, x, output):
    truth = (x[:, :2] > 0).int() if output == "tags" else x[:, :2] * torch.tensor([1000, 0.01]) + 5
    task, _ = kinds.read(read(tmp_path, x, ["truth"], truth=truth.numpy()), output)
    train, val, test = np.split(np.arange(300), [150, 200])
    question = questions.new(task, "truth", x[train], train).refitted((x[train], train), (x[val], val), 0.02)
    outputs = question.top(x[test])
    assert question.score(outputs, test) > 0.9
    assert question.score(outputs.flip(0), test) < 0.7
