import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from cutlayer.training.fit import contrastive
from cutlayer.training.options import Rule
from cutlayer.training.tasks.numbers import Numbers
from cutlayer.training.tasks.tags import Tags


def score(kind, truth, given, units=None):
    index = np.arange(len(truth))
    task = kind(["y"], [str(i) for i in range(truth.shape[1])], truth, [])
    return task.score(given, index, index if units is None else units)


def test_the_figures_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 2)) * [1, 1000]
    given = truth + rng.normal(size=(300, 2)) * [0.2, 700]
    explained, _, error = score(Numbers, truth, given)
    assert (explained.value, explained.baseline) == (pytest.approx(reference.r2_score(truth, given), abs=1e-4), 0)
    assert error.value == pytest.approx(reference.mean_absolute_error(truth[:, 1], given[:, 1]), rel=1e-4)

    tags = rng.random((300, 3)) < [0.1, 0.7, 0.5]
    scores = 0.3 * tags + 0.6 * rng.random((300, 3))
    overall, commonest, *_ = score(Tags, tags, scores)
    assert overall.value == pytest.approx(reference.f1_score(tags, scores > 0.5, average="micro"), abs=1e-4)
    constants = [np.tile([bits & 1, bits & 2, bits & 4], (300, 1)) > 0 for bits in range(1, 8)]
    best = max(reference.f1_score(tags, constant, average="micro") for constant in constants)
    assert overall.baseline == pytest.approx(best, abs=1e-4)
    assert (commonest.of, commonest.value) == (
        "1",
        pytest.approx(reference.f1_score(tags[:, 1], scores[:, 1] > 0.5), 1e-4),
    )


def test_the_interval_holds_the_true_error_when_each_persons_rows_go_together():
    covered, luck = 0, 0
    for seed in range(200):
        rng, people = np.random.default_rng(seed), np.arange(12).repeat(30)
        truth = (rng.normal(size=12)[people] * 0.8 + rng.normal(size=360) * 0.6)[:, None]
        explained, error = score(Numbers, truth, 0 * truth, people)
        covered += error.interval[0] <= np.sqrt(2 / np.pi) <= error.interval[1]
        luck += explained.beats_baseline
    assert covered >= 176
    assert luck == 0


def test_the_interval_holds_the_true_f1():
    covered = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        tags = rng.random((150, 4)) < 0.5
        low, high = score(Tags, tags, tags ^ (rng.random((150, 4)) < 0.2))[0].interval
        covered += low <= 0.8 <= high
    assert 180 <= covered <= 198


def test_numbers_pair_up_when_they_are_near_or_far_and_not_in_between():
    labels, features = torch.tensor([[0.0], [0.05], [0.5], [1.2]]), torch.tensor([[0.0], [0.2], [5.0], [0.8]])
    # The near pair is 0.2 apart, and the two far pairs are 0.8 and 0.6 apart.
    assert contrastive.loss(features, labels, 1.0).item() == pytest.approx(0.2**2 + (0.2**2 + 0.4**2) / 2)
    assert contrastive.shares(features, labels, Rule()) == contrastive.Shares(1.0, 0.5)
