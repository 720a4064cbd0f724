import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.errors import InputError
from cutlayer.formats.release import Release
from cutlayer.matching import Calibration
from cutlayer.training import add_entries, calibrate_gallery, remove_entries, train
from cutlayer.training.api import extracting
from cutlayer.training.auditor import accuracy

STORED = Path(__file__).parents[2] / "compatibility" / "format_1"
CENTRES = np.random.default_rng(0).normal(size=(3000, 40))
TRAINED, STRANGERS = range(80), range(1000, 3000)


def write(path, classes, each, seed=0):
    ids = np.repeat(classes, each)
    noise = np.random.default_rng([seed, *ids[:1]]).normal(0, 0.5, (len(ids), 40))
    np.savez(path, x=CENTRES[ids] + noise, item=[f"item {i}" for i in ids])
    return path


def run(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def answers(folder, name, data):
    release = Release.open(folder)
    (head,) = (head for head in release.index.heads if head.name == name)
    return np.array([*head.labels, "no match"])[accuracy.answers(release, head, extracting.extract(folder, data))]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gallery")
    seen = write(folder / "seen.npz", TRAINED, 10)
    printed = run("train", seen, "--label", "item", "--gallery", "--bits", "32x16", "--out", folder / "release")
    write(folder / "strangers.npz", STRANGERS, 1)
    return folder, printed


@pytest.fixture
def release(original, tmp_path):
    return shutil.copytree(original[0] / "release", tmp_path / "release")


@pytest.fixture
def strangers(original):
    return original[0] / "strangers.npz"


def test_training_prints_both_rates_and_says_where_the_data_is_too_small(original):
    folder, printed = original
    assert "measured on 20 classes that did not train the extractor" in printed
    assert printed.count("of strangers and") == 4
    # 20 classes make 190 pairs, and 1% shared between two labels is one pair in 200.
    assert "too small to tell the strangers' rate at 2 labels or more, which takes 21 classes" in printed
    assert json.loads((folder / "release" / "report.json").read_bytes())["accuracy"] > 0.95


def test_a_gallery_of_one_person_refuses_strangers_and_accepts_its_owner(release, strangers, tmp_path):
    strangers_in, owners_in = [], []
    for person in range(100, 105):
        head = add_entries(release, write(tmp_path / "own.npz", [person], 5), label="item", head=f"user {person}")
        strangers_in.append(np.mean(answers(release, head.name, strangers) != "no match"))
        owners_in.append(np.mean(answers(release, head.name, write(tmp_path / "q.npz", [person], 50, 1)) != "no match"))
    assert max(strangers_in) <= 0.015
    assert min(owners_in) > 0.9
    assert np.mean(owners_in) == pytest.approx(head.config["errors"]["owners_accepted"]["measured"], abs=0.05)


def test_a_shared_gallery_enrols_and_forgets_and_refuses_the_strangers_that_it_says(release, strangers, tmp_path):
    extractor, queries = Release.open(release).index.extractor, write(tmp_path / "q.npz", range(100, 110), 10, 1)
    assert "Labels: 90." in run(
        "gallery", "add", release, write(tmp_path / "new.npz", range(100, 110), 8), "--label=item"
    )
    assert np.mean(answers(release, "item", queries) == np.load(queries)["item"]) > 0.8
    stated = json.loads(run("gallery", "remove", release, "item 100", "--json"))
    assert stated["labels"] == 89
    assert "item 100" not in answers(release, "item", queries)
    assert np.mean(answers(release, "item", strangers) == "no match") == pytest.approx(
        stated["strangers_refused"], abs=0.01
    )
    assert Release.open(release).index.extractor == extractor
    with pytest.raises(InputError, match='no label "item 100"'):
        remove_entries(release, ["item 100"])


@pytest.mark.parametrize("names", [["aB3xQ", "Ab3Xq", "Ann", "Ann."], ["555 123", "555123", "1 234,5", "7"]])
def test_people_whose_names_are_spelt_alike_are_enrolled_apart(release, tmp_path, names):
    np.savez(tmp_path / "new.npz", x=CENTRES[100:104], item=names)
    assert sorted(add_entries(release, tmp_path / "new.npz", label="item", head="staff").labels) == sorted(names)
    assert answers(release, "staff", tmp_path / "new.npz").tolist() == names


def test_a_chosen_recall_or_false_accept_rate_holds_and_lasts(release, strangers, tmp_path):
    new, queries = write(tmp_path / "new.npz", range(100, 140), 5), write(tmp_path / "q.npz", range(101, 140), 10, 1)
    add_entries(release, new, label="item", head="strict", recall=0.5)
    remove_entries(release, "item 100", head="strict")
    assert np.mean(answers(release, "strict", queries) != "no match") == pytest.approx(0.5, abs=0.15)
    add_entries(release, new, label="item", head="lax", false_accepts=0.3)
    remove_entries(release, "item 100", head="lax")
    assert 0.02 < np.mean(answers(release, "lax", strangers) != "no match") < 0.3
    add_entries(release, new, label="item", head="closed", false_accepts=1)
    assert "no match" not in answers(release, "closed", strangers)


def test_calibrating_on_more_classes_tightens_the_rates_and_ignores_trained_ones(release, strangers, tmp_path):
    (before,) = Release.open(release).index.heads
    printed = run("gallery", "calibrate", release, write(tmp_path / "more.npz", range(200), 6, 2), "--label", "item")
    (after,) = Release.open(release).index.heads
    assert "measured on 140 classes" in printed
    assert after.labels == before.labels
    assert after.threshold < before.threshold
    assert np.mean(answers(release, "item", strangers) != "no match") <= 0.015


def test_a_gallery_from_the_first_release_is_calibrated_on_the_classes_that_it_held_out(tmp_path):
    folder = shutil.copytree(STORED / "gallery", tmp_path / "stored")
    assert Calibration.of(Release.open(folder).index.heads) is None
    (head,) = calibrate_gallery(folder)
    assert Calibration.of(Release.open(folder).index.heads).classes == 3
    assert "recall" not in head.config


def test_labels_can_be_removed_from_a_gallery_that_cannot_be_calibrated(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "gallery", tmp_path / "stored")
    monkeypatch.setattr("cutlayer.training.fit.gallery_calibration.FEWEST_CLASSES", 4)
    assert "its errors are not known" in run("gallery", "remove", folder, "0")
    (head,) = Release.open(folder).index.heads
    assert (len(head.labels), head.threshold) == (7, 0.9359)


def test_one_person_is_not_enrolled_where_nothing_can_measure_strangers(tmp_path):
    folder = shutil.copytree(STORED / "mlp", tmp_path / "stored")
    np.savez(own := tmp_path / "own.npz", x=np.random.default_rng(0).normal(size=(5, 6)), person=["ada"] * 5)
    with pytest.raises(InputError, match="3 or more"):
        add_entries(folder, own, label="person")
    assert add_entries(folder, own, label="person", false_accepts=1).threshold is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"false_accepts": 5}, "write 0.01"),
        ({"recall": 0}, "above 0"),
        ({"recall": 0.9, "false_accepts": 0.1}, "only one"),
    ],
)
def test_unusable_rates_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        add_entries("release", "data.npz", label="item", **options)


def test_a_false_accept_rate_needs_a_gallery():
    with pytest.raises(InputError, match="add --gallery"):
        train("data.npz", out="release", false_accepts=0.05)
