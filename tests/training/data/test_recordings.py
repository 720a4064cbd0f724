import shutil

import numpy as np
import pytest
import soundfile

from cutlayer.errors import InputError
from cutlayer.formats.inputs import AudioInput, TableInput
from cutlayer.training.columns import Columns
from cutlayer.training.data import readers
from tests.support.sounds import EVENTS, STEADY, in_a_room, sound, write_classes

LABEL = Columns(["label"])


def classes(data):
    labels = data.labels("label")
    return [labels.names[i] for i in labels.ids]


def with_table(folder, suffix=".wav"):
    rows = [
        f"{path.parent.name}/{path.stem}{suffix},{path.parent.name},{i % 7}"
        for i, path in enumerate(sorted(folder.glob("*/*")))
    ]
    (folder / "labels.csv").write_text("\n".join(["file,label,pitch", *rows]))
    return folder


def test_class_folders_lists_and_zips_give_the_same_data(tmp_path):
    plain = write_classes(tmp_path / "plain", EVENTS, 4)
    listed = with_table(write_classes(tmp_path / "listed", EVENTS, 4))
    bare = with_table(write_classes(tmp_path / "bare", EVENTS, 4), suffix="")
    flat_zip = shutil.make_archive(tmp_path / "flat", "zip", plain)
    wrapped_zip = shutil.make_archive(tmp_path / "wrapped", "zip", tmp_path, "listed")
    expected = readers.read(plain, LABEL)
    assert isinstance(expected.spec, AudioInput)
    for path in (listed, listed / "labels.csv", bare, flat_zip, wrapped_zip):
        data = readers.read(path, LABEL)
        assert (data.spec, classes(data)) == (expected.spec, classes(expected))
        assert data.fingerprints().tolist() == expected.fingerprints().tolist()


def test_a_damaged_zip_and_a_damaged_recording_are_named(tmp_path):
    (tmp_path / "data.zip").write_text("PK")
    with pytest.raises(InputError, match=r"data\.zip cannot be unpacked"):
        readers.read(tmp_path / "data.zip", LABEL)
    (write_classes(tmp_path / "data", EVENTS, 2) / "rising/9.wav").touch()
    with pytest.raises(InputError, match=r"9\.wav cannot be read as sound"):
        readers.read(tmp_path / "data", LABEL)


def test_a_table_beside_recordings_is_the_input_once_their_column_is_ignored(tmp_path):
    folder = with_table(write_classes(tmp_path, EVENTS, 4))
    assert isinstance(readers.read(folder, Columns(["label"], ignore=["file"])).spec, TableInput)


def test_a_silent_recording_is_left_out_by_name_and_the_others_keep_their_labels(tmp_path):
    write_classes(tmp_path, EVENTS, 3)
    soundfile.write(tmp_path / "falling/1.wav", np.zeros(4000), 16_000)
    data = readers.read(with_table(tmp_path), LABEL)
    assert classes(data) == [path.parent.name for path in data.samples]
    assert len(data) == 8
    assert "Left out 1 recording, since a device refuses one that is silent: falling/1.wav." in data.notes


@pytest.mark.parametrize(
    ("rate", "pitch", "expected"),
    [(8000, 500, (8000, 8000)), (44_100, 500, (16_000, 8000)), (44_100, 11_000, (32_000, 32_000))],
)
def test_the_rate_is_the_least_that_keeps_the_sounds(tmp_path, rate, pitch, expected):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "1.flac", np.sin(2 * np.pi * pitch * np.arange(rate) / rate) / 2, rate)
    spec = readers.read(tmp_path, LABEL).spec
    assert (spec.rate, spec.least_rate) == expected


def test_the_length_follows_the_sounds_and_not_the_silence_around_them(tmp_path):
    rng = np.random.default_rng(0)
    for kind in EVENTS:
        (tmp_path / kind).mkdir()
        soundfile.write(tmp_path / kind / "1.wav", in_a_room(sound(kind, rng), rng, before=3, after=4), 16_000)
    spec = readers.read(tmp_path, LABEL).spec
    assert (spec.length, spec.steady) == (16_000, False)


def test_sounds_that_go_on_make_a_steady_model(tmp_path):
    assert readers.read(write_classes(tmp_path, STEADY, 3), LABEL).spec.steady
