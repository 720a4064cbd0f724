import json
import re
import shutil

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.errors import InputError
from cutlayer.formats import audits
from cutlayer.formats.release import Release
from cutlayer.training import audit, package, provenance, remove_entries, train
from cutlayer.training.columns import Columns
from cutlayer.training.data import readers
from tests.training.auditor.patients import patients, write


def test_the_default_passes_with_the_answer_and_no_more(trained):
    report = trained[1]
    digit = report["private"]["digit"]
    assert (report["verdict"], report["bits"]) == ("pass", 1)
    assert report["accuracy"] > 0.96
    assert digit["floor"] == pytest.approx(0.2, abs=0.01)
    assert digit["raw"] > 0.85
    assert digit["interval"][0] <= digit["excess"] <= digit["interval"][1] < 0.02
    assert report["reconstruction"]["attack"] == pytest.approx(report["reconstruction"]["floor"], abs=0.02)


def test_it_catches_an_identity_extractor(digit_file, tmp_path, quick):
    example = torch.zeros(2, 8, 8)
    package(
        nn.Flatten(), nn.Linear(64, 2), example=example, labels=["odd", "<img src=x onerror=alert(1)>"], out=tmp_path
    )
    report = audit(tmp_path, digit_file, private=["digit"])
    assert audits.standing(Release.open(tmp_path)).verdict == report["verdict"] == "fail"
    assert report["private"]["digit"]["attack"] > 0.85
    assert report["private"]["digit"]["floor"] == pytest.approx(0.2, abs=0.01), "the task's column was found"
    assert report["samples"]["test"] == np.sum(np.load(digit_file)["split"] == "test")
    assert report["reconstruction"]["attack"] > 0.9
    # Asking about something harmless afterwards does not clear the release.
    np.savez(tmp_path / "more.npz", **np.load(digit_file), coin=np.arange(1797) % 2)
    assert audit(tmp_path, tmp_path / "more.npz", private=["coin"], label="parity")["verdict"] == "fail"
    assert audit(tmp_path, digit_file, limit=90)["verdict"] == "fail"


def test_it_catches_the_contrastive_floats(digit_file, tmp_path, quick):
    report = train(digit_file, label="parity", private="digit", bits="32xfloat", out=tmp_path, epochs=10)
    assert (report["verdict"], report["bits"]) == ("fail", 1024)
    assert [candidate["declustered"] for candidate in report["training"]["candidates"]] == [False, True]


def test_samples_that_trained_the_extractor_never_audit_it(trained, digit_file, tmp_path, quick):
    release = shutil.copytree(trained[0], tmp_path / "release")
    arrays = dict(np.load(digit_file))
    is_test = arrays.pop("split") == "test"
    order = np.random.default_rng(0).permutation(len(is_test))
    np.savez(tmp_path / "shuffled.npz", **{name: array[order] for name, array in arrays.items()})
    assert audit(release, tmp_path / "shuffled.npz")["samples"]["attacked"] == is_test.sum()
    relabelled = {name: array[~is_test] for name, array in arrays.items()}
    np.savez(tmp_path / "train.npz", **relabelled, split=np.full(np.sum(~is_test), "test"))
    with pytest.raises(InputError, match="trained on every sample"):
        audit(release, tmp_path / "train.npz")


def test_the_page_is_self_contained_and_labels_stay_text(blobs, tmp_path, quick):
    name = "<img src=x onerror=alert(1)>"
    data = blobs(**{name: np.arange(600) % 2})
    report = train(data, label="y", private=["secret", name], out=tmp_path, epochs=3, bits=1)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert name not in page
    assert "&lt;img src=x onerror=alert(1)&gt;" in page
    assert "http" not in page.replace("http-equiv", "")
    assert json.loads((tmp_path / "report.json").read_bytes()) == report


def test_a_model_that_only_looks_accurate_is_pointed_out(blobs, blob_release, tmp_path):
    assert blob_release[1]["tasks"]["y"]["beats_guess"]
    x = np.load(blobs())["x"]
    x[:, 0] = 0
    arguments = ["audit", str(shutil.copytree(blob_release[0], tmp_path / "r")), str(blobs(x=x, y=1 * (x[:, 2] > 1.5)))]
    printed = CliRunner().invoke(cli, arguments).stdout
    assert re.search(r"y: 9\d\.\d% accurate \(50\.0% balanced\)", printed)
    assert 'no better than a guess at "y"' in printed


