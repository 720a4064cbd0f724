"""A Parkinson's score from voice measurements, beside two baselines: `python -m benchmarks.regression [DATA]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import GroupKFold, KFold

from cutlayer.formats.features import Array
from cutlayer.formats.release import Release
from cutlayer.training import train
from cutlayer.training.api import extracting
from cutlayer.training.auditor import accuracy
from cutlayer.training.auditor.report import Report

LABEL, PERSON, PRIVATE = "total_UPDRS", "subject#", ["sex", "age"]
# The motor score is a part of the label, and the day of the trial is no property of a voice.
IGNORED = ["motor_UPDRS", "test_time"]
FOLDS = 5


def from_release(table: pl.DataFrame, test: Array, by_person: bool, folder: Path) -> tuple[Array, Report]:
    """The answers for the rows `test` of a release that trained on the others, and its report."""
    path, out = folder / "recordings.csv", folder / "release"
    table.with_columns(split=np.where(np.isin(np.arange(len(table)), test), "test", "train")).write_csv(path)
    group, ignore = (PERSON, IGNORED) if by_person else (None, [*IGNORED, PERSON])
    report = train(path, label=LABEL, output="numbers", private=PRIVATE, group=group, ignore=ignore, out=out)
    release = Release.open(out)
    return accuracy.vector_answers(release, release.index.heads[0], extracting.extract(out, path)[test])[:, 0], report


def compare(table: pl.DataFrame, by_person: bool, folder: Path) -> None:
    """Print each model's error, where every row is predicted in the fold that holds it out."""
    x, y = table.drop(LABEL, PERSON, *PRIVATE, *IGNORED).to_numpy(), table[LABEL].to_numpy()
    if by_person:
        folds = GroupKFold(FOLDS, shuffle=True, random_state=0).split(x, groups=table[PERSON].to_numpy())
    else:
        folds = KFold(FOLDS, shuffle=True, random_state=0).split(x)
    answers = {name: np.zeros(len(y)) for name in ("cutlayer", "Gradient boosting", "The mean")}
    reports = []
    for learned, test in folds:
        answers["cutlayer"][test], report = from_release(table, test, by_person, folder)
        boosted = HistGradientBoostingRegressor(random_state=0).fit(x[learned], y[learned])
        answers["Gradient boosting"][test], answers["The mean"][test] = boosted.predict(x[test]), y[learned].mean()
        reports.append(report)
    print(f"Split by {'person' if by_person else 'row'}:")
    for name, given in answers.items():
        print(f"  {name}: mean absolute error {mean_absolute_error(y, given):.2f}, R² {r2_score(y, given):.2f}")
    print("  Each fold's bits and verdict:", ", ".join(f"{one['bits']:.2g} {one['verdict']}" for one in reports))


if __name__ == "__main__":
    data = Path(sys.argv[1] if sys.argv[1:] else "../shared/data")
    recordings = pl.read_csv(data / "parkinsons" / "recordings.csv", infer_schema_length=None)
    for by_person in (True, False):
        with tempfile.TemporaryDirectory() as name:
            compare(recordings, by_person, Path(name))
