import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutlayer.device.inputs import feeds
from cutlayer.device.inputs.tables import reading, table_layout
from cutlayer.errors import InputError
from cutlayer.formats.inputs import Column, TableInput, TextInput, WindowInput

SPEC = TableInput([Column("a"), Column("b")])
BAD_ENDS = ["x,oops,1", "x,1", "x,1,2,3", "x,,", "x,#DIV/0!,1", '"x,1,2', 'x,"1,200",1', "x,1e99,1"]


def read_leniently(spec, path):
    (found,) = feeds.read_parts(spec, path, reading.Reading(lenient=True))
    return found


@settings(max_examples=40)
@given(st.dictionaries(st.integers(2, 29), st.sampled_from(BAD_ENDS), max_size=5), st.sampled_from(["x", '"x, y"']))
def test_bad_rows_change_nothing_in_the_others(tmp_path_factory, bad, note):
    lines = [f"{row},{bad.get(row, f'{note},{row},{-row}')}" for row in range(30)]
    (path := tmp_path_factory.getbasetemp() / "lenient.csv").write_text("\n".join(["id,note,a,b", *lines]))
    found = read_leniently(SPEC, path)
    assert found.table.texts("id").to_list() == [str(row) for row in range(30)]
    assert set(found.faults) == set(bad)
    assert all(f"line {row + 2}:" in fault for row, fault in found.faults.items())
    encode = feeds.Feeder(SPEC).prepare
    assert all(encode(found[row]).tolist() == [row, -row] for row in range(30) if row not in bad)


def test_a_quoted_cell_may_still_run_over_several_lines(tmp_path):
    (path := tmp_path / "t.csv").write_text('note,a,b\n"one\ntwo",1,2\nx,oops,4\n')
    found = read_leniently(SPEC, path)
    assert (len(found), list(found.faults), "line 4" in found.faults[1]) == (2, [1], True)


def test_a_bad_line_of_json_is_one_bad_row(tmp_path):
    lines = ['{"id": 1, "a": 1, "b": 2}', '{"id": 2, "a"', '{"id": 3, "a": [1], "b": 2}', '{"id": 4, "a": 5, "b": 6}']
    (path := tmp_path / "t.jsonl").write_text("\n".join(lines))
    found = read_leniently(SPEC, path)
    assert (sorted(found.faults), found.table.texts("id").to_list()) == ([1, 2], ["1", "", "3", "4"])
    assert dict(found[3]) == {"a": 5, "b": 6}
    with pytest.raises(InputError, match="line 2"):
        feeds.read(SPEC, path)


def test_a_long_id_beside_a_missing_one_keeps_its_digits(tmp_path):
    pl.DataFrame({"id": [2**60 + 1, None], "a": [1.0, np.inf], "b": [1, 2]}).write_parquet(tmp_path / "t.parquet")
    found = read_leniently(SPEC, tmp_path / "t.parquet")
    assert (found.table.texts("id").to_list(), list(found.faults)) == ([str(2**60 + 1), ""], [1])


def test_an_empty_text_is_a_bad_row(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,text\n1,good words here\n2,\n3,#REF!\n")
    assert sorted(read_leniently(TextInput(max_tokens=8, column="text"), path).faults) == [1, 2]


def test_a_bad_step_spoils_only_the_windows_that_hold_it(tmp_path):
    steps = [f"{step},{'oops' if step == 5 else '' if step == 11 else step}" for step in range(12)]
    (path := tmp_path / "t.csv").write_text("\n".join(["id,x", *steps]))
    found = read_leniently(WindowInput(channels=["x"], length=4, stride=2), path)
    assert (sorted(found.faults), found.table_rows.tolist()) == ([1, 2, 4], [0, 2, 4, 6, 8])
    assert found[3].ravel().tolist() == [6, 7, 8, 9]


@pytest.fixture
def small_parts(monkeypatch):
    for module, name, value in [
        (reading, "PART_BYTES", 1),
        (reading, "PART_ROWS", 1),
        (table_layout, "_BLOCK_CELLS", 1),
    ]:
        monkeypatch.setattr(module, name, value)


def content(parts):
    encode = feeds.Feeder(SPEC).prepare
    return [(part.row(i), part.faults.get(i) or encode(part[i]).tolist()) for part in parts for i in range(len(part))]


@pytest.mark.parametrize("rows", [127, 128, 129, 200])
def test_a_table_in_parts_reads_as_it_does_whole(tmp_path, small_parts, rows):
    # Only the first part shows that 1.200 is more than a thousand.
    lines = [f"x;{'3,5' if row == 0 else '1.200'};{'oops' if row % 50 == 49 else row}" for row in range(rows)]
    lines[70:70] = ["", "name;a;b"]
    (path := tmp_path / "t.csv").write_text("\n".join(["name;a;b", ";kg;cm", *lines, "Total;999.999;99999"]))
    parts = list(feeds.read_parts(SPEC, path, reading.Reading(lenient=True, in_parts=True)))
    assert len(parts) == -(-rows // 64)
    assert content(parts) == content([read_leniently(SPEC, path)])
    assert content(parts)[120][1] == [1200, 120]
    assert any("as a total" in note for note in parts[-1].notes)


def test_json_lines_in_parts_keep_their_columns_and_numbers(tmp_path, small_parts):
    (path := tmp_path / "t.jsonl").write_text('{"a": 1, "b": 2}\n\n{"A": "x"}\nbad\n{"B": 3, "a": 4}')
    parts = list(feeds.read_parts(SPEC, path, reading.Reading(lenient=True, in_parts=True)))
    assert (len(parts), content(parts)) == (4, content([read_leniently(SPEC, path)]))


TEXT = TextInput(max_tokens=8, column="text")
GREETING = "Grüße aus Köln"


@pytest.mark.parametrize("filler", ["", " é" * 60_000], ids=["short", "past the first megabyte"])
@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("t.csv", "id,text\n", "1,{}\n"),
        ("t.tsv", "id\ttext\n", '1\t"{}\n'),
        ("t.jsonl", "", '{{"text": "{}"}}\n'),
        ("t.txt", "", "{}\n"),
    ],
)
def test_a_damaged_character_costs_only_its_own_line(tmp_path, name, header, row, filler):
    good, cut = row.format(GREETING + filler).encode(), row.format("cut é").encode().replace(b"\xa9", b"")
    (path := tmp_path / name).write_bytes(header.encode() + good * 7 + cut + good)
    place = f"{name}, line {9 if header else 8}: .* not UTF-8"
    found = read_leniently(TEXT, path)
    assert (len(found), list(found.faults)) == (9, [7])
    assert re.match(place, found.faults[7])
    assert found[0].lstrip('"') == found[8].lstrip('"') == GREETING + filler
    with pytest.raises(InputError, match=place):
        feeds.read(TEXT, path)


def test_a_damaged_character_on_a_cells_second_line_spoils_its_row(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(b'\xef\xbb\xbfid,text\n1,"one\ntwo \xc3"\n2,three\n')
    found = read_leniently(TEXT, path)
    assert (list(found.faults), found[1]) == ([0], "three")


def test_a_stray_byte_that_no_encoding_has_costs_only_its_own_line(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(b"a,b\n" + b"1,2\n" * 50 + b"3,\x81\n5,6\n")
    assert list(read_leniently(SPEC, path).faults) == [50]


def test_the_cells_that_a_broken_row_lacks_are_not_counted_as_missing_numbers(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b\n1,2\n3\n4,\n5,6\n")
    assert read_leniently(SPEC, path).notes == ["Missing numbers: b (1 row: empty)."]
