"""Files that look usable, but would be misread without a word."""

import shutil

import numpy as np
import polars
import pytest
from PIL import Image

from cutlayer.device.inputs import feeds
from cutlayer.errors import InputError
from cutlayer.formats.inputs import ImageInput, TextInput
from cutlayer.formats.release import Release
from cutlayer.training import train, train_head
from cutlayer.training.columns import Columns
from cutlayer.training.data import readers
from cutlayer.training.fit import added_heads


def pictures(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(folder / name)
    return folder


@pytest.mark.parametrize(("stray", "cause"), [("train/1.png", "no class's subfolder"), ("eval/cat/1.png", "eval")])
def test_split_folders_never_become_the_classes(tmp_path, stray, cause):
    with pytest.raises(InputError, match=cause):
        readers.read(pictures(tmp_path, "train/cat/1.png", "train/dog/1.png", stray), Columns(["label"]))


def test_labels_may_name_images_without_their_endings(tmp_path):
    (pictures(tmp_path, "images/a.png", "images/b.jpg") / "labels.csv").write_text("image,width,y\nb,8,1\na,9,0\n")
    data = readers.read(tmp_path, Columns(["y"]))
    assert (type(data.spec), [path.name for path in data.samples]) == (ImageInput, ["b.jpg", "a.png"])
    (tmp_path / "labels.csv").write_text("image,width,y\nc,8,1\nd,9,0\n")
    with pytest.raises(InputError, match="names the images"):
        readers.read(tmp_path, Columns(["y"]))


def test_image_bytes_in_parquet_are_not_read_as_text(tmp_path):
    polars.DataFrame({"image": [{"bytes": b"PNG"}] * 2, "y": [0, 1]}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="lists or bytes"):
        readers.read(tmp_path / "a.parquet", Columns(["y"]))


def test_ids_and_dates_are_not_inputs(tmp_path):
    lines = [f"{3 * n},{7 * n},2024-01-0{1 + n // 20},{n % 7},{n % 3},{n // 20}" for n in range(40)]
    (tmp_path / "a.csv").write_text("\n".join(["patient_id,CustomerID,date,acid,v,y", *lines]))
    assert [column.name for column in readers.read(tmp_path / "a.csv", Columns(["y"])).spec.columns] == ["acid", "v"]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("Unnamed: 0", "{}0"),
        ("__index_level_0__", "{}0"),
        ("order date", "4530{}"),
        ("createdAt", "170000000{}"),
        ("day", "2024011{}"),
        ("when", "1{} Mar 2024"),
        ("when", '"March 1{}, 2024"'),
    ],
)
def test_an_index_or_a_date_in_any_form_is_an_input_only_when_named(tmp_path, name, cell):
    lines = [f"{cell.format(n // 5)},{n % 3},{n // 20}" for n in range(40)]
    (path := tmp_path / "a.csv").write_text("\n".join([f"{name},v,y", *lines]))
    for inputs, used in (([], ["v"]), ([name, "v"], [name, "v"])):
        assert [column.name for column in readers.read(path, Columns(["y"], inputs=inputs)).spec.columns] == used


def test_numbers_that_may_be_dates_are_kept_with_a_note(tmp_path):
    (tmp_path / "a.csv").write_text("salary,y\n45300,0\n45100,1\n")
    data = readers.read(tmp_path / "a.csv", Columns(["y"]))
    assert data.notes[0] == "Inputs read as numbers: salary."
    assert "could be dates" in data.notes[1]


def test_parquet_numbers_that_numpy_lacks_or_widens_keep_their_values(tmp_path):
    columns = {"wide": polars.Int128, "money": polars.Decimal(9, 2), "y": polars.Float32}
    polars.DataFrame({"wide": [3, 4], "money": ["1.5", "2"], "y": [0.1, 0.2]}).cast(columns).write_parquet(
        path := tmp_path / "a.parquet"
    )
    data = readers.read(path, Columns(["y"]))
    assert list(data.samples) == [{"wide": 3, "money": 1.5}, {"wide": 4, "money": 2}]
    assert data.labels("y").names == ["0.1", "0.2"]


def test_a_text_model_never_guesses_between_two_texts(tmp_path):
    lines = [f"the title of {n},a much longer body for the row {n},{n % 2}" for n in range(40)]
    (path := tmp_path / "a.csv").write_text("\n".join(["title,body,y", *lines]))
    with pytest.raises(InputError, match="several columns of text"):
        feeds.read(TextInput(8), path)
    with pytest.raises(InputError, match="takes one column"):
        readers.read(path, Columns(["y"], inputs=["title", "body"]))


def test_someones_own_report_is_not_replaced(blobs, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="would be replaced"):
        train(blobs(), label="y", out=tmp_path)


def test_a_new_head_is_scored_on_unseen_samples_and_survives_an_interruption(
    blobs, blob_release, tmp_path, monkeypatch
):
    shutil.copytree(blob_release[0], tmp_path / "r")
    report, scored = blob_release[1], []
    fit = added_heads.fit_classes
    monkeypatch.setattr(
        added_heads, "fit_classes", lambda lesson, name: scored.append(lesson.parts) or fit(lesson, name)
    )
    train_head(tmp_path / "r", blobs(), label="y", name="again", seed=5)
    assert len(scored[0].test) == report["samples"]["attacked"]
    assert not np.intersect1d(scored[0].train, scored[0].test).size

    before = Release.open(tmp_path / "r")
    monkeypatch.setattr("cutlayer.files.os.fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        train_head(tmp_path / "r", blobs(), label="y", name="third")
    assert Release.open(tmp_path / "r") == before
    assert before.bundle()
