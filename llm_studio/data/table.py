"""A table of cells exactly as they were given, indexed by the row numbers that the user sees."""

import base64
import datetime
import decimal
import io
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from llm_studio.data.progress import tracked
from llm_studio.data.roles import is_known_header
from llm_studio.errors import InputError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_CELL = 30_000_000  # Characters. An embedded photograph fits.
MAX_NESTING = 50
_HEADER_SEARCH = 30

_SURROGATE = re.compile("[\ud800-\udfff]")

Row = dict[str, Any]


class CellError(ValueError):
    """A cell cannot be read. The message goes on from the cell's name: "... is not valid JSON"."""


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    numbering: str = "spreadsheet rows"
    notes: tuple[str, ...] = ()  # What was assumed while reading.
    attachments: dict[str, bytes] = field(default_factory=dict)  # Image files, by the name in their cells.
    folder: Path | None = None  # Where other image files may be looked up; None for an upload.
    sheets: tuple[str, ...] = ()  # The source's tables, and the one that this is.
    sheet: str | None = None

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def rows(self) -> Iterator[tuple[int, Row]]:
        columns = self.columns
        for number, *cells in self.frame.itertuples(name=None):
            yield int(number), dict(zip(columns, cells, strict=True))

    def sample(self, column: str, size: int = 200) -> list[Any]:
        """Filled cells from all through a column."""
        cells = self.frame[column]
        spread = [cell for cell in cells.iloc[:: max(1, len(cells) // size)] if not is_blank(cell)]
        return spread or list(islice((cell for cell in cells if not is_blank(cell)), size))

    def snapshot(self) -> Iterator[bytes]:
        """The table as one JSON object, a row at a time."""
        attachments = {name: base64.b64encode(data).decode() for name, data in self.attachments.items()}
        facts = {"numbering": self.numbering, "notes": self.notes, "attachments": attachments}
        yield json.dumps(facts).removesuffix("}").encode() + b', "rows": ['
        for place, row in enumerate(tracked(self.rows(), "Saving the table", len(self.frame))):
            yield b"," * bool(place) + json.dumps(row).encode()
        yield b"]}"

    @classmethod
    def restored(cls, snapshot: dict[str, Any]) -> "Table":
        attachments = {name: base64.b64decode(data) for name, data in snapshot["attachments"].items()}
        return cls(from_records(snapshot["rows"]).frame, snapshot["numbering"], tuple(snapshot["notes"]), attachments)


def is_blank(cell: Any) -> bool:
    return cell is None or (not cell.strip() if isinstance(cell, str) else cell in ([], {}))


def as_text(cell: Any) -> str:
    """A cell's text; a number or a list is spelled as its file would show it."""
    return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def from_records(records: Iterable[tuple[int, Any]], numbering: str = "positions in the list") -> Table:
    numbers: list[int] = []
    rows: list[Row] = []
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f"Row {number} is {as_text(record)[:40]!r}, not an object with named fields. "
                'Write each row like {"prompt": ..., "chosen": ..., "rejected": ...}.'
            )
        if len(rows) == MAX_ROWS:
            raise InputError(f"The table has more than {MAX_ROWS:,} rows, which is the limit. Split it.")
        row = {}
        for name, cell in record.items():
            try:
                row[sys.intern(" ".join(str(name).split()))] = plain(cell)
            except CellError as error:
                raise InputError(f"Row {number}, column '{str(name)[:60]}', {error}. Shorten or remove it.") from None
        if not all(map(is_blank, row.values())):
            numbers.append(number)
            rows.append(row)
    if not rows:
        raise InputError("The table has no rows. It needs column names and at least one example.")
    spellings: dict[str, str] = {}  # Records may differ in the letter case of a field's name.
    for row in rows:
        if len({name.casefold() for name in row}) == len(row):
            for name in list(row):
                row[spellings.setdefault(name.casefold(), name)] = row.pop(name)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if len(columns) > MAX_COLUMNS:
        raise InputError(f"The table has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}. Remove some.")
    cells = [[row.get(column) for column in columns] for row in rows]
    return Table(pd.DataFrame(cells, index=numbers, columns=columns, dtype=object), numbering)


def from_frame(frame: pd.DataFrame) -> Table:
    names = _names(list(frame.columns), "The DataFrame")
    records = (dict(zip(names, cells, strict=True)) for cells in frame.itertuples(index=False, name=None))
    return from_records(enumerate(records, 1), "positions in the DataFrame, from 1")


def from_grid(grid: Sequence[Sequence[Any]]) -> Table:
    """A sheet's cells, where the header may lie under titles and blank rows."""
    top = find_header(grid)
    if top is None:
        raise InputError("The table is empty. It needs column names and at least one example.")
    header = list(grid[top])
    names = _names(header, f"Row {top + 1}")
    titles = [as_text(cell).strip() for cell in header]

    def records() -> Iterator[tuple[int, Row]]:
        for number, cells in enumerate(tracked(grid[top + 1 :], "Reading the rows", len(grid)), top + 2):
            if not all(map(is_blank, cells[len(names) :])):
                raise InputError(
                    f"Row {number} has {len(cells)} cells, but the header has {len(names)}. "
                    "Put double quotes around a cell that holds the separator, or name the extra column."
                )
            if [
                cell.strip() if isinstance(cell, str) else cell for cell in cells
            ] != titles:  # Joined files repeat their header.
                named = zip(names, titles, [*cells, *[None] * len(names)], strict=False)
                yield number, {name: cell for name, title, cell in named if title or not is_blank(cell)}

    table = from_records(records(), "spreadsheet rows")
    if any(sum(not is_blank(cell) for cell in cells) > 1 for cells in grid[:top]):
        return replace(table, notes=(f"Row {top + 1} was taken as the header, so the rows above it are left out.",))
    return table


def find_header(grid: Sequence[Sequence[Any]]) -> int | None:
    """The first row with two known column names, or else the first that is as full as the rows below it."""
    head = [[cell for cell in cells if not is_blank(cell)] for cells in grid[:_HEADER_SEARCH]]
    widths = Counter(len(cells) for cells in head if cells)
    if not widths:
        return None
    usual = max(widths, key=lambda width: (widths[width], width))
    known = [sum(isinstance(cell, str) and is_known_header(cell) for cell in cells) for cells in head]
    full = next(index for index, cells in enumerate(head) if len(cells) >= usual)
    named = next((index for index, count in enumerate(known) if count >= 2), full)
    # Under an unbroken run of full rows, known names are only data that looks like a header.
    is_data = named > full and all(len(cells) >= len(head[named]) for cells in head[full:named])
    return full if is_data else named


def _names(header: list[Any], where: str) -> list[str]:
    names = [" ".join(as_text(plain(cell)).split()) or f"column {n}" for n, cell in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(name.casefold() for name in names).items() if count > 1]:
        raise InputError(f"{where} names the column '{repeated[0][:60]}' twice. Give each column a name of its own.")
    return names


def plain(cell: Any, depth: int = 0) -> Any:
    """A cell as JSON values. Image bytes become data: URIs."""
    if depth > MAX_NESTING:
        raise CellError(f"is nested more than {MAX_NESTING} levels deep, which is the limit")
    if isinstance(cell, str | bytes) and len(cell) > MAX_CELL:
        raise CellError(f"is longer than {MAX_CELL:,} characters, which is the limit")
    match cell:
        case str():  # Half an emoji, as cut JSON has, can be neither saved nor tokenised.
            is_whole = cell.isascii() or not _SURROGATE.search(cell)
            return cell if is_whole else cell.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case None | bool() | int():
            return cell
        case float():
            return cell if math.isfinite(cell) else None
        case dict():
            return {str(key): plain(value, depth + 1) for key, value in cell.items()}
        case list() | tuple() | np.ndarray():
            return [plain(value, depth + 1) for value in cell]
        case np.generic():
            return plain(cell.item())
        case Image.Image():
            cell.convert("RGB").save(buffer := io.BytesIO(), "PNG")
            return plain(buffer.getvalue())
        case bytes():
            try:
                return cell.decode()
            except UnicodeDecodeError:
                return "data:application/octet-stream;base64," + base64.b64encode(cell).decode()
        case decimal.Decimal() | datetime.date() | datetime.time() if cell is not pd.NaT:
            return str(cell)
    return None if cell is pd.NA or cell is pd.NaT else str(cell)
