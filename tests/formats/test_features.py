import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cutlayer.errors import InputError
from cutlayer.formats.features import FeatureSpec

specs = st.builds(FeatureSpec, st.integers(1, 4), st.just("uint8"), st.integers(2, 256))
specs |= st.builds(FeatureSpec, st.integers(1, 4), st.just("float32"))
specs |= st.builds(FeatureSpec.of, st.lists(st.integers(1, 4), min_size=1, max_size=2), st.integers(2, 130))


def is_sound(spec, rows):
    return np.isfinite(rows).all() and (not spec.levels or rows.max() < spec.levels)


@given(specs, st.data())
def test_rows_survive_the_wire(spec, data):
    values = st.integers(0, spec.levels - 1) if spec.levels else st.floats(-1e6, 1e6, width=32)
    rows = data.draw(arrays(spec.dtype, (data.draw(st.integers(1, 5)), spec.dim), elements=values))
    sent = spec.encode(rows.tolist())
    assert spec.check(sent) == len(rows)
    assert (spec.decode(sent) == rows).all()


@given(specs, st.binary(max_size=32))
def test_any_bytes_are_sound_rows_or_refused(spec, data):
    with contextlib.suppress(InputError):
        assert spec.check(data) * spec.row_bytes == len(data) > 0
        assert is_sound(spec, spec.decode(data))


@given(specs, st.recursive(st.floats() | st.integers() | st.none() | st.text(max_size=2), st.lists, max_leaves=8))
def test_any_value_is_sound_rows_or_refused(spec, value):
    with contextlib.suppress(InputError):
        rows = spec.decode(spec.encode(value))
        assert is_sound(spec, rows)
        assert np.allclose(rows, value, atol=1e-30)


@given(st.integers(1, 40), st.integers(2, 256), st.data())
def test_a_packed_row_is_one_little_endian_number(dim, levels, data):
    spec = FeatureSpec(dim, "uint8", levels, packed=True)
    codes = data.draw(st.lists(st.integers(0, levels - 1), min_size=dim, max_size=dim))
    width = next(width for width in range(1, 9) if 2**width >= levels)
    number = sum(code << width * place for place, code in enumerate(codes))
    assert spec.encode([codes]) == number.to_bytes(-(-dim * width // 8), "little")


def test_codes_packed_from_the_wrong_end_are_refused():
    with pytest.raises(InputError, match=r"Row 1 .* from the lowest bit"):
        FeatureSpec.of([3], 4).check(bytes([0b00111001, 0b01101100]))


def test_codes_are_packed_only_where_that_saves_a_byte():
    formats = [FeatureSpec.of(shape, levels).format for shape, levels in [([1], 2), ([9], 200), ([9], None), ([2], 16)]]
    assert formats == [1, 1, 1, 2]
