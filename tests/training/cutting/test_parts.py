import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_sample_image

from cutlayer.training.auditor.cut_findings import Way, conclusions
from cutlayer.training.cutting import classifiers, codec, exporting, hiding, uploads
from cutlayer.training.cutting.codec import Layout
from cutlayer.training.export import weight_precision


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    cells=st.lists(st.integers(1, 30), max_size=2),
    channels_first=st.booleans(),
    picture=st.booleans(),
    budget=st.integers(1, 200),
)
def test_a_tensor_of_any_shape_comes_back_in_that_shape_within_the_bytes(cells, channels_first, picture, budget):
    shape = (5, *cells) if channels_first else (*cells, 5)
    layout = Layout.of(shape, channels_first, picture=picture, masked=False, budget=budget)
    x, channels = torch.randn(2, *shape), layout.channels_within(budget)
    grid, extras = layout.to_grid(x)
    assert torch.equal(layout.from_grid(grid, extras if layout.extras else None), x)

    codes = codec.rounded(codec.Encoder(layout, channels)(x, None))
    rows = layout.to_rows(codes, None)
    assert len(layout.features(channels).encode(rows.detach().numpy()[:1])) <= budget
    assert torch.equal(layout.from_rows(rows)[0], codes)
    assert codec.Decoder(layout, channels)(codes).shape == x.shape


def test_a_new_classifier_s_scores_are_the_chances_of_being_right():
    torch.manual_seed(0)
    centres = torch.randn(4, 200) * 0.1

    def draw(count):
        classes = torch.randint(4, (count,))
        return classifiers.Examples(centres[classes] + torch.randn(count, 200), classes)

    # With so few samples for so many values, the training samples are all fitted.
    train, val, test = draw(200), draw(400), draw(4000)
    start = classifiers.Classifier(train.embeddings, torch.zeros(4), torch.ones(4))
    scores, answers = classifiers.fit(start, train, val, F.cross_entropy, 0.02)(test.embeddings).softmax(1).max(1)
    right = (answers == test.targets).float().mean()
    assert 0.4 < right < 0.8 and abs(scores.mean() - right) < 0.05


def test_the_adversary_finds_a_secret_however_it_is_mixed_in_and_nothing_in_noise():
    torch.manual_seed(0)
    mixing, leaking, hidden = torch.randn(8, 8), hiding.Readout(), hiding.Readout()
    for _ in range(20):
        x = torch.randn(200, 8)
        shares = (
            leaking.explained(x @ mixing, x[:, :1], pooled=False),
            hidden.explained(x[:, 1:], x[:, :1], pooled=False),
        )
    assert shares[0] > 0.8 and shares[1] < 0.05


def test_what_the_class_already_says_of_a_secret_is_not_hidden():
    task = torch.tensor([0, 0, 1, 1, 1])
    values = hiding.secret_values(torch.tensor([0, 0, 1, 2, -1]), task)
    assert values.abs().sum(1).tolist() == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(("score", "size"), [(0.1, 100), (0.6, 200), (0.7, 400), (0.95, None)])
def test_the_upload_of_equal_accuracy_lies_between_the_sizes_that_were_tried(score, size):
    assert uploads.bytes_for(score, [(1600, 0.9), (400, 0.7), (100, 0.5)]) == size


@pytest.mark.parametrize("name", uploads.LADDERS)
def test_each_step_down_a_ladder_is_a_smaller_and_worse_photo(name):
    pixels = torch.tensor(load_sample_image("china.jpg")[100:228, 100:228]).movedim(-1, 0)[None].float()
    squeezed = [uploads.squeezed(pixels, name, *rung) for rung in uploads.LADDERS[name]]
    assert (np.diff([sizes[0] for _, sizes in squeezed]) < 0).all()
    assert (np.diff([float(F.mse_loss(photo, pixels)) for photo, _ in squeezed]) > 0).all()


@pytest.mark.parametrize(
    ("alone", "cut", "upload_bytes", "expected"),
    [
        (0.7, 0.89, 2400, ["adds 19.0 points", "3.0 times as many"]),
        (0.885, 0.89, None, ["no server is needed to reach 88.5%", "cutlayer train"]),
        (0.6, 0.8, 500, ["adds 20.0 points", "10.0 points under", "saves no bytes"]),
    ],
)
def test_the_conclusions_say_what_the_table_shows(alone, cut, upload_bytes, expected):
    ways = Way("unsplit", "", 9000, 0.9, 1), Way("alone", "", 0, alone, 0), Way("cut", "", 800, cut, 0)
    sentences = conclusions(*ways, upload_bytes, hidden=False)
    assert all(words in sentence for words, sentence in zip(expected, sentences, strict=True))


def test_small_layers_keep_16_bits_in_a_bundle_of_8():
    weights = {"small": np.ones((64, 64), np.float32), "large": np.ones((256, 256), np.float32)}
    tensors = [onnx.numpy_helper.from_array(values, name) for name, values in weights.items()]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [], tensors))
    small, large, *_ = weight_precision.narrow(model, 8, exporting.SPARED_BELOW).graph.initializer
    assert (small.data_type, large.data_type) == (onnx.TensorProto.FLOAT16, onnx.TensorProto.INT8)
