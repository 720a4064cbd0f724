"""Reading names all that it leaves out, retypes or merges, and never makes a wrong class or input."""

import hashlib
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cutlayer.errors import InputError
from cutlayer.formats.inputs import ImageInput, TextInput
from cutlayer.training.columns import Columns
from cutlayer.training.data import readers, splits, summary

NFD = unicodedata.normalize("NFD", "café")


def table(folder, header, rows, name="data.csv"):
    (folder / name).write_text("\n".join([header, *rows]), encoding="utf-8")
    return folder / name


def pictures(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(folder / name)
    return folder


def classes(data):
    labels = data.labels(data.columns.labels[0])
    return [labels.names[i] for i in labels.ids]


def said(data):
    return "\n".join(summary.describe(data))


@pytest.mark.parametrize("cell", ["{}.m4a", "clips/take {} of the day.MP4", "{}.npy", "clip_take_{}"])
@pytest.mark.parametrize("kind", [None, "text"])
def test_names_of_files_are_never_text(tmp_path, cell, kind):
    for i in range(8):
        (tmp_path / f"clip_take_{i}.m4a").touch()
    path = table(tmp_path, "file,y", [f"{cell.format(i)},{i % 2}" for i in range(8)], "labels.csv")
    for data in (path, tmp_path):
        with pytest.raises(InputError, match=r'"file" in labels\.csv names \.\w+ files'):
            readers.read(data, Columns(["y"], kind=kind))


def test_an_id_and_a_date_beside_short_texts_do_not_make_a_table(tmp_path):
    rows = [f"{7 * i},{45300 + 2 * i},where is parcel number {i},{i % 5},{i % 2}" for i in range(30)]
    assert readers.read(table(tmp_path, "id,sent,query,stars,y", rows), Columns(["y"])).spec.column == "query"


def test_web_addresses_are_text_and_the_input_remembers_its_column(tmp_path):
    path = table(tmp_path, "url,y", [f"http://example.org/page/{i}.html,{i % 2}" for i in range(8)])
    assert readers.read(path, Columns(["y"])).spec == TextInput(256, "url")


@pytest.mark.parametrize("marker", ["\\N", ".", "<NA>", "NULL", "--"])
@pytest.mark.parametrize("offset", [0, 3])
def test_markers_in_a_quarter_of_a_column_are_missing_values(tmp_path, marker, offset):
    cells = [marker if i % 4 == offset else i * 1.5 for i in range(40)]
    data = readers.read(table(tmp_path, "v,y", [f"{cell},{i % 2}" for i, cell in enumerate(cells)]), Columns(["y"]))
    np.testing.assert_array_equal([row["v"] for row in data.samples], [np.nan if c == marker else c for c in cells])
    assert f'v (10 rows: "{marker}")' in said(data)


def test_an_unknown_word_among_measurements_does_not_make_them_categories(tmp_path):
    rows = [f"{'refused' if i % 3 == 1 else i * 1.5},{i % 2}" for i in range(60)]
    with pytest.raises(InputError, match='line 3: column "v" holds "refused"'):
        readers.read(table(tmp_path, "v,y", rows), Columns(["y"]))


def test_a_marker_is_no_category(tmp_path):
    rows = [f"{['red', 'none', '<NA>'][i % 3]},{i % 2}" for i in range(30)]
    assert readers.read(table(tmp_path, "v,y", rows), Columns(["y"])).spec.columns[0].categories == ["none", "red"]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["1", "1.0", "2", "2.00"], ["1", "2"]),
        (["tea", "Tea", "café", NFD], ["café", "tea"]),
        (["yes", "no", "No"], ["no", "yes"]),
        (["a", "A", "b"], ["A", "a", "b"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
    ],
)
def test_the_spellings_of_a_label_are_one_class(tmp_path, cells, names):
    path = table(tmp_path, "v,y", [f"{i % 7},{cell}" for i, cell in enumerate(cells * 3)])
    np.savez(tmp_path / "data.npz", x=np.arange(3 * len(cells)), y=cells * 3)
    for data in (readers.read(path, Columns(["y"])), readers.read(tmp_path / "data.npz", Columns(["y"]))):
        assert data.labels("y").names == names
        assert ("merged" in said(data)) == (len(names) < len(cells))


def test_the_spellings_of_a_folder_or_a_path_are_one(tmp_path):
    pictures(tmp_path, "tea/1.png", "Tea/2.png", f"{NFD}/3.png")
    assert classes(readers.read(tmp_path, Columns(["label"]))) == ["tea", "café", "tea"]
    table(tmp_path, "file,label", ["café/3.PNG,a", "tea/1.png,b"], "labels.csv")
    data = readers.read(tmp_path, Columns(["label"]))
    assert data.samples == [tmp_path / NFD / "3.png", tmp_path / "tea/1.png"]
    assert "Left out 1 image that no row names: Tea/2.png" in said(data)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/Train Data", "archive/Test Data"),
        ("train/images", "test/images"),
    ],
)
def test_split_folders_of_any_usual_name_give_the_split(tmp_path, train, test):
    pictures(tmp_path, f"{test}/cat/1.png", f"{train}/cat/2.png", f"{train}/dog/3.png")
    data = readers.read(tmp_path, Columns(["label"]))
    assert (classes(data), splits.given(data).tolist()) == (["cat", "cat", "dog"], ["test", "train", "train"])


def test_a_class_may_be_called_train_but_the_classes_are_never_train_and_test(tmp_path):
    pictures(tmp_path / "a", "bus/1.png", "test_tube/1.png", "train/1.png")
    assert classes(readers.read(tmp_path / "a", Columns(["label"]))) == ["bus", "test_tube", "train"]
    with pytest.raises(InputError, match="no class's subfolder"):
        readers.read(pictures(tmp_path / "b", "train/1.png", "test/1.png"), Columns(["label"]))


