"""Tags and numbers from `train` and `train_head`, judged on samples that neither saw."""

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image
from scipy.special import expit
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.errors import InputError
from cutlayer.formats.release import Release
from cutlayer.training import audit, train, train_head
from cutlayer.training.api import extracting
from cutlayer.training.auditor import accuracy
from cutlayer.training.fit import loops

pytestmark = pytest.mark.usefixtures("quick")
TAGS = np.array(["common", "rare", "sure"])


def houses(path, rows, seed):
    """The price follows `a` and `b`, and the tax follows the price. The owner shows only in `c`."""
    rng = np.random.default_rng(seed)
    (a, b, c, d), owner = rng.normal(size=(4, rows)), rng.integers(2, size=rows)
    price = 300_000 + 40_000 * a + 30_000 * b + rng.normal(0, 10_000, rows)
    tags = rng.random((rows, 3)) < expit(np.c_[2 * a, 2.5 * b - 3, 30 * d])
    columns = {"a": a, "b": b, "c": c + 5 * owner, "d": d, "owner": owner, "price": price, "tax": price / 100}
    frame = pl.DataFrame(
        columns | {"marks": ["|".join(TAGS[row]) for row in tags], "dear": price > 320_000, "far": d > 0}
    )
    frame.write_csv(path)
    return path, frame, tags


def answers(out, path, head=0):
    release = Release.open(out)
    return accuracy.vector_answers(release, release.index.heads[head], extracting.extract(out, path))


@pytest.fixture(scope="module", autouse=True)
def short_loops():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "_CODE_EPOCHS", 2)
        patch.setattr(loops, "_HEAD_EPOCHS", 8)
        yield


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return houses(tmp_path_factory.mktemp("known") / "houses.csv", 3000, 0)[0]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return houses(tmp_path_factory.mktemp("fresh") / "houses.csv", 6000, 1)


@pytest.fixture(scope="module")
def priced(known, tmp_path_factory):
    out = tmp_path_factory.mktemp("priced")
    return out, train(known, label=["price", "tax"], input=list("abcd"), private="owner", out=out, epochs=6)


def test_numbers_come_in_their_own_units_from_a_few_bits(priced, fresh):
    out, report = priced
    errors = np.abs(answers(out, fresh[0]) - fresh[1].select("price", "tax").to_numpy()).mean(axis=0)
    # The noise alone leaves a mean error of 7,979.
    assert errors == pytest.approx([8300, 83], rel=0.07)
    _, price, _ = report["tasks"]["numbers"]["metrics"]
    assert price["interval"][0] <= errors[0] <= price["interval"][1]
    assert price["baseline"] == pytest.approx(40_700, rel=0.1)
    assert report["features"]["dim"] == 1, "the tax follows the price, so one code serves both"
    assert 4 <= report["bits"] <= 7
    assert report["verdict"] != "fail"
    assert Release.open(out).index.heads[0].output.names == ("price", "tax")


def test_a_later_audit_finds_the_columns_and_passes(priced, fresh, tmp_path):
    report = audit(shutil.copytree(priced[0], tmp_path / "r"), fresh[0])
    assert (report["verdict"], report["floor_tasks"]) == ("pass", ["price", "tax"])
    assert report["private"]["owner"]["raw"] > 0.95


def test_tag_scores_are_the_chance_that_the_tag_applies(known, fresh, tmp_path):
    inputs = [part for name in "abcd" for part in ("--input", name)]
    options = ["--label", "marks", "--output", "tags", "--epochs", "6", "--out", str(tmp_path)]
    printed = CliRunner().invoke(cli, ["train", str(known), *inputs, *options]).stdout
    assert "marks: F1 0.8" in printed
    assert "3 bits in all" in printed
    scores, truth = answers(tmp_path, fresh[0]), fresh[2]
    for given, applies in zip(scores.T, truth.T, strict=True):
        for side in (given > 0.5, given <= 0.5):
            assert given[side].mean() == pytest.approx(applies[side].mean(), abs=0.08)
    assert scores[scores[:, 0] > 0.5, 0].mean() < 0.87 < 0.93 < scores[scores[:, 2] > 0.5, 2].mean()


def test_tags_that_come_in_few_sets_are_sent_as_the_number_of_the_set(tmp_path):
    rng = np.random.default_rng(0)
    kind = rng.integers(4, size=500)
    tags = (rng.random((4, 10)) < 0.5)[kind]
    np.savez(tmp_path / "a.npz", x=np.eye(4)[kind] + rng.normal(0, 0.1, (500, 4)), y=tags)
    report = train(tmp_path / "a.npz", label="y", out=tmp_path / "r", epochs=8)
    assert (report["bits"], report["tasks"]["y"]["metrics"][0]["value"]) == (2, 1)


def test_a_place_in_a_picture_is_learned_from_a_table_of_files(tmp_path):
    places = np.random.default_rng(0).uniform(2, 10, 300)
    for i, place in enumerate(places):
        line = 255 * np.exp(-np.square(np.arange(12) - place))
        Image.fromarray(np.tile(line, (12, 1)).astype(np.uint8)).save(tmp_path / f"{i}.png")
    pl.DataFrame({"file": [f"{i}.png" for i in range(300)], "place": places}).write_csv(tmp_path / "labels.csv")
    report = train(tmp_path / "labels.csv", label="place", bits="1x16", out=tmp_path / "r", epochs=10)
    assert (report["input"], report["bits"]) == ("image", 4)
    assert report["tasks"]["place"]["metrics"][0]["value"] > 0.95


def test_a_new_head_of_tags_or_numbers_is_kept_only_if_the_features_carry_it(priced, known, fresh, tmp_path):
    out = shutil.copytree(priced[0], tmp_path / "r")
    head = train_head(out, known, label="dear", output="tags")
    given, truth = answers(out, fresh[0], head=1)[:, 0], fresh[1]["dear"].to_numpy()
    low, high = head["metrics"][0]["interval"]
    assert low <= 2 * np.sum((given > 0.5) & truth) / (np.sum(given > 0.5) + truth.sum()) <= high
    assert given.mean() == pytest.approx(truth.mean(), abs=0.04)

    printed = CliRunner().invoke(cli, ["train-head", str(out), str(known), "--label", "tax"]).stdout
    assert 'Head "tax" gets R² 0.9' in printed
    assert np.abs(answers(out, fresh[0], head=2)[:, 0] - fresh[1]["tax"].to_numpy()).mean() < 90
    with pytest.raises(InputError, match='do not carry "far"'):
        train_head(out, known, label="far", output="tags")
    assert set(audit(out, fresh[0])["tasks"]) == {"numbers", "dear", "tax"}


def test_a_number_that_is_never_negative_or_over_100_is_not_answered_so(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 2))
    np.savez(tmp_path / "a.npz", x=x, y=(50 + 90 * x).clip(0, [100, 97.3]))
    train(tmp_path / "a.npz", label="y", out=tmp_path / "r", bits="2xfloat", epochs=8)
    given = answers(tmp_path / "r", tmp_path / "a.npz")
    assert (given.min(axis=0).tolist(), given.max(axis=0).tolist()) == ([0, 0], [100, 100])


def test_no_note_calls_a_list_of_tags_a_class(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    cells = ["|".join(TAGS[:2][row > 0]) or "none" for row in x]
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": cells}).write_csv(tmp_path / "a.csv")
    options = ["--label", "y", "--output", "tags", "--epochs", "1", "--out", str(tmp_path / "r")]
    printed = CliRunner().invoke(cli, ["train", str(tmp_path / "a.csv"), *options]).output
    assert 'read "none" as no tags' in printed
    assert "as a class" not in printed
