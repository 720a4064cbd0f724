"""Reads a table from an Excel or OpenDocument workbook."""

import itertools
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from cutlayer.device.inputs import archives
from cutlayer.device.inputs.tables import numerals, table_layout
from cutlayer.device.inputs.tables.reading import Reading
from cutlayer.device.inputs.tables.table import UNCALCULATED, Table
from cutlayer.device.inputs.tables.table_layout import Record
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read(path: Path, expected: Collection[str], lenient: bool) -> Table:
    """The visible sheet that has most of the expected columns. Of several such sheets, it is the largest."""
    try:
        archives.check_expansion(path, remedy="Save the sheet as CSV.")
        with CalamineWorkbook.from_path(path) as workbook:
            hidden = {sheet.name for sheet in workbook.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible}
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} cannot be read as a workbook: {error}. Save the sheet as CSV.") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    visible = [sheet for sheet in sheets if sheet.name not in hidden]
    if not visible:
        raise InputError(f"{path.name} has no rows on a visible sheet.")

    def fitness(sheet: CalamineSheet) -> tuple[int, int]:
        top = itertools.islice(_records(sheet, formulas=()), table_layout.TOP_ROWS)
        return max(table_layout.names_found(record, expected) for record in top), sheet.height * sheet.width

    chosen = max(visible, key=fitness)
    others = [f"{sheet.name} (hidden)" if sheet.name in hidden else sheet.name for sheet in sheets if sheet != chosen]
    name = f'{path.name} (sheet "{chosen.name}")' if others else path.name
    records = _records(chosen, _formula_cells(path, chosen))
    (table,) = table_layout.build(name, records, expected, None, Reading(lenient))
    if others:
        return replace(table, notes=[f"Read {name}, and left out: {listed(others)}.", *table.notes])
    return table


def _formula_cells(path: Path, sheet: CalamineSheet) -> set[tuple[int, int]]:
    """The line and column, from 1, of each formula. Calamine reads one that was never calculated as an empty cell."""
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not any(None in row for row in rows):
        return set()
    # Loaded late, since it is slow to import.
    import openpyxl

    # It warns about styles and extensions, which say nothing about the data.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        try:
            cells = openpyxl.load_workbook(file, read_only=True)[sheet.name]
            # Some programs record the wrong size for a sheet.
            cells.reset_dimensions()
            return {(cell.row, cell.column) for row in cells.iter_rows() for cell in row if cell.data_type == "f"}
        except (KeyError, TypeError, ValueError, SyntaxError) as error:
            raise InputError(f"{path.name} cannot be read as a workbook: {error}. Save the sheet as CSV.") from None


def _records(sheet: CalamineSheet, formulas: Collection[tuple[int, int]]) -> Iterator[Record]:
    assert sheet.end
    for line, values in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), start=1):
        # A row starts at the first column that the sheet uses.
        first_column = sheet.end[1] + 2 - len(values)
        cells = enumerate(values, start=first_column)
        yield Record(line, [_text(value, is_formula=(line, column) in formulas) for column, value in cells])


def _text(value: Any, is_formula: bool) -> str:
    if value is None:
        return UNCALCULATED if is_formula else ""
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, float):
        return numerals.spell(value)
    return str(value).replace("\0", "").strip()
