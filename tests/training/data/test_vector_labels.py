"""Tags and numbers as people save them."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutlayer.device.inputs.tables.table import Table
from cutlayer.errors import InputError
from cutlayer.training.columns import Columns
from cutlayer.training.data import readers, vector_labels
from cutlayer.training.tasks import kinds

NAMES = ["jazz", "pop", "rock"]
LISTS = [
    ["jazz", "pop"],
    ["rock"],
    [],
    ["pop", "rock", "jazz"],
    ["pop"],
    ["rock", "pop"],
    ["jazz"],
    ["rock", "jazz"],
] * 3
MARKS = np.array([[name in tags for name in NAMES] for tags in LISTS])


def read(tmp_path, columns, output=None, suffix="csv", **options):
    rows = len(next(iter(columns.values())))
    frame, path = pl.DataFrame({"x": np.random.default_rng(0).normal(size=rows), **columns}), tmp_path / f"a.{suffix}"
    {"csv": frame.write_csv, "jsonl": frame.write_ndjson, "parquet": frame.write_parquet}[suffix](path, **options)
    return kinds.read(readers.read(path, Columns(list(columns))), output)


@pytest.mark.parametrize(
    "write",
    [
        *(mark.join for mark in ("|", ";", ",", ", ", " ; ", "\n", " ", "/", "+")),
        json.dumps,
        str,
        lambda tags: str(tuple(tags)),
        lambda tags: str(np.array(tags)),
        lambda tags: f"[{', '.join(tags)}]",
        lambda tags: "|".join(tags) or "none",
        lambda tags: "".join(f"{tag};" for tag in tags + tags[:1]),
        lambda tags: ("," if len(tags) == 2 else ";").join(tags),
        lambda tags: "|".join(tags).title() if len(tags) == 1 else "|".join(tags),
    ],
)
def test_a_cell_lists_tags_in_any_usual_way(tmp_path, write):
    task, _ = read(tmp_path, {"genres": [write(tags) for tags in LISTS]}, "tags")
    assert (task.names, task.truth.tolist()) == (NAMES, MARKS.tolist())


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_real_lists_are_tags_without_being_told(tmp_path, suffix):
    task, _ = read(tmp_path, {"genres": LISTS}, suffix=suffix)
    assert (task.names, task.truth.tolist()) == (NAMES, MARKS.tolist())


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (0.0, 1.0), (False, True), ("No", "YES"), ("", "x"), (None, 1)])
def test_a_column_for_each_tag_says_yes_or_no(tmp_path, no, yes):
    task, _ = read(tmp_path, {name: [yes if name in tags else no for tags in LISTS] for name in NAMES}, "tags")
    assert (task.names, task.truth.tolist(), task.head_name) == (NAMES, MARKS.tolist(), "tags")


def test_a_separator_inside_a_name_stays(tmp_path):
    cells = ["folk, world|hip hop", "hip hop", "folk, world", "r&b/soul|hip hop"] * 3
    assert read(tmp_path, {"genres": cells}, "tags")[0].names == ["folk, world", "hip hop", "r&b/soul"]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.sets(st.sampled_from(["a, b", "c|d", "it's", "é 🎷", '5" disk', "x\\y"])), min_size=1), st.booleans()
)
def test_written_lists_keep_any_name(lists, as_json):
    cells = [json.dumps(sorted(tags)) if as_json else str(sorted(tags)) for tags in lists]
    found = vector_labels.tags(Table("a.csv", {"tags": np.array(cells, object)}), ["tags"])
    assert [set(np.array(found.names)[row]) for row in found.values] == lists


def test_rare_tags_are_left_out_and_named(tmp_path):
    task, lines = read(tmp_path, {"genres": [*map("|".join, LISTS), "polka"]}, "tags")
    assert task.names == NAMES
    assert "polka" in lines[-1]


def test_numbers_with_decimal_commas_are_found_without_being_told(tmp_path):
    values = np.random.default_rng(0).uniform(1, 900, (60, 2)).round(2)
    task, lines = read(tmp_path, {"a": values[:, 0], "b": values[:, 1]}, separator=";", decimal_comma=True)
    assert (task.output, task.names, task.truth.tolist()) == ("numbers", ["a", "b"], values.tolist())
    assert "--output numbers" in lines[0]


@pytest.mark.parametrize(
    ("cells", "hints"),
    [
        (np.arange(600) % 5 / 2, []),
        (["Paris, France", "Oslo, Norway"] * 9, []),
        (np.arange(600) % 100, ["numbers."]),
        (["a|b", "a", "b"] * 9, ["tags."]),
    ],
)
def test_classes_stay_classes_with_a_hint_where_they_might_not_be(tmp_path, cells, hints):
    task, lines = read(tmp_path, {"y": cells})
    assert (task, [line.split("--output ")[1] for line in lines]) == (None, hints)


@pytest.mark.parametrize(
    ("columns", "output", "message"),
    [
        ({"y": np.arange(600) % 30 / 10}, None, "Pass --output numbers if it is a measurement"),
        ({"y": np.arange(600) * 7}, None, "Pass --output numbers if it is a measurement"),
        ({"y": np.arange(60) / 7, "z": ["a", "b"] * 30}, None, '"z" like one for --output class'),
        ({"y": [1.5, None, 2.5]}, "numbers", 'line 3: "y" has no number'),
        ({"y": ["1.5", "2", "tall"]}, "numbers", 'line 4: column "y" holds "tall"'),
        ({"y": ["1.5 €", "2 €"]}, "numbers", "without a unit, or drop the row"),
        ({"y": [f"{a},{b}" for a in range(1, 9) for b in range(1, a)]}, None, "--output tags or --output numbers"),
        ({"y": [2.5] * 4}, "numbers", "nothing to learn"),
        ({"a": [1, 0, None], "b": [1, 0, 1]}, "tags", 'line 4: "a" is empty'),
        ({"a": [1, 0, 1], "b": [1, 0, 2]}, "tags", 'line 4: "b" holds "2"'),
        ({"a": ["p", "q", "r"]}, "tags", "nothing to learn"),
        ({"a": [1, 0]}, "regression", "must be class, tags or numbers"),
    ],
)
def test_what_is_unclear_or_unusable_gets_a_message(tmp_path, columns, output, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, columns, output)


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize("write", [german, lambda value: f"{value / 10:.1f}".replace(".", ",").removesuffix(",0")])
def test_many_numbers_with_commas_are_not_taken_for_tags(tmp_path, write):
    cells = [write(value) for value in np.random.default_rng(0).uniform(600, 1400, 700)]
    task, _ = read(tmp_path, {"rent": cells}, separator=";")
    assert task.output == "numbers"
    assert task.truth[:, 0].tolist() == [float(cell.replace(".", "").replace(",", ".")) for cell in cells]


@pytest.mark.parametrize("write", [lambda value: f"{german(value)} €", "${:,.0f}".format, "{:,.0f}".format])
def test_prices_that_cannot_be_read_are_not_taken_for_tags(tmp_path, write):
    task, lines = read(tmp_path, {"rent": [write(value) for value in np.arange(1000, 4000, 4)]}, separator=";")
    assert task is None
    assert not any("tags" in line for line in lines)


@pytest.mark.parametrize("write", [",".join, lambda ids: f"[{','.join(ids)}]"])
def test_lists_of_numbered_tags_are_still_tags(tmp_path, write):
    rng = np.random.default_rng(0)
    cells = [write(np.flatnonzero(row).astype(str)) for row in rng.random((200, 20)) < 0.1]
    assert len(read(tmp_path, {"y": cells})[0].names) == 20