@pytest.mark.parametrize("name", ["metadata.csv", "annotations.csv"])
def test_a_table_beside_class_folders_gives_the_label_that_it_has(tmp_path, name):
    pictures(tmp_path, "cat/1.png", "cat/2.png", "dog/3.png")
    table(tmp_path, "file_name,shade", ["cat/1.png,dark", "cat/2.png,pale", "dog/3.png,dark"], name)
    assert classes(readers.read(tmp_path, Columns(["shade"]))) == ["dark", "pale", "dark"]
    assert classes(readers.read(tmp_path, Columns(["label"]))) == ["cat", "cat", "dog"]


def test_each_split_folder_may_have_its_own_metadata(tmp_path):
    pictures(tmp_path, "train/1.png", "test/1.png")
    table(tmp_path / "train", "file_name,shade", ["1.png,dark"], "metadata.csv")
    (tmp_path / "test/metadata.jsonl").write_text('{"file_name": "1.png", "shade": "pale"}\n')
    data = readers.read(tmp_path, Columns(["shade"]))
    assert isinstance(data.spec, ImageInput)
    assert (classes(data), splits.given(data).tolist()) == (["pale", "dark"], ["test", "train"])


def test_the_summary_gives_the_kind_the_classes_and_the_files_left_out(tmp_path):
    pictures(tmp_path, "cat/1.png", "cat/2.png", "dog/3.png")
    (tmp_path / "dog/bark.wav").touch()
    (tmp_path / "dog/again").symlink_to(tmp_path)
    lines = summary.describe(readers.read(tmp_path, Columns(["label"])))
    assert lines[:2] == [f"Read 3 images from {tmp_path.name}.", '"label" has 2 classes: cat (2), dog (1).']
    assert "dog/bark.wav" in lines[-1]


def test_a_value_is_not_taken_for_the_name_of_the_label(tmp_path):
    path = table(tmp_path, "spam,win a big prize now", ["ham,see you at six", "spam,call this number now"])
    with pytest.raises(InputError, match="no header"):
        readers.read(path, Columns(["spam"]))


def test_a_misspelled_label_is_not_blamed_on_a_wordy_header(tmp_path):
    with pytest.raises(InputError, match='no column "lable"'):
        readers.read(table(tmp_path, "age at the first visit,label", ["31,a", "45,b"]), Columns(["lable"]))


def test_a_table_with_a_very_long_header_is_read(tmp_path):
    names = [f"{'gene' * 50}{i}" for i in range(700)]
    path = table(tmp_path, ",".join([*names, "y"]), [",".join([str(i)] * 701) for i in range(2)])
    assert len(readers.read(path, Columns(["y"])).spec.columns) == 700


def test_a_rows_fingerprint_is_the_hash_that_stored_releases_hold(tmp_path):
    rows = [f"{cell},{'ab'[i % 2]},0" for i, cell in enumerate(["NaN", "1.5", *range(2, 10)])]
    found = readers.read(table(tmp_path, "v,c,y", rows), Columns(["y"])).fingerprints()
    expected = [hashlib.sha256(np.float32(row).tobytes()).digest()[:8] for row in ([np.nan, 0], [1.5, 1])]
    assert found[:2].tobytes() == b"".join(expected)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(1, 7), min_size=2, max_size=4), st.integers(0, 99))
def test_every_activity_is_on_each_side_and_no_step_is_on_two(tmp_path_factory, recordings, seed):
    path = tmp_path_factory.getbasetemp() / "activities.npz"
    activity = np.repeat(np.arange(len(recordings)), recordings).repeat(400)
    steps = np.arange(len(activity))
    np.savez(path, x=steps.astype("f4"), y=activity, take=steps // 400)
    data = readers.read(path, Columns(["y"], window=8))
    ids = data.labels("y").ids
    parts = splits.split(data, [ids], data.fingerprints(), seed)
    sides = (parts.train, parts.val, parts.test)
    assert [len(set(ids[index])) for index in sides] == [len(recordings)] * 3
    train, val, test = (set(np.array(data.samples)[index].ravel()) for index in sides)
    assert not (train & val or train & test or val & test)


def test_a_rare_class_is_tested_if_it_can_be_and_named_if_not(tmp_path):
    y = np.repeat(["a", "b", "c", "d", "e"], [50, 3, 3, 3, 1])
    np.savez(tmp_path / "data.npz", x=np.arange(len(y)), y=y)
    data = readers.read(tmp_path / "data.npz", Columns(["y"]))
    parts = splits.split(data, [data.labels("y").ids], data.fingerprints(), 0)
    assert (set(y[parts.train]), set(y[parts.test])) == (set("abcde"), set("abcd"))
    assert summary.describe_split(data, parts)[-1] == 'The test samples lack these classes of "y": e.'


def test_the_names_of_entries_stay_as_written_and_no_window_holds_two_peoples_rows(tmp_path):
    signal = np.random.default_rng(0).normal(size=(60, 2))
    people = ["ann"] * 30 + ["Ann"] * 30
    path = table(tmp_path, "who,x,y", [f"{who},{x},{y}" for who, (x, y) in zip(people, signal, strict=True)])
    data = readers.read(path, Columns(["who"], window=20, stride=20, identity="who"))
    assert classes(data) == ["ann", "Ann"]
    assert 'kept "Ann" and "ann" apart' in said(data)


def test_the_name_of_an_entry_is_one_in_either_unicode_form(tmp_path):
    data = readers.read(pictures(tmp_path, "café/1.png", f"{NFD}/2.png"), Columns(["label"], identity="label"))
    assert '"label" has 1 class: café (2).' in said(data)
