"""Turns the rows of a CSV file or a sheet into a table. The header may lie under titles and blank rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from llm_studio.data.readers.json_cells import decode_json_cells
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.roles import is_known_header
from llm_studio.data.table import Row, Table, as_text, column_names, from_records, is_blank
from llm_studio.errors import InputError

HEADER_SEARCH = 30

Cells = Sequence[Any]


def from_grid(rows: Iterable[tuple[int, Cells]], options: FileOptions, *, is_sheet: bool = False) -> Table:
    """Builds a table from numbered rows, where blank ones may be missing. In a sheet, no cell can have shifted."""
    filled = ((number, cells) for number, cells in rows if not all(map(is_blank, cells)))
    head = dict(islice(filled, max(HEADER_SEARCH, min(options.header_row or 0, 10**6))))
    if not head:
        raise InputError("The table is empty. It needs column names and at least one example.")
    header_row = _header_row_number(head) if options.header_row is None else options.header_row
    if header_row and header_row not in head:
        raise InputError(f"Row {header_row} is blank, so it cannot be the header. The first filled row is {min(head)}.")
    header = list(head[header_row]) if header_row else [None] * max(map(len, head.values()))
    names = column_names(header, f"Row {header_row}")
    titles = [as_text(cell).strip() for cell in header]

    def records() -> Iterator[tuple[int, Row]]:
        for number, cells in chain((row for row in head.items() if row[0] > header_row), filled):
            beyond = enumerate(cells[len(names) :], len(names) + 1)
            extra = {f"column {position}": cell for position, cell in beyond if not is_blank(cell)}
            if extra and not is_sheet:
                raise InputError(
                    f"Row {number} has {len(cells)} cells, but the header (row {header_row}) has {len(names)}. "
                    "Put double quotes around a cell that holds the separator, or name the extra column."
                )
            is_header = [cell.strip() if isinstance(cell, str) else cell for cell in cells] == titles
            if not is_header:  # Joined files repeat theirs.
                named = zip(names, titles, [*cells, *[None] * len(names)], strict=False)
                yield number, {name: cell for name, title, cell in named if title or not is_blank(cell)} | extra

    table = replace(from_records(records(), "spreadsheet rows", options.nrows), header_row=header_row)
    skips_data = any(_count_filled(cells) > 1 for number, cells in head.items() if number < header_row)
    if options.header_row is None and skips_data:
        note = f"Row {header_row} was taken as the header, so the rows above it are left out."
        table = table.with_note(f"{note} If not, set the header row.")
    return decode_json_cells(table)


def find_header(grid: Sequence[Cells]) -> int | None:
    """Returns the index of the first row with two known column names, or else of the first as full as the rest."""
    head = grid[:HEADER_SEARCH]
    widths = [_count_filled(cells) for cells in head]
    counts = Counter(width for width in widths if width)
    if not counts:
        return None
    usual = max(counts, key=lambda width: (counts[width], width))
    full = next(index for index, width in enumerate(widths) if width >= usual)
    known = [sum(isinstance(cell, str) and is_known_header(cell) for cell in cells) for cells in head]
    named = next((index for index, count in enumerate(known) if count >= 2), None)
    if named is not None and not _is_data(widths, full, named, usual):
        return named
    return full - 1 if full and _lacks_one_name(head[full - 1], widths[full]) else full


def _is_data(widths: list[int], full: int, named: int, usual: int) -> bool:
    """Returns whether the known names lie under an unbroken run of full rows, and so only look like a header."""
    return named > full and widths[full] >= widths[named] and min(widths[full:named]) >= usual


def _lacks_one_name(cells: Cells, width: int) -> bool:
    """Returns whether it is a header over an unnamed index. A title and a date are fewer, and start in column 1."""
    return _count_filled(cells) == width - 1 and _count_filled(cells) >= (2 if cells and is_blank(cells[0]) else 3)


def _header_row_number(head: dict[int, Cells]) -> int:
    grid: list[Cells] = []
    numbers: list[int] = []
    for number, cells in head.items():
        if numbers and number > numbers[-1] + 1:  # One blank row stands for a gap of any size.
            grid, numbers = [*grid, ()], [*numbers, number - 1]
        grid, numbers = [*grid, cells], [*numbers, number]
    return numbers[find_header(grid) or 0]


def _count_filled(cells: Cells) -> int:
    return sum(not is_blank(cell) for cell in cells)
