import contextlib
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutlayer.errors import FormatError
from cutlayer.formats import bundle
from cutlayer.formats.bundle import Bundle, Manifest, SelfTest, TensorSpec
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.inputs import ArrayInput

MANIFEST = Manifest(1, FeatureSpec(2, "uint8", 4), ArrayInput([3]), SelfTest([TensorSpec("x", "float32", [1, 3])], 0.1))
DATA = Bundle(MANIFEST, b"graph", {"x": np.array([[1, 2, 3]], "f4")}, np.array([[0.5, 3]], "f4")).write()


def rewritten(change, compression=zipfile.ZIP_STORED):
    source, buffer = zipfile.ZipFile(io.BytesIO(DATA)), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in change({name: source.read(name) for name in source.namelist()}).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_a_bundle_reads_back_and_writes_the_same_bytes():
    read = Bundle.read(DATA)
    assert (read.manifest, read.graph) == (MANIFEST, b"graph")
    assert read.test_inputs["x"].tolist() == [[1, 2, 3]]
    assert read.write() == DATA


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format":1', b'"format":3', "newer cutlayer"),
        (b'"levels":4', b'"levels":257', "levels"),
        (b'"kind":"array"', b'"kind":"video"', "video"),
        (b'"shape":[1,3]', b'"shape":[16777216,16777216]', "does not have the shape"),
        (b'"kind":"array"', b'"kind":"text","max_tokens":8', "tokenizer.json"),
    ],
)
def test_a_bad_manifest_is_named(old, new, message):
    with pytest.raises(FormatError, match=message):
        Bundle.read(rewritten(lambda files: files | {"manifest.json": files["manifest.json"].replace(old, new)}))


def test_nothing_is_inflated_and_size_is_capped(monkeypatch):
    with pytest.raises(FormatError, match="compressed"):
        Bundle.read(rewritten(dict, zipfile.ZIP_DEFLATED))
    monkeypatch.setattr(bundle, "MAX_BUNDLE_BYTES", len(DATA) - 1)
    with pytest.raises(FormatError, match="at most"):
        Bundle.read(DATA)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.integers(0, len(DATA)), st.integers(0, 8), st.binary(max_size=8))
def test_damage_is_a_format_error_or_harmless(start, length, patch):
    with contextlib.suppress(FormatError):
        assert Bundle.read(DATA[:start] + patch + DATA[start + length :]).write() == DATA


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, 200), st.integers(0, 4), st.binary(max_size=4))
def test_a_damaged_manifest_is_a_format_error_or_consistent(start, length, patch):
    def damage(files):
        return files | {
            "manifest.json": files["manifest.json"][:start] + patch + files["manifest.json"][start + length :]
        }

    with contextlib.suppress(FormatError):
        read = Bundle.read(rewritten(damage))
        assert read.test_values.shape[1] == read.manifest.features.dim
