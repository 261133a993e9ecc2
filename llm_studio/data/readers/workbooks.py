"""Reads a sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from llm_studio.data.readers.grids import HEADER_SEARCH, from_grid
from llm_studio.data.readers.number_formats import find_formatted_cells
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.readers.sheets import choose_sheet
from llm_studio.data.roles import is_known_header
from llm_studio.data.table import Table, column_names, is_blank
from llm_studio.errors import InputError

_DENSE_CELLS = 10_000_000  # calamine allocates 32 bytes for each cell up to the furthest filled one.
_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"')


class _WorkbookSheet(NamedTuple):
    rows: dict[int, list[Any]]  # The filled ones, by their numbers.
    merged: list[tuple[tuple[int, int], tuple[int, int]]]  # The corners' rows and columns, from 0.


def read_workbook(data: bytes, options: FileOptions) -> Table:
    options.refuse("a workbook", "encoding")
    sheets = _read_sparse_sheets(data) if _is_too_sparse(data) else _read_sheets(data)
    filled = {name: sheet for name, sheet in sheets if len(sheet.rows) > (0 if options.header_row == 0 else 1)}
    if not filled:
        raise InputError("The workbook has no sheet with a header and rows.")
    tables = [name for name, sheet in filled.items() if _has_known_header(sheet)]
    is_obvious = options.sheet is None and len(filled) > 1 and len(tables) == 1
    chosen = tables[0] if is_obvious else choose_sheet(list(filled), options.sheet, "The workbook")
    rows = _unmerge_cells(filled[chosen])
    displayed = ((number, [_display_value(cell) for cell in cells]) for number, cells in rows.items())
    table = from_grid(displayed, options, is_sheet=True)
    notes = (f"The sheet '{chosen}' was read: no other has known column names.",) if is_obvious else ()
    header = [_display_value(cell) for cell in rows.get(table.header_row or 0, [])]
    names, formatted = column_names(header, "The header"), defaultdict(list)
    for number, index in find_formatted_cells(data, chosen, {row: rows[row] for row in table.frame.index.tolist()}):
        formatted[names[index] if index < len(names) else f"column {index + 1}"].append(number)
    return replace(table, notes=(*notes, *table.notes), sheets=tuple(filled), sheet=chosen, formatted=dict(formatted))


def _read_sheets(data: bytes) -> Iterator[tuple[str, _WorkbookSheet]]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    try:
        for name in book.sheet_names:
            worksheet = book.get_sheet_by_name(name)
            yield name, _WorkbookSheet(dict(_filled_rows(worksheet)), worksheet.merged_cell_ranges or [])
    except CalamineError as error:
        if "Cell limit" not in str(error):
            raise
        raise InputError("A sheet spans more than 100,000,000 cells, which is the limit. Delete stray cells.") from None


def _filled_rows(worksheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    if worksheet.start:
        for number, cells in enumerate(worksheet.iter_rows(), 1):
            if cells.count("") < len(cells):
                yield number, [""] * worksheet.start[1] + cells


def _is_too_sparse(data: bytes) -> bool:
    """Returns whether an xlsx sheet has a cell so far out that the empty cells before it would not fit in memory."""
    if not data.startswith(b"PK"):
        return False
    archive = zipfile.ZipFile(io.BytesIO(data))
    for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
        height, letters, rest = 0, b"", b""
        with archive.open(name) as file:
            for chunk in iter(partial(file.read, 2**22), b""):
                if cells := _CELL.findall(rest + chunk):
                    height = int(cells[-1][1])
                    letters = max({letters, *(cell[0] for cell in cells)}, key=lambda label: (len(label), label))
                rest = chunk[-200:]
        width = sum((letter - ord("@")) * 26**index for index, letter in enumerate(reversed(letters)))
        if height * width > _DENSE_CELLS:
            return True
    return False


def _read_sparse_sheets(data: bytes) -> Iterator[tuple[str, _WorkbookSheet]]:
    """Yields the sheets using memory only for filled cells. It is slower, and does not see merged cells."""
    import openpyxl

    for worksheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
        worksheet.reset_dimensions()
        rows = {n: list(cells) for n, cells in enumerate(worksheet.values, 1) if not all(map(is_blank, cells))}
        yield worksheet.title, _WorkbookSheet(rows, [])


def _unmerge_cells(sheet: _WorkbookSheet) -> dict[int, list[Any]]:
    """Copies each merged cell to all of its rows. It stays in its first column, since titles are merged sideways."""
    for (top, column), (bottom, _) in sheet.merged:
        if column < len(first := sheet.rows.get(top + 1, [])):
            for number in sheet.rows.keys() & range(top + 2, bottom + 2):
                sheet.rows[number][column] = first[column]
    return sheet.rows


def _has_known_header(sheet: _WorkbookSheet) -> bool:
    head = islice(sheet.rows.values(), HEADER_SEARCH)
    return any(sum(is_known_header(str(cell)) for cell in cells) >= 2 for cells in head)


def _display_value(cell: Any) -> Any:
    """Returns a cell as a spreadsheet shows it: 7 for the stored 7.0, at most 15 digits, and TRUE in capitals."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else float(f"{cell:.15g}")
    return None if is_blank(cell) else cell
