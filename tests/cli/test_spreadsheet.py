import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutlayer.cli.spreadsheet import csv_text, inert


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\uff1d1", "-1\n=2", "a;=1"])
def test_a_formula_gets_an_apostrophe(text):
    assert "'" in inert(text) and inert(text).replace("'", "") == text


@pytest.mark.parametrize("text", ["-1", "-0.5", "-1e-07", "+47", "007", "a-b", "x=1", "a@b.c", "a; b", ""])
def test_numbers_and_plain_text_stay_as_they_are(text):
    assert inert(text) == text


@given(st.lists(st.text(' \t\r\n,;"=@a1', max_size=8), min_size=2, max_size=4), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whichever_separator_the_reader_expects(cells, separator):
    written = csv_text([cells])
    for row in csv.reader(io.StringIO(written, newline=""), delimiter=separator):
        assert not any(re.match(r"\s*[=@]", cell) for cell in row)
    (read,) = csv.reader(io.StringIO(written, newline=""))
    assert [cell.replace("'", "") for cell in read] == cells


def test_numbers_are_written_plainly_and_none_is_empty():
    assert csv_text([[-1.5, -3, None, "-x"]]) == "-1.5,-3,,'-x\r\n"
