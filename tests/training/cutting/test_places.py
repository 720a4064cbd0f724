import json

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.errors import InputError
from cutlayer.training.cutting import graphs, sources
from cutlayer.training.cutting.places import Survey
from tests.training.cutting import models


def survey(model, *example):
    module = model if len(example) > 1 else sources.Wrapped(model, nn.Identity())
    return Survey(graphs.trace(module.eval(), example), example)


def joined(found, place, x, *mask):
    halves = found.halves(place)
    return halves.top(halves.rest(halves.front(x, *mask), *mask)[1])


def test_the_halves_at_every_place_give_the_model_s_own_outputs():
    model = models.convolutional()
    # Batch norms that have seen data, so that folding them has something to get wrong.
    model(torch.randn(20, 1, 8, 8) * 3 + 1)
    found, x = survey(model, torch.randn(2, 1, 8, 8)), torch.randn(5, 1, 8, 8)
    assert [place.name for place in found.places] == ["layer 0", "1.0", "1.1", "1.2"]
    for place in found.places:
        torch.testing.assert_close(joined(found, place, x), model(x), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(joined(found, place, x[:1]), model(x[:1]), atol=1e-4, rtol=1e-4)


class Classifier(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).logits


def test_a_mask_crosses_a_place_and_embedding_tables_do_not_count(tmp_path):
    model = Classifier(models.bert(tmp_path)[0])
    ids, mask = torch.randint(5, 17, (3, 8)), (torch.arange(8) < torch.tensor([[8], [2], [5]])).long()
    found = survey(model, ids[:2], torch.ones_like(mask[:2]))
    place = found.default()
    layers = {
        name: part.weight.numel() + part.bias.numel()
        for name, part in model.named_modules()
        if isinstance(part, nn.Linear)
    }
    # The first block holds over a tenth, and the place after its attention is not taken instead.
    assert (place.name, place.channels_first) == ("bert.encoder.layer.0", False)
    assert found.places[0].name == "bert.encoder.layer.0.attention"
    assert place.device_share == pytest.approx(
        sum(n for name, n in layers.items() if "layer.0" in name) / sum(layers.values())
    )
    torch.testing.assert_close(joined(found, place, ids, mask), model(ids, mask))


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.steps = kind(4, 8, batch_first=True, bias=False)
        self.top = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))

    def forward(self, x):
        return self.top(self.steps(x)[0].mean(1))


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3)])
def test_a_recurrent_layer_s_arithmetic_counts_for_every_step(kind, gates):
    work = 10 * gates * 8 * (4 + 8)
    place = survey(Recurrent(kind), torch.randn(2, 10, 4)).default()
    assert place.work_share == pytest.approx(work / (work + 8 * 16 + 16 * 2))


class Bypassed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.last = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)), nn.Linear(4, 2)

    def forward(self, x):
        return self.last(self.body(x) + x)


def test_a_model_whose_input_passes_every_layer_by_has_no_place():
    with pytest.raises(InputError, match="no place to cut"):
        survey(Bypassed(), torch.randn(2, 4))


def test_the_list_marks_the_deepest_place_with_at_most_a_tenth_of_the_weights(tmp_path):
    models.resnet(tmp_path / "model")
    arguments = ["cut", str(tmp_path / "model"), str(models.photos(tmp_path / "photos", 3)), "--list", "--json"]
    places = json.loads(CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout)
    (default,) = (place for place in places if place["default"])
    assert default["place"] == "resnet.encoder.stages.0.layers.1"
    assert default["device_share"] <= 0.1 < places[default["number"]]["device_share"]
    for figure in ("device_share", "work_share"):
        assert (np.diff([place[figure] for place in places]) > 0).all()