def test_a_part_of_the_training_file_is_known_as_seen(blobs, blob_release, tmp_path):
    shutil.copytree(blob_release[0], tmp_path / "r")
    seen = provenance.read(Release.open(tmp_path / "r")).has_seen(readers.read(blobs(), Columns()).fingerprints())
    assert seen.sum() == 600 - blob_release[1]["samples"]["test"]
    np.savez(tmp_path / "part.npz", **{name: values[seen][:80] for name, values in np.load(blobs()).items()})
    with pytest.raises(InputError, match="trained on every sample"):
        audit(tmp_path / "r", tmp_path / "part.npz", private="secret")
    with pytest.raises(InputError, match="not a task"):
        audit(tmp_path / "r", blobs(), label="secret", private="y")


def test_a_bit_that_tells_young_from_old_fails_and_a_small_file_does_not_clear_it(tmp_path, quick):
    rng = np.random.default_rng(0)
    age, y = rng.integers(18, 80, 1500), rng.integers(2, size=1500)
    data = {"x": np.stack([y, age > 48], axis=1).astype("float32"), "y": y, "age": age.astype(str)}
    data["x"] += rng.normal(0, 0.01, (1500, 2))
    data["age"][0] = "NA"
    np.savez(tmp_path / "all.npz", **data)
    np.savez(tmp_path / "few.npz", **{name: values[:4] for name, values in data.items()})
    np.savez(tmp_path / "without.npz", x=data["x"], y=y)
    package(nn.Flatten(), nn.Linear(2, 2), example=torch.zeros(2, 2), labels=[0, 1], out=tmp_path / "r")
    leak = audit(tmp_path / "r", tmp_path / "all.npz", label="y", private="age")["private"]["age"]
    assert (leak["verdict"], leak["classes"], leak["blank"]) == ("fail", 4, 1)
    assert leak["quartiles"] == pytest.approx([33, 48.5, 64], abs=2)
    for name in ("few.npz", "without.npz"):
        assert audit(tmp_path / "r", tmp_path / name, label="y")["verdict"] == "fail"


def test_an_extra_label_that_tracks_the_secret_does_not_raise_the_floor(packaged, tmp_path, quick):
    data = patients(600, leaking=True)
    path = write(tmp_path / "data.npz", data | {"tracker": data["status"]})
    for labels, floor_tasks in ((["y", "tracker"], ["y"]), (["tracker", "y"], []), (["tracker"], [])):
        report = audit(packaged, path, label=labels, private="status")
        assert (report["history"][-1]["verdict"], report["floor_tasks"]) == ("fail", floor_tasks)
        assert report["private"]["status"]["floor"] == pytest.approx(0.5, abs=0.05)
        assert any('"tracker"' in note for note in report["notes"])


def test_values_that_the_head_lacks_do_not_raise_the_floor(packaged, tmp_path, quick):
    data = patients(600, leaking=True)
    data["y"][10:] = 2 + data["status"][10:]
    leak = audit(packaged, write(tmp_path / "data.npz", data), label="y", private="status")["private"]["status"]
    assert leak["floor"] < 0.55


def test_the_report_counts_the_samples_that_were_really_attacked(packaged, tmp_path, quick):
    data = patients(1000, leaking=False)
    data["status"] = np.where(np.arange(1000) < 60, data["status"].astype(str), "")
    report = audit(packaged, write(tmp_path / "blank.npz", data), label="y", private="status")
    assert (report["private"]["status"]["samples"], report["private"]["status"]["blank"]) == (60, 940)
    assert report["attackers_ran"]
    report = audit(packaged, write(tmp_path / "few.npz", patients(4, leaking=False)), label="y")
    assert (report["verdict"], report["attackers_ran"]) == ("inconclusive", False)


