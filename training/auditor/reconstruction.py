"""Measures how much of the inputs an attacker can rebuild from their features. docs/report.md gives the method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from scipy import linalg, stats

from cutlayer.device.extractor import Extractor
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import TextInput
from cutlayer.formats.release import Verdict
from cutlayer.training.auditor import raw_inputs
from cutlayer.training.auditor.rebuilding import contest, targets
from cutlayer.training.auditor.rebuilding.map_decoders import Material
from cutlayer.training.auditor.rebuilding.problem import Problem, cell_means
from cutlayer.training.auditor.rebuilding.targets import Columns, Target
from cutlayer.training.auditor.shapes import Maps
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.tasks.task import Floor

LIMIT = 0.5
FEWEST_SAMPLES = 20
_FOLDS = 5
_MOST_SAMPLES = 4000
_MOST_FEATURE_VALUES = 40_000_000
_MOST_SPARE_SAMPLES = 2000
_ENOUGH_SCORED = 40
_SAMPLES_PER_CODE = 20
_SHOWN = 8
_MOST_COLUMNS_SHOWN = 50


class ColumnScore(msgspec.Struct, frozen=True):
    """The figures of `Reconstruction` for one column of a table or a vector."""

    name: str
    attack: float
    floor: float
    share: float


class Reconstruction(msgspec.Struct, frozen=True):
    """How well inputs were rebuilt, on samples that the attackers did not learn from.

    Attributes:
        attack: The part of the inputs' variance that is rebuilt from the features and the true label.
        floor: The part that the true label gives by itself.
        attacker: The name of the attacker that did best.
        share: The part of what the true label leaves unknown that is rebuilt.
        interval: The 95% confidence interval of `share`.
        verdict: "fail" if the whole interval is above `LIMIT`, "pass" if none of it is, and else "inconclusive".
        samples: How many samples took part.
        scored: How many of those the figures were measured on.
        attackers: The `share` of each attacker by itself.
        columns: For tables and vectors, the columns that were rebuilt best.
        earlier_samples_pass: Whether the samples of each standing fail were scored, and are within the limit.
    """

    attack: float
    floor: float
    attacker: str
    share: float
    interval: tuple[float, float]
    verdict: Verdict
    samples: int
    scored: int
    attackers: dict[str, float]
    columns: list[ColumnScore]
    earlier_samples_pass: bool = True

    @property
    def is_probably_over_limit(self) -> bool:
        return self.share > LIMIT


@dataclass(frozen=True)
class Examples:
    """A few scored samples as rows of `target`'s values: as they are, as rebuilt, and as the label suggests."""

    target: Target
    inputs: Array
    attack: Array
    floor: Array


