import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.errors import InputError
from cutlayer.formats import audits
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import Release
from cutlayer.heads import modules
from cutlayer.training import add_entries, remove_entries, train, train_head
from cutlayer.training.api import extracting, galleries
from cutlayer.training.auditor import accuracy


def test_a_new_head_changes_nothing_on_phones(trained, digit_file, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "release")
    before = Release.open(folder)
    result = CliRunner().invoke(
        cli, ["train-head", str(folder), str(digit_file), "--label", "parity", "--name", "b", "--json"]
    )
    assert json.loads(result.stdout)["accuracy"] > 0.96
    train_head(folder, digit_file, label="parity", seed=3)
    after = Release.open(folder)
    assert [head.name for head in after.index.heads] == ["parity", "b"]
    assert after.index.heads[0].weights != before.index.heads[0].weights
    assert (after.index.extractor, audits.standing(after).verdict) == (before.index.extractor, "pass")
    assert len(list((folder / "heads").iterdir())) == 2


@pytest.mark.parametrize("label", ["digit", "large"])
def test_a_label_that_the_features_lack_is_refused(trained, digit_file, label):
    with pytest.raises(InputError, match=f'do not carry "{label}"'):
        train_head(trained[0], digit_file, label=label)
    assert len(Release.open(trained[0]).index.heads) == 1


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=30), st.integers(1, 5), st.sampled_from([1, 70]))
def test_a_gallery_finds_what_brute_force_finds(counts, k, rows):
    rng, k = np.random.default_rng(0), min(k, len(counts))
    entries, queries = rng.integers(16, size=(sum(counts), 8)), rng.integers(16, size=(rows, 8))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(modules, "_BLOCK_ENTRIES", 7)
        gallery = modules.Gallery(FeatureSpec(8, "uint8", 16), torch.tensor(entries), torch.tensor(counts))
    scores, labels = gallery(torch.tensor(queries).float(), k)
    a, b = ((x - 7.5) / np.linalg.norm(x - 7.5, axis=1, keepdims=True) for x in (queries, entries))
    expected = np.stack([part.max(axis=1) for part in np.split((a @ b.T + 1) / 2, np.cumsum(counts)[:-1], axis=1)], 1)
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :k], atol=1e-5)
    np.testing.assert_allclose(scores, np.take_along_axis(expected, labels.numpy(), 1), atol=1e-5)
    assert all(len(set(row)) == k for row in labels.tolist())


def test_a_gallery_enrols_and_forgets_classes_that_training_never_saw(tmp_path):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(30, 40))

    def write(name, classes, each):
        ids = np.repeat(classes, each)
        np.savez(
            tmp_path / name, x=centres[ids] + 0.4 * rng.normal(size=(len(ids), 40)), item=[f"item {i}" for i in ids]
        )
        return tmp_path / name

    def answers(path):
        release = Release.open(out)
        (head,) = release.index.heads
        return np.array([*head.labels, "no match"])[accuracy.answers(release, head, extracting.extract(out, path))]

    out, queries = tmp_path / "release", write("queries.npz", range(20, 30), 10)
    report = train(write("seen.npz", range(20), 30), label="item", gallery=True, out=out)
    assert report["accuracy"] > 0.93
    assert len(report["training"]["candidates"]) > 2
    assert np.mean(answers(queries) == "no match") > 0.8
    command = ["gallery", "add", str(out), str(write("new.npz", range(20, 30), 10)), "--label", "item"]
    assert "Labels: 30." in CliRunner().invoke(cli, command).stdout
    assert np.mean(answers(queries) == np.load(queries)["item"]) > 0.88
    assert (
        json.loads(CliRunner().invoke(cli, ["gallery", "remove", str(out), "item 20", "--json"]).stdout)["labels"] == 29
    )
    assert "item 20" not in answers(queries)
    assert Release.open(out).index.extractor == report["extractor"]
    with pytest.raises(InputError, match='no label "item 20"'):
        remove_entries(out, ["item 20"])


@pytest.mark.parametrize(("clusters", "spread", "match"), [(1, 1.5, "mean"), (12, 0.3, "entry")])
def test_a_gallery_matches_by_mean_unless_its_labels_are_scattered(clusters, spread, match):
    rng, spec = np.random.default_rng(0), FeatureSpec(32, "float32")
    centres = rng.normal(size=(40, clusters, 32))

    def draw(ids):
        return centres[ids, np.arange(len(ids)) % clusters] + spread * rng.normal(size=(len(ids), 32))

    # The last ten labels have a twelfth of the entries.
    ids, asked = np.repeat(np.arange(40), [288] * 30 + [24] * 10), np.repeat(np.arange(30, 40), 48)
    entries = galleries.Entries(draw(ids), np.char.zfill(ids.astype(str), 2), ids >= 0)
    head, weights = entries.head("g", spec)
    kept = galleries.Entries.of(SimpleNamespace(weights=lambda _: weights), head)
    np.testing.assert_allclose(kept.features, entries.features, rtol=1e-6)
    np.testing.assert_array_equal(kept.labels, entries.labels)
    _, found = modules.load_gallery(weights, spec)(torch.tensor(draw(asked)), 1)
    assert head.config["match"] == match
    assert np.mean(np.array(head.labels)[found[:, 0]] == asked.astype(str)) > 0.75


def right(spec, entries, ids, queries, asked):
    head, weights = galleries.Entries(entries, np.char.zfill(ids.astype(str), 3), ids >= 0).head("g", spec)
    scores, found = modules.load_gallery(weights, spec)(torch.tensor(queries), 1)
    return np.mean((found[:, 0].numpy() == asked) & (scores[:, 0].numpy() >= head.threshold))


@pytest.mark.parametrize("seed", range(3))
def test_a_gallery_of_short_codes_is_calibrated_on_its_many_equal_entries(seed):
    rng, ids = np.random.default_rng(seed), np.arange(800) % 4
    centres = np.array([[0, 0, 1, 1], [1, 1, 0, 0], [0, 1, 0, 1], [1, 0, 1, 0]])
    # A sample that the extractor gets wrong has another label's code.
    entries, queries = centres[np.where(rng.random((2, 800)) < 0.05, rng.integers(4, size=(2, 800)), ids)]
    assert right(FeatureSpec(4, "uint8", 2), entries, ids, queries, ids) > 0.93


@pytest.mark.parametrize("enrolments", [1, 3])
def test_the_threshold_suits_labels_with_one_entry_and_files_enrolled_again(enrolments):
    rng, spec = np.random.default_rng(0), FeatureSpec(32, "float32")
    centres, ids, asked = rng.normal(size=(120, 32)), np.arange(100).repeat(10), np.arange(100, 120).repeat(20)
    singles, entries, queries = (centres[each] + 0.5 * rng.normal(size=(len(each), 32)) for each in (asked, ids, asked))
    entries = np.concatenate([*[entries] * enrolments, singles[::20]])
    assert right(spec, entries, np.concatenate([*[ids] * enrolments, asked[::20]]), queries, asked) > 0.88


def test_a_gallery_does_not_overwrite_a_classifier(trained, digit_file):
    with pytest.raises(InputError, match="not a gallery"):
        add_entries(trained[0], digit_file, label="parity")
