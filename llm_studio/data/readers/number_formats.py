"""Finds the cells that a sheet shows otherwise than it stores them, as it shows 0.15 as 15%.

What it shows also depends on the region that the reader's computer is set to, so it cannot be worked out here.
"""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

_PLAIN_FORMATS = {b"0": "General", b"49": "@"}  # By their ids in an xlsx file.

Position = tuple[int, int]  # A row's number, and a column's index.


def find_formatted_cells(data: bytes, sheet: str, rows: Mapping[int, Sequence[Any]]) -> list[Position]:
    """Returns the dates, times and numbers with a format. Only xlsx says which numbers have none."""
    values = {
        (number, index): cell
        for number, cells in rows.items()
        for index, cell in enumerate(cells)
        if not isinstance(cell, str | bool | None)
    }
    numbers = {position for position, cell in values.items() if isinstance(cell, int | float)}
    plain = _find_plain_numbers(data, sheet, numbers) if numbers and data.startswith(b"PK") else set()
    return [position for position in values if position not in plain]


def _find_plain_numbers(data: bytes, sheet: str, numbers: set[Position]) -> set[Position]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "content.xml" in archive.namelist():
        return set() if b"data-style-name" in archive.read("content.xml") else numbers
    styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    used = styles.partition(b"cellXfs")[2].partition(b"cellXfs")[0]
    if set(re.findall(rb'numFmtId="(\d+)"', used)) <= _PLAIN_FORMATS.keys():
        return numbers
    import openpyxl  # It is slow, and calamine reads no formats.

    worksheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)[sheet]
    worksheet.reset_dimensions()
    return {
        (number, index)
        for number, cells in enumerate(worksheet.iter_rows(max_row=max(numbers)[0]), 1)
        for index, cell in enumerate(cells)
        if (number, index) in numbers and cell.number_format in _PLAIN_FORMATS.values()
    }
