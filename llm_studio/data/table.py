"""A table of cells exactly as they were given, indexed by the row numbers that the user sees."""

import ast
import base64
import datetime
import decimal
import io
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import numpy as np
import pandas as pd
from PIL import Image

from llm_studio.data.field_paths import get_path, list_paths
from llm_studio.errors import InputError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000
MAX_CELL = 30_000_000  # Characters. An embedded photograph fits.
MAX_NESTING = 50

_SURROGATE = re.compile("[\ud800-\udfff]")

Row = dict[str, Any]


class CellError(ValueError):
    """A cell cannot be read. The message continues from the cell's name, as in "... is not valid JSON"."""


@dataclass(frozen=True)
class Table:
    """A pandas frame with what is known of its source. A path into nested cells can stand for any column name."""

    frame: pd.DataFrame
    numbering: str = "spreadsheet rows"
    name: str = ""  # The source's name, as the user knows it.
    notes: tuple[str, ...] = ()  # What was assumed while reading.
    attachments: dict[str, bytes] = field(default_factory=dict)  # Image files, by the name in their cells.
    folder: Path | None = None  # Where other image files may be looked up; None for an upload.
    sheets: tuple[str, ...] = ()  # The source's tables, and the one that this is.
    sheet: str | None = None
    encoding: str | None = None  # Of a text file.
    header_row: int | None = None  # Of a CSV file or a sheet; 0 when it has none.
    formatted: dict[str, list[int]] = field(default_factory=dict)  # By column, the rows with a number format.
    restated: tuple[str, ...] = ()  # Plain columns that were added to an export, and those that they repeat.
    is_sample: bool = False  # The source has more rows.

    @property
    def title(self) -> str:
        return f"{self.name} ({self.sheet})" if self.sheet and len(self.sheets) > 1 else self.name

    @cached_property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    @cached_property
    def fields(self) -> list[str]:
        """Returns the paths into nested cells that a sample of the rows has."""
        return [path for name in self.columns for path in list_paths(name, map(parse_nested, self.sample(name, 50)))]

    def cells(self, name: str) -> list[Any]:
        return list(self._iter_cells(name))

    def rows(self, names: Iterable[str] | None = None) -> Iterator[tuple[int, Row]]:
        names = self.columns if names is None else list(dict.fromkeys(names))
        for number, *cells in zip(self.frame.index.tolist(), *map(self._iter_cells, names), strict=True):
            yield number, dict(zip(names, cells, strict=True))

    def sample(self, name: str, size: int = 200) -> list[Any]:
        """Returns filled cells from all through a column."""
        spread = [cell for cell in self._iter_cells(name, max(1, len(self.frame) // size)) if not is_blank(cell)]
        return spread or list(islice((cell for cell in self._iter_cells(name) if not is_blank(cell)), size))

    def has(self, name: str) -> bool:
        return name in self.columns or (self._root_column(name) is not None and bool(self.sample(name)))

    def head(self, size: int) -> "Table":
        return replace(self, frame=self.frame.iloc[:size], is_sample=True) if len(self.frame) > size else self

    def with_note(self, note: str) -> "Table":
        return replace(self, notes=(*self.notes, note))

    def map_texts(self, names: Iterable[str], change: Callable[[str], Any]) -> "Table":
        """Returns the table with every text in these columns changed, also inside lists and objects."""
        frame = self.frame.copy()
        for name in names:
            frame[name] = pd.Series([map_texts(cell, change) for cell in self.cells(name)], frame.index, dtype=object)
        return replace(self, frame=frame)

    def root_columns(self, paths: Iterable[str]) -> list[str]:
        """Returns the columns that hold these columns or nested fields."""
        return list(dict.fromkeys(path if path in self.columns else self._root_column(path) or path for path in paths))

    def with_columns(self, added: dict[str, list[Any]], note: str, repeated: Iterable[str] = ()) -> "Table":
        """Returns the table with added columns. Where a name is taken, the user's column keeps it."""
        taken = {name.casefold() for name in self.columns}
        free = {name if name.casefold() not in taken else f"{name} (read)": cells for name, cells in added.items()}
        series = {name: pd.Series(cells, self.frame.index, dtype=object) for name, cells in free.items()}
        frame = pd.concat([pd.DataFrame(series), self.frame], axis=1)
        return replace(self, frame=frame, notes=(*self.notes, note), restated=(*free, *repeated))

    def _iter_cells(self, name: str, step: int = 1) -> Iterable[Any]:
        if name in self.columns:
            return self.frame[name].iloc[::step].tolist()
        column = self._root_column(name) or name
        return (get_path(parse_nested(cell), name[len(column) + 1 :]) for cell in self.frame[column].iloc[::step])

    def _root_column(self, path: str) -> str | None:
        return max((name for name in self.columns if path.startswith(f"{name}.")), key=len, default=None)


def parse_nested(cell: Any) -> Any:
    """Returns the list or object that a cell holds as JSON or as Python or NumPy prints it, or else the cell."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return to_json_value(json.loads(cell, strict=False))
    for text in (cell, re.sub(r"\}\s+\{'", "}, {'", cell)):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), catch_warnings(action="ignore"):
            return to_json_value(ast.literal_eval(text.strip()))
    return cell


def iter_texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_texts(item)


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_texts(item, change) for item in value)
    return change(value) if isinstance(value, str) else value


def is_blank(cell: Any) -> bool:
    return cell is None or (not cell.strip() if isinstance(cell, str) else cell in ([], {}))


def as_text(cell: Any) -> str:
    """Returns a cell's text. A number or a list is written as JSON."""
    return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def list_objects(cell: Any) -> list[Row]:
    """Returns the objects in a cell that holds a list."""
    value = parse_nested(cell)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"The table has more than {MAX_ROWS:,} rows, which is the limit. Split it.")


def from_records(
    records: Iterable[tuple[int, Any]], numbering: str = "positions in the list", nrows: int | None = None
) -> Table:
    """Builds a table from numbered records. With `nrows`, no more rows than that are read."""
    is_sample = False
    numbers: list[int] = []
    rows: list[Row] = []
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f"Row {number} is {as_text(record)[:40]!r}, not an object with named fields. "
                'Write each row like {"prompt": ..., "chosen": ..., "rejected": ...}.'
            )
        if len(rows) == nrows:
            is_sample = True
            break
        check_row_count(len(rows) + 1)
        row = {}
        for name, cell in record.items():
            try:
                row[sys.intern(" ".join(str(name).split()))] = to_json_value(cell)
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
    return Table(pd.DataFrame(cells, index=numbers, columns=columns, dtype=object), numbering, is_sample=is_sample)


def from_frame(frame: pd.DataFrame) -> Table:
    check_row_count(len(frame))
    names = column_names(list(frame.columns), "The DataFrame")
    records = (dict(zip(names, cells, strict=True)) for cells in frame.itertuples(index=False, name=None))
    return from_records(enumerate(records, 1), "positions in the DataFrame, from 1")


def column_names(header: list[Any], where: str) -> list[str]:
    names = [" ".join(as_text(to_json_value(cell)).split()) or f"column {n}" for n, cell in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(name.casefold() for name in names).items() if count > 1]:
        raise InputError(f"{where} names the column '{repeated[0][:60]}' twice. Give each column a name of its own.")
    return names


def to_json_value(cell: Any, depth: int = 0) -> Any:
    """Returns a cell as JSON values. Image bytes become data: URIs."""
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
            return {str(key): to_json_value(value, depth + 1) for key, value in cell.items()}
        case list() | tuple() | np.ndarray():
            return [to_json_value(value, depth + 1) for value in cell]
        case np.generic():
            return to_json_value(cell.item())
        case Image.Image():
            cell.convert("RGB").save(buffer := io.BytesIO(), "PNG")
            return to_json_value(buffer.getvalue())
        case bytes():
            try:
                return cell.decode()
            except UnicodeDecodeError:
                return "data:application/octet-stream;base64," + base64.b64encode(cell).decode()
        case decimal.Decimal() | datetime.date() | datetime.time() if cell is not pd.NaT:
            return str(cell)
    return None if cell is pd.NA or cell is pd.NaT else str(cell)