def measure(
    bundle: Bundle,
    data: Dataset,
    index: Array,
    features: Array,
    floor: Floor,
    units: Array,
    seed: int,
    failed: Sequence[Array] = (),
    spare: Array | None = None,
) -> tuple[Reconstruction, Examples] | None:
    """Try to rebuild the samples `index`. None when they are too few.

    `features`, `floor` and `units` have a row for each of `index`. A unit is a set of samples that resemble each
    other by origin, such as one person's, and is never both learned from and scored. Unit -1 is left out.
    Each mask in `failed` marks the samples of a standing fail. Where the features have a layout, the decoder that
    uses it also learns from the samples `spare`, as a real attacker would from samples of their own.
    """
    rng = np.random.default_rng(seed)
    most = min(_MOST_SAMPLES, _MOST_FEATURE_VALUES // features.shape[1])
    rows = np.sort(rng.permutation(np.flatnonzero(units >= 0))[:most])
    unit = np.unique(units[rows], return_inverse=True)[1]
    if len(rows) < FEWEST_SAMPLES or unit.max() + 1 < _FOLDS:
        return None
    features = np.asarray(features[rows])
    target, material = _read(bundle, data, index[rows], features, index[:0] if spare is None else spare, rng)
    if not target.values.size:
        return None
    floor = Floor(np.unique(floor.classes[rows], return_inverse=True)[1], floor.values[rows])
    spec = bundle.manifest.features
    folds = (rng.permutation(unit.max() + 1) % _FOLDS)[unit]
    codes = _few_codes(features)
    rounds = _FOLDS if codes is not None else _rounds(folds, unit)
    results = []
    for k in range(rounds):
        parts = folds == k, folds == (k + 1) % _FOLDS, ~np.isin(folds, [k, (k + 1) % _FOLDS])
        score, choose, fit = (rng.permutation(np.flatnonzero(part)) for part in parts)
        known = np.where((folds == k)[:, None], 0, target.values)
        problem = Problem(features, spec, floor.classes, floor.values, known, fit, choose, np.r_[choose, score], seed)
        results.append(contest.run(problem, bundle, target, codes, rounds, material))
    return _summarize(target, floor, unit, results, [mask[rows] for mask in failed], rng)


def _read(
    bundle: Bundle, data: Dataset, index: Array, features: Array, spare: Array, rng: np.random.Generator
) -> tuple[Target, Material | None]:
    """The inputs of the samples `index`, and what a decoder needs if the features keep their layout."""
    spec, is_picture = bundle.manifest.features, raw_inputs.arrangement(data.spec)[0] == "image"
    if not (is_picture or isinstance(data.spec, TextInput)) or Maps.of(features[:2], spec, is_picture) is None:
        return targets.read(bundle, data, index, rng), None
    spare = np.sort(rng.permutation(spare)[: min(_MOST_SPARE_SAMPLES, _MOST_FEATURE_VALUES // spec.dim)])
    if len(spare):
        features = np.concatenate([features, data.extract(Extractor(bundle), spare)])
    whole, maps = targets.read(bundle, data, np.r_[index, spare], rng), Maps.of(features, spec, is_picture)
    assert maps is not None and not isinstance(whole, Columns)
    return replace(whole, values=whole.values[: len(index)]), Material(maps, whole)


def _few_codes(features: Array) -> Array | None:
    """A number for each row's features, if they take so few values that a lookup table can be filled."""
    seen: dict[bytes, int] = {}
    codes = []
    for row in features:
        codes.append(seen.setdefault(row.tobytes(), len(seen)))
        if len(seen) > max(4, len(features) // _SAMPLES_PER_CODE):
            return None
    return np.array(codes)


def _rounds(folds: Array, unit: Array) -> int:
    """How many folds to score. Each costs a training of every attacker, so one is enough where it is large."""
    for count in range(1, _FOLDS):
        scored = unit[folds < count]
        if len(scored) >= _ENOUGH_SCORED and len(np.unique(scored)) >= _FOLDS:
            return count
    return _FOLDS


def _errors(guess: Array, truth: Array) -> Array:
    return np.asarray(np.square(guess - truth).sum(axis=1, dtype=np.float64))


def _left_unknown(values: Array, floor: Floor) -> tuple[Array, Array]:
    """What the other rows and each row's answer say of it, and each value's part in the variance that this leaves.

    The guess is the mean of the label, and a linear term in any tags or numbers.

    That variance is the unbiased estimate. The error of a mean that was learned from a few samples would be larger,
    and features that held only the label could then seem to rebuild something.
    """
    # A label with one sample has no spread to measure, so all such labels count as one.
    labels = np.where(np.bincount(floor.classes)[floor.classes] > 1, floor.classes + 1, 0)
    rows = np.arange(len(labels))
    residuals = values - cell_means(values, labels, rows)
    # A row's leverage is its own part in the guess at it.
    leverage = 1 / np.bincount(labels)[labels]
    if floor.values.shape[1]:
        directions = linalg.orth(floor.values - cell_means(floor.values, labels, rows))
        residuals -= directions @ (directions.T @ residuals)
        leverage += np.square(directions).sum(axis=1)
    from_others = np.where(leverage < 0.999, 1 - leverage, 1).astype(np.float32)[:, None]
    return values - residuals / from_others, np.square(residuals) / from_others


def _summarize(
    target: Target,
    known: Floor,
    unit: Array,
    results: list[contest.Outcome],
    failed: list[Array],
    rng: np.random.Generator,
) -> tuple[Reconstruction, Examples]:
    rows = np.concatenate([r.rows for r in results])
    guess = np.concatenate([r.best for r in results])
    truth = target.values[rows]
    from_label, unknown = (part[rows] for part in _left_unknown(target.values, known))
    spread = _left_unknown(target.values, Floor.blind(len(unit)))[1][rows]
    missed = np.square(guess - truth)
    attack, floor, share = _figures(missed, unknown, spread)
    interval = (0.0, 0.0)
    if not _is_negligible(unknown, spread):
        interval = _interval(_errors(guess, truth), unknown.sum(axis=1, dtype=np.float64), unit[rows])
    verdict: Verdict = "fail" if interval[0] > LIMIT else "pass" if interval[1] <= LIMIT else "inconclusive"
    # An attacker that did not run in every round has no figure for all the scored rows.
    names = [name for name in results[0].guesses if all(name in r.guesses for r in results)]
    errors = {name: _errors(np.concatenate([r.guesses[name] for r in results]), truth) for name in names}
    attackers = {name: _figures(error, unknown, spread)[2] for name, error in errors.items()}
    columns = _column_scores(target, missed, unknown, spread) if isinstance(target, Columns) else []
    best = min(errors, key=lambda name: errors[name].sum())
    earlier = [mask[rows] for mask in failed]
    earlier_pass = all(own.any() and _explained(missed[own], unknown[own]) <= LIMIT for own in earlier)
    found = Reconstruction(
        attack, floor, best, share, interval, verdict, len(unit), len(rows), attackers, columns, earlier_pass
    )
    shown = rng.permutation(len(rows))[:_SHOWN]
    return found, Examples(target, truth[shown], guess[shown], from_label[shown])


def _is_negligible(unknown: Array, spread: Array) -> bool:
    """Whether the label leaves nothing unknown but rounding errors."""
    return bool(unknown.sum() <= 1e-6 * spread.sum() + 1e-9 * spread.size)


def _figures(missed: Array, unknown: Array, spread: Array) -> tuple[float, float, float]:
    """`attack`, `floor` and `share`, from the squared errors of the attacker, of the label and of the mean."""
    floor = _explained(unknown, spread)
    share = 0.0 if _is_negligible(unknown, spread) else _explained(missed, unknown)
    return round(floor + share * (1 - floor), 4), floor, share


def _explained(errors: Array, before: Array) -> float:
    total = float(before.sum(dtype=np.float64))
    return round(max(0.0, 1 - float(errors.sum(dtype=np.float64)) / total), 4) if total else 0.0


def _interval(missed: Array, unknown: Array, unit: Array) -> tuple[float, float]:
    """The 95% interval of 1 - sum(missed) / sum(unknown), by the delta method, with each unit as one observation."""
    unit = np.unique(unit, return_inverse=True)[1]
    count = int(unit.max()) + 1
    if count < 2:
        return 0.0, 1.0
    ratio = missed.sum() / unknown.sum()
    variance = np.square(np.bincount(unit, missed - ratio * unknown)).sum() * count / (count - 1)
    # One imagined sample that goes the other way, so that a few which happen to agree prove nothing.
    variance += np.square(unknown).sum() / len(unknown)
    half = stats.t.ppf(0.975, count - 1) * np.sqrt(variance) / unknown.sum()
    low, high = np.clip([1 - ratio - half, 1 - ratio + half], 0, 1)
    return round(float(low), 4), round(float(high), 4)


def _column_scores(target: Columns, missed: Array, unknown: Array, spread: Array) -> list[ColumnScore]:
    scores = []
    for i, name in enumerate(target.names):
        own = np.flatnonzero(target.column == i)
        scores.append(ColumnScore(name, *_figures(missed[:, own], unknown[:, own], spread[:, own])))
    return sorted(scores, key=lambda score: score.floor - score.attack)[:_MOST_COLUMNS_SHOWN]