def test_a_label_that_repeats_is_one_class(tmp_path):
    head = nn.Linear(2, 3, bias=False)
    head.weight.data = torch.tensor([[-1.0, 0], [1, 0], [0, 0]])
    package(nn.Flatten(), head, example=torch.zeros(2, 2), labels=["crane", "cat", "crane"], out=tmp_path / "r")
    np.savez(tmp_path / "data.npz", x=np.float32([[-1, 0], [1, 0], [-2, 0], [2, 0]]), y=["crane", "Cat."] * 2)
    task = audit(tmp_path / "r", tmp_path / "data.npz")["tasks"]["default"]
    assert (task["accuracy"], task["chance"]) == (1, 0.5)


def test_a_gallery_is_judged_on_people_who_did_not_train_it_against_chance(tmp_path, quick):
    def people(names, seed):
        rng = np.random.default_rng(seed)
        person, glasses = np.repeat(names, 40), rng.integers(2, size=40 * len(names))
        x = rng.normal(size=(200, 12))[person] + rng.normal(0, 0.1, (len(person), 12))
        return {"x": x.astype(np.float32), "person": person, "glasses": glasses, "sex": person % 2}

    out = tmp_path / "release"
    known = write(tmp_path / "known.npz", people(np.arange(16), 0))
    report = train(known, label="person", private=["glasses", "sex"], gallery=True, bits="8xfloat", out=out)
    assert (report["new_people"], report["samples"]["attacked"], report["floor_tasks"]) == (8, 320, [])
    assert report["private"]["glasses"]["floor"] == 0.5
    assert report["private"]["sex"]["verdict"] == "inconclusive", "knowing who it is must not count as a leak"

    # Removing people from the gallery does not make them new.
    remove_entries(out, [str(name) for name in range(14)])
    assert audit(out, known)["new_people"] <= 2

    strangers = people(np.arange(100, 120), 1)
    strangers["x"] += 3 * strangers["glasses"][:, None]
    report = audit(out, write(tmp_path / "strangers.npz", strangers))
    assert (report["new_people"], report["accuracy"]) == (20, None)
    assert report["private"]["glasses"]["verdict"] == "fail"
    assert report["private"]["sex"]["cross_fitted_by"] == "person"


def test_a_column_that_the_head_barely_predicts_excuses_no_leak(packaged, tmp_path, quick):
    data, rng = patients(3000, leaking=False), np.random.default_rng(1)
    proxy = data["y"] ^ (rng.random(3000) < 0.44)
    status = proxy ^ (rng.random(3000) < 0.2)
    data["x"][:, 1], data["x"][:, 2] = proxy, status
    data |= {"status": status, "proxy": proxy}
    only_proxy = write(tmp_path / "proxy.npz", {name: data[name] for name in ("x", "status", "proxy")})
    leak = audit(packaged, only_proxy, label="proxy", private="status")["private"]["status"]
    assert (leak["verdict"], leak["decided_by"]) == ("inconclusive", "floor")
    report = audit(packaged, write(tmp_path / "both.npz", data), label="proxy")
    assert (report["verdict"], report["floor_tasks"]) == ("fail", [])


def test_a_packaged_task_is_called_by_its_column(packaged, tmp_path, quick):
    report = audit(packaged, write(tmp_path / "data.npz", patients(100, leaking=False)), private="status")
    assert not any("Not used" in note for note in report["notes"])
    page = (packaged / "report.html").read_text(encoding="utf-8")
    assert '<h3>"y"</h3>' in page
    assert not re.search(r'(&#34;|")default(&#34;|")|\ba input', page)


def test_columns_that_are_packed_into_a_float_are_rebuilt(tmp_path, quick):
    extractor = nn.Linear(4, 1, bias=False)
    extractor.weight.data = torch.tensor([[4096.0, 256, 16, 1]])
    package(extractor, nn.Linear(1, 2), example=torch.zeros(2, 4), labels=[0, 1], out=tmp_path / "r")
    x = np.random.default_rng(0).integers(16, size=(600, 4)).astype(np.float32)
    np.savez(tmp_path / "data.npz", x=x, y=np.arange(600) % 2)
    assert audit(tmp_path / "r", tmp_path / "data.npz", label="y")["reconstruction"]["share"] > 0.95
