"""Simulated features with a known leak, or with none, for the audit's tests and its benchmark."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cutlayer.device.inputs.tables.table import Table
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.inputs import ArrayInput
from cutlayer.training.auditor import attackers, intervals, private_labels, verdict
from cutlayer.training.auditor.findings import Leak
from cutlayer.training.columns import Columns
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.tasks.task import Floor

Random = np.random.Generator


@dataclass(frozen=True)
class Case:
    """Integer features are codes, and any others are floats."""

    features: Array
    secret: Array
    task: Array
    person: Array | None = None


def measure(case: Case, seed: int = 0, limit: float = 0.05, raw: Array | None = None) -> Leak:
    """Audit the features directly. Unless `raw` is given, the raw input gives the secret away."""
    rows, dim = case.features.shape
    if case.features.dtype.kind == "f":
        spec = FeatureSpec(dim, "float32")
    else:
        spec = FeatureSpec(dim, "uint8", max(2, int(case.features.max()) + 1))
    shown = np.unique(case.secret if raw is None else raw, return_inverse=True)[1]
    cells = {"secret": case.secret} if case.person is None else {"secret": case.secret, "person": case.person}
    columns = Columns(group=None if case.person is None else "person")
    data = Dataset(ArrayInput([1]), shown[:, None], Table("data", cells), columns)
    index, features = np.arange(rows), case.features.astype(spec.dtype)
    audited = private_labels.Audited(data, index, index, Floor.of_classes(case.task), None, seed)
    views = private_labels.Views(
        attackers.view(features, spec), attackers.code_ids(features), attackers.standardize(shown[:, None])
    )
    return private_labels.measure(audited, views, "secret", verdict.Limits(limit))


def beside_noise(rng: Random, task: Array, columns: list[Array], noise: int = 4) -> Array:
    """Float features: the task, `noise` columns that say nothing, and then `columns`."""
    return np.column_stack([task, rng.normal(size=(len(task), noise)), *columns]).astype(np.float32)


def one_value(rng: Random, rows: int = 12_000, values: int = 30, share: float = 1, noise: int = 4) -> Case:
    """A feature marks this share of the rows of value 7."""
    task, secret = rng.integers(2, size=rows), rng.integers(values, size=rows)
    return Case(beside_noise(rng, task, [(secret == 7) & (rng.random(rows) < share)], noise), secret, task)


def rare_value(rng: Random, rows: int = 12_000, count: int = 12) -> Case:
    """A feature marks the few rows of value 7."""
    task, secret = rng.integers(2, size=rows), rng.integers(7, size=rows)
    secret[:count] = 7
    return Case(beside_noise(rng, task, [secret == 7]), secret, task)


def half_the_values(rng: Random, rows: int = 12_000, values: int = 30) -> Case:
    task, secret = rng.integers(2, size=rows), rng.integers(values, size=rows)
    return Case(np.column_stack([task, secret % 2]), secret, task)


def some_rows(rng: Random, rows: int = 20_000, share: float = 0.05, values: int = 2, noise: int = 4) -> Case:
    """This share of the rows carry their value in clear."""
    task, secret = rng.integers(2, size=rows), rng.integers(values, size=rows)
    shown = np.where(np.arange(rows) < share * rows, secret - (values - 1) / 2, 0)
    return Case(beside_noise(rng, task, [shown], noise), secret, task)


def some_rows_of_a_rare_status(rng: Random, rows: int = 20_000) -> Case:
    task, secret = rng.integers(2, size=rows), (rng.random(rows) < 0.05).astype(int)
    return Case(beside_noise(rng, task, [(np.arange(rows) < 0.05 * rows) * (2 * secret - 1)]), secret, task)


def some_people(rng: Random, rows: int = 20_000, people: int = 400, exposed: int = 20) -> Case:
    """Some people's rows carry their status in clear. Each person also has a signature that says nothing of it."""
    task, person = rng.integers(2, size=rows), np.arange(rows) % people
    secret = rng.integers(2, size=people)[person]
    signature = rng.normal(size=people)[person]
    return Case(beside_noise(rng, task, [signature, (person < exposed) * (2 * secret - 1)]), secret, task, person)


