"""Trains a head on the features of a finished extractor, and measures whether they carry its label."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from torch import Tensor

from cutlayer.errors import InputError
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.training import progress
from cutlayer.training.auditor import attackers, intervals, raw_inputs
from cutlayer.training.data import splits
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.fit import calibration, loops, vector_training
from cutlayer.training.fit.classifier_training import mlp_head
from cutlayer.training.fit.fitting import device
from cutlayer.training.fit.targets import Targets, VectorTargets
from cutlayer.training.tasks import metrics
from cutlayer.training.tasks.task import VectorTask

_REFERENCE_SAMPLES = 6000


@dataclass(frozen=True)
class Lesson:
    """`train` and `test` are the features of those two parts."""

    data: Dataset
    parts: splits.Split
    train: Tensor
    test: Tensor
    spec: FeatureSpec
    t3: float


@dataclass(frozen=True)
class AddedHead:
    """A trained head, and how it does on the test samples.

    Attributes:
        head: As a release stores it.
        outcome: What ended its loop.
        figures: Its scores, for the caller.
        finding: The main ones in words.
        beats_guess: Whether it is better than a guess by more than luck.
        keeps_half_of_raw: Whether it gains at least half as much over a guess as a plain model of raw inputs does.
    """

    head: tuple[HeadSpec, bytes]
    outcome: loops.Outcome
    figures: dict[str, Any]
    finding: str
    beats_guess: bool
    keeps_half_of_raw: bool


def fit_classes(lesson: Lesson, name: str) -> AddedHead:
    labels, parts = lesson.data.labels(lesson.data.columns.labels[0]), lesson.parts
    targets = Targets(torch.tensor(labels.ids[parts.train, None], device=device()), [len(labels.names)])
    head, outcome = loops.fit_head(lesson.train.to(device()), lesson.spec, targets, lesson.t3)
    truth = labels.ids[parts.test]
    # The other samples may have trained the extractor. This changes no answer, so the accuracy stays a fair test.
    correction = calibration.fit_correction(
        head.cpu(), lesson.test, torch.tensor(truth), targets.oversampling()[0].cpu()
    )
    progress.say(*calibration.warn_of_few_samples(len(truth)))
    right = (head(lesson.test).argmax(1).numpy() == truth).astype(float)
    score, chance = intervals.balanced(right, truth), 1 / len(np.unique(truth))
    low, _ = intervals.interval(right, truth, np.arange(len(truth)), np.zeros_like(truth))

    x, index, fit, ask = _raw_inputs(lesson)
    ids = labels.ids[index]
    guesses = attackers.guess(("linear", "forest"), x, ids, fit, ask, seed=0)
    raw = max(intervals.balanced(guess.argmax(1) == ids[ask], ids[ask]) for guess in guesses.values())
    figures = {"accuracy": right.mean(), "balanced_accuracy": score, "chance": chance, "raw": raw}
    return AddedHead(
        mlp_head(name, labels.names, head, correction),
        outcome,
        {key: round(float(value), 4) for key, value in figures.items()},
        f"{score:.1%} balanced accuracy, where chance gets {chance:.1%} and raw inputs {raw:.1%}",
        beats_guess=low > chance,
        keeps_half_of_raw=score - chance >= (raw - chance) / 2,
    )


def fit_vectors(lesson: Lesson, task: VectorTask, name: str) -> AddedHead:
    train, test, sources = lesson.parts.train, lesson.parts.test, lesson.data.sources()
    if len(test) < 2:
        raise InputError("Only one sample that the extractor never saw could score this head. Add more.")
    targets = VectorTargets.of(task, train, train, device())
    head, outcome = loops.fit_head(lesson.train.to(device()), lesson.spec, targets, lesson.t3)
    truth, (centre, unit) = VectorTargets.of(task, test, train, torch.device("cpu")), task.scaling(train)
    outputs = head.cpu()(lesson.test).detach()
    # Only the test samples are surely new to the extractor, so they calibrate the head. That changes its answers, so
    # each half of them is scored with the calibration that the other half gives.
    units = sources[test] if len(np.unique(sources[test])) > 1 else test
    halves = torch.tensor(splits.assign_folds(units, np.zeros_like(units), 2, np.random.default_rng(0)) == 0)
    calibrated = torch.empty_like(outputs)
    for half in (halves, ~halves):
        factors, offsets = task.calibrate(outputs[~half], truth.values[~half])
        calibrated[half] = outputs[half] * factors + offsets
    stored = vector_training.finished_head(name, head, lesson.test, truth, train)
    (given,) = stored[0].output.reader(stored[0])(calibrated.numpy() * unit + centre, 1)
    found = task.score(given, test, sources[test])

    x, index, fit, ask = _raw_inputs(lesson)
    models = (Ridge(), ExtraTreesRegressor(48, min_samples_leaf=3, max_features=0.3, random_state=0))
    answers = np.squeeze((task.truth[index[fit]] - centre) / unit)
    guesses = (model.fit(x[fit], answers).predict(x[ask]).reshape(len(ask), -1) * unit + centre for model in models)
    raw = max((task.score(guess, index[ask], index[ask])[0] for guess in guesses), key=lambda metric: metric.value)
    score = f"{metrics.describe(found[0])} and {metrics.figure(raw.value)} from raw inputs"
    figures = {"output": task.output, "metrics": msgspec.to_builtins(found), "raw": raw.value, "score": score}
    return AddedHead(stored, outcome, figures, score, found[0].beats_baseline, found[0].skill >= raw.skill / 2)


def _raw_inputs(lesson: Lesson) -> tuple[Array, Array, Array, Array]:
    """Raw inputs as rows of numbers, those rows' samples, and which rows are to be learned from and to be scored."""
    rng = np.random.default_rng(0)
    train, test = (rng.permutation(index)[:_REFERENCE_SAMPLES] for index in (lesson.parts.train, lesson.parts.test))
    index, rows = np.r_[train, test], np.arange(len(train) + len(test))
    return raw_inputs.view(raw_inputs.inputs(lesson.data, index)), index, rows[: len(train)], rows[len(train) :]
