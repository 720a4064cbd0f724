"""Recordings as people really make them. tests/vectors/sounds.json holds the exact cases."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutlayer.device.inputs import audio
from cutlayer.errors import InputError
from cutlayer.formats.inputs import AudioInput
from tests.support.sounds import in_a_room, saved, sound

SPEC = AudioInput(16_000, 8000, least_rate=8000, shortest=960)
QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def chirp(rate=16_000):
    return sound("rising", np.random.default_rng(0), rate).astype(np.float32)


@pytest.mark.parametrize(
    ("form", "subtype", "rate"),
    [
        ("WAV", "ULAW", 8000),
        ("FLAC", None, 96_000),
        ("OGG", "VORBIS", 44_100),
        ("OGG", "OPUS", 48_000),
        ("MP3", None, 22_050),
    ],
)
def test_every_format_gives_the_same_sound_whatever_its_name(tmp_path, form, subtype, rate):
    (path := tmp_path / "sound.wav").write_bytes(saved(np.c_[chirp(rate), chirp(rate)], rate, form, subtype))
    got, expected = (np.abs(np.fft.rfft(audio.clip(SPEC, sample))) for sample in (path, (chirp(), 16_000)))
    assert np.linalg.norm(got - expected) < 0.1 * np.linalg.norm(expected)


def test_samples_are_taken_as_the_usual_libraries_give_them():
    x = chirp()
    forms = [
        (16_000, (x * 2**15).astype(np.int16)),
        ((x * 2**31).astype(np.int32), np.int64(16_000)),
        (np.stack([x, x]), 16_000.0),
        [x.tolist(), 16_000],
        {"array": np.c_[x, x], "sampling_rate": 16_000},
    ]
    for form in forms:
        np.testing.assert_allclose(audio.clip(SPEC, form)[: len(x)], x, atol=1e-4)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (chirp(), r"a pair \(samples, rate\)"),
        ((chirp() * 2**15, 16_000), "from -1 to 1"),
        ((chirp(), 44.1), "Rates run from"),
        ((chirp(), float("nan")), "Rates run from"),
        ((np.ones((100, 100)), 16_000), r"\[steps, channels\]"),
        ((np.r_[chirp(), np.nan], 16_000), "NaN"),
        ((np.zeros((0, 2)), 16_000), "is silent"),
        (saved(np.r_[chirp(), np.nan], 16_000, subtype="FLOAT"), "nan"),
        (saved(np.zeros(601_000), 1000, "FLAC"), "10 minutes"),
        (b"\0\0\0\x20ftypM4A " + bytes(100), "not WAV, FLAC, Ogg or MP3"),
        ("absent.wav", "absent.wav cannot be read: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sample_that_would_need_a_guess_is_refused_with_its_cause(sample, message):
    with pytest.raises(InputError, match=message):
        audio.clip(SPEC, sample)


@QUICK
@given(st.floats(0, 3), st.floats(0, 3), st.floats(0.02, 1), st.sampled_from(["rising", "knocks"]))
def test_a_sound_is_found_whole_wherever_it_lies_in_a_noisy_recording(before, after, gain, kind):
    rng = np.random.default_rng(0)
    x = gain * sound(kind, rng)
    clip = audio.clip(SPEC, (in_a_room(x, rng, before=before, after=after), 16_000))
    assert np.square(clip).sum() == pytest.approx(np.square(x).sum(), rel=0.02)


def test_room_noise_is_refused_also_after_the_silence_of_a_starting_microphone():
    noise = np.random.default_rng(0).normal(size=32_000) / 300
    for x in (noise, np.r_[np.zeros(9000), noise]):
        with pytest.raises(InputError, match="only steady noise"):
            audio.clip(SPEC, (x, 16_000))


@QUICK
@given(st.sampled_from(["WAV", "FLAC", "OGG", "MP3"]), st.integers(0, 3000), st.integers(0, 60), st.integers(0, 255))
def test_a_damaged_file_gives_a_clip_or_an_input_error(form, size, position, byte):
    file = bytearray(saved(chirp(), 16_000, form))
    file[position] = byte
    with contextlib.suppress(InputError):
        clip = audio.clip(SPEC, bytes(file[:size]))
        assert clip.shape == (SPEC.length,) and np.isfinite(clip).all()


@pytest.mark.parametrize("size", [bytes(4), b"\xff" * 4])
def test_a_wav_file_whose_sizes_were_never_filled_in_is_read_to_its_end(size):
    file = saved(chirp(), 16_000)
    unfinished = file[:4] + size + file[8:40] + size + file[44:]
    np.testing.assert_array_equal(audio.clip(SPEC, unfinished), audio.clip(SPEC, file))