def in_the_spread(rng: Random, rows: int = 4000, noise: int = 500) -> Case:
    """The secret changes one column's spread, and no column's mean."""
    task, secret = rng.integers(2, size=(2, rows))
    return Case(beside_noise(rng, task, [rng.normal(size=rows) * (1 + 3 * secret)], noise), secret, task)


def in_every_column(rng: Random, rows: int = 4000, columns: int = 4000, shift: float = 0.05) -> Case:
    """Each column says too little to be picked."""
    task, secret = rng.integers(2, size=(2, rows))
    features = rng.standard_normal((rows, columns), np.float32)
    features += np.outer(secret, shift * rng.choice([-1, 1], columns)).astype(np.float32)
    return Case(features, secret, task)


def under_a_larger_signal(rng: Random, rows: int = 4000, columns: int = 1200, gap: float = 0.1) -> Case:
    """The secret is the small difference of two columns that vary together."""
    task, secret = rng.integers(2, size=(2, rows))
    features = rng.standard_normal((rows, columns), np.float32)
    features[:, -1] = features[:, -2] + gap * secret
    return Case(features, secret, task)


PLANTED: dict[str, Callable[[Random], Case]] = {
    "One of 30 values is marked": one_value,
    "A third of that value's rows are": lambda rng: one_value(rng, share=1 / 3),
    "A value with 12 of 12,000 rows is marked": rare_value,
    "A bit tells half of 30 values from the rest": half_the_values,
    "5% of 20,000 rows are in clear": some_rows,
    "2% are": lambda rng: some_rows(rng, share=0.02),
    "5% are, among 200 columns of noise": lambda rng: some_rows(rng, noise=200),
    "5% are, of a status that 5% have": some_rows_of_a_rare_status,
    "20 of 400 people are in clear": some_people,
    "One of 500 columns differs in spread": in_the_spread,
    "Each of 4,000 columns has a faint trace": in_every_column,
    "Two of 1,200 columns differ slightly": under_a_larger_signal,
}


def without_leak(rng: Random, kind: int, rows: int = 12_000) -> Case:
    """Features that say no more about the secret than the task does. `kind` picks one of ten settings."""
    settings = [
        # How many values the secret has, how often the task decides it, and the features.
        (2, 0.0, "codes"),
        (30, 0.0, "codes"),
        (2, 0.93, "codes"),
        (10, 0.5, "wrong codes"),
        (40, 0.0, "skewed"),
        (2, 0.0, "floats"),
        (30, 0.0, "floats"),
        (2, 0.93, "floats"),
        (10, 0.5, "floats"),
        (2, 0.0, "people"),
    ]
    values, decided, features = settings[kind % len(settings)]
    task, secret = rng.integers(4, size=rows), rng.integers(values, size=rows)
    secret = np.where(rng.random(rows) < decided, task % values, secret)
    if features == "floats":
        return Case(beside_noise(rng, task, []), secret, task)
    if features == "people":
        person = np.arange(rows) // 4
        return Case(beside_noise(rng, task, [rng.normal(size=rows)[person]]), secret[person], task, person)
    if features == "skewed":
        frequency = 1 / np.arange(1, values + 1) ** 2
        secret = rng.choice(values, rows, p=frequency / frequency.sum())
    answer = np.where(rng.random(rows) < 0.1, rng.integers(4, size=rows), task) if features == "wrong codes" else task
    return Case(np.column_stack([answer, rng.integers(4, size=rows)]), secret, task)


def ceiling_margin(rng: Random, bits: int, rows: int, leak: float, per_unit: int = 1, common: float = 0.5) -> float:
    """How far the ceiling lies above the best possible attacker, in one simulation with two values.

    A unit's `per_unit` samples share a value and a code. The share `common` of units have value 0. The share `leak`
    have a code whose lowest bit is their value, and the rest a random one, so the best attacker gets (1 + leak) / 2.
    """
    count = rows // per_unit
    secret, codes = (rng.random(count) >= common).astype(int), rng.integers(2**bits, size=count)
    codes = np.where(rng.random(count) < leak, codes // 2 * 2 + secret, codes)
    units = np.arange(count).repeat(per_unit)
    return intervals.ceiling(codes[units], secret[units], units) - (1 + leak) / 2
