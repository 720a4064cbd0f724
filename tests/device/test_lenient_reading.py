import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutlayer.device.inputs import feeds
from cutlayer.errors import InputError
from cutlayer.formats.inputs import Column, TableInput, TextInput, WindowInput

SPEC = TableInput([Column("a"), Column("b")])
BAD_ENDS = ["x,oops,1", "x,1", "x,1,2,3", "x,,", "x,#DIV/0!,1", '"x,1,2', 'x,"1,200",1', "x,1e99,1"]


@settings(max_examples=40)
@given(st.dictionaries(st.integers(2, 29), st.sampled_from(BAD_ENDS), max_size=5), st.sampled_from(["x", '"x, y"']))
def test_bad_rows_change_nothing_in_the_others(tmp_path_factory, bad, note):
    lines = [f"{row},{bad.get(row, f'{note},{row},{-row}')}" for row in range(30)]
    (path := tmp_path_factory.getbasetemp() / "lenient.csv").write_text("\n".join(["id,note,a,b", *lines]))
    found = feeds.read(SPEC, path, lenient=True)
    assert found.table.texts("id").to_list() == [str(row) for row in range(30)]
    assert set(found.faults) == set(bad)
    assert all(f"line {row + 2}:" in fault for row, fault in found.faults.items())
    encode = feeds.Feeder(SPEC).prepare
    assert all(encode(found[row]).tolist() == [row, -row] for row in range(30) if row not in bad)


def test_a_quoted_cell_may_still_run_over_several_lines(tmp_path):
    (path := tmp_path / "t.csv").write_text('note,a,b\n"one\ntwo",1,2\nx,oops,4\n')
    found = feeds.read(SPEC, path, lenient=True)
    assert (len(found), list(found.faults), "line 4" in found.faults[1]) == (2, [1], True)


def test_a_bad_line_of_json_is_one_bad_row(tmp_path):
    lines = ['{"id": 1, "a": 1, "b": 2}', '{"id": 2, "a"', '{"id": 3, "a": [1], "b": 2}', '{"id": 4, "a": 5, "b": 6}']
    (path := tmp_path / "t.jsonl").write_text("\n".join(lines))
    found = feeds.read(SPEC, path, lenient=True)
    assert (sorted(found.faults), found.table.texts("id").to_list()) == ([1, 2], ["1", "", "3", "4"])
    assert dict(found[3]) == {"a": 5, "b": 6}
    with pytest.raises(InputError, match="line 2"):
        feeds.read(SPEC, path)


def test_a_long_id_beside_a_missing_one_keeps_its_digits(tmp_path):
    pl.DataFrame({"id": [2**60 + 1, None], "a": [1.0, np.inf], "b": [1, 2]}).write_parquet(tmp_path / "t.parquet")
    found = feeds.read(SPEC, tmp_path / "t.parquet", lenient=True)
    assert (found.table.texts("id").to_list(), list(found.faults)) == ([str(2**60 + 1), ""], [1])


def test_an_empty_text_is_a_bad_row(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,text\n1,good words here\n2,\n3,#REF!\n")
    assert sorted(feeds.read(TextInput(max_tokens=8, column="text"), path, lenient=True).faults) == [1, 2]


def test_a_bad_step_spoils_only_the_windows_that_hold_it(tmp_path):
    steps = [f"{step},{'oops' if step == 5 else '' if step == 11 else step}" for step in range(12)]
    (path := tmp_path / "t.csv").write_text("\n".join(["id,x", *steps]))
    found = feeds.read(WindowInput(channels=["x"], length=4, stride=2), path, lenient=True)
    assert (sorted(found.faults), found.table_rows.tolist()) == ([1, 2, 4], [0, 2, 4, 6, 8])
    assert found[3].ravel().tolist() == [6, 7, 8, 9]
