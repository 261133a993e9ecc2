"""Tables in text files: CSV and TSV, JSON and JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from llm_studio.data.readers.decoding import Text
from llm_studio.data.roles import is_known_header
from llm_studio.data.table import Table, find_header, from_grid, from_records
from llm_studio.errors import InputError

_GAP = re.compile(r"[\s,]*")
_NO_SEPARATOR = "\x1f"  # No text holds it.


def read_text(data: bytes, suffix: str) -> Table:
    text = Text.of(data)
    head = next(text.pieces(), "")[:200_000]
    is_json = suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', head)
    table = _read_json(text, head) if is_json else _read_delimited(text, head)
    note = f"The file is not UTF-8, and was read as {text.encoding}. If letters look wrong, save it as UTF-8."
    return replace(table, notes=(*table.notes, note)) if text.guessed else table


def _read_delimited(text: Text, head: str) -> Table:
    csv.field_size_limit(2**31 - 1)  # The table has a limit of its own, whose error names the cell.
    declared = re.match(r'"?sep=(.)"?\n', head)  # Excel's hint, which it does not show as a row.
    separator = declared[1] if declared else _separator(head)
    top = list(csv.reader(io.StringIO(head[declared.end() if declared else 0 :]), delimiter=separator))
    header = top[find_header(top) or 0] if top else []
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:]) and not header[0].startswith(" ")
    grid: list[list[str]] = []
    reader = csv.reader(
        islice(text.lines(), bool(declared), None), delimiter=separator, strict=True, skipinitialspace=spaced
    )
    try:
        grid.extend(reader)
    except csv.Error as error:
        if separator != "\t":
            raise InputError(
                f"Row {len(grid) + 1} has a double quote that is not closed or not doubled ({error}). "
                'Inside a quoted cell, write each " as "".'
            ) from None
        grid = []
    # Plain TSV has no quoting: when every line is a whole row, a quote that spans lines is only a letter.
    is_plain = separator == "\t" and len(grid) < reader.line_num
    if is_plain and (not grid or all(line.count("\t") + 1 == len(header) for line in text.lines() if line.strip())):
        grid = [line.removesuffix("\n").split("\t") for line in islice(text.lines(), bool(declared), None)]
    return from_grid(grid)


def _separator(head: str) -> str:
    """Under a header of one known name, commas are part of the text, unless they make a table of their own."""
    best = max(",\t;|", key=lambda candidate: _fit(head, candidate))
    known_names, even_rows, _ = _fit(head, best)
    first_line = head.lstrip().partition("\n")[0]
    is_one_name = is_known_header(first_line) and best not in first_line
    return _NO_SEPARATOR if is_one_name and known_names < 2 and even_rows < 1 else best


def _fit(text: str, separator: str) -> tuple[int, float, int]:
    """How well a separator explains the text: known names in the header, then rows as wide as it."""
    grid = list(csv.reader(io.StringIO(text), delimiter=separator))[:100]
    top = find_header(grid)
    if top is None or len(grid[top]) < 2:
        return 0, 0, 0
    widths = Counter(len(cells) for cells in grid[top:] if cells)
    return sum(map(is_known_header, grid[top])), widths[len(grid[top])] / widths.total(), len(grid[top])


def _read_json(text: Text, head: str) -> Table:
    is_list = head.lstrip().startswith("[")
    values = list(_json_values(text, is_list))
    if len(values) == 1 and not is_list and isinstance(values[0][1], dict) and (rows := _unwrapped(values[0][1])):
        return from_records(enumerate(rows, 1))
    if len({line for line, _ in values}) < len(values):
        return from_records(enumerate((value for _, value in values), 1))
    return from_records(values, "the lines on which the records start")


def _json_values(text: Text, is_list: bool) -> Iterator[tuple[int, Any]]:
    """The items of a list, or else consecutive values, each with the line on which it starts."""
    decoder, pieces = json.JSONDecoder(strict=False), text.pieces()
    buffer, position, line = "", 0, 1
    expected = "[" if is_list else ""  # The bracket that must come next at this level.

    def read_more() -> bool:
        """At least doubles what is unread, so that a large value is not parsed again many times."""
        nonlocal buffer, position
        more = "".join(islice(pieces, 1 + (len(buffer) - position) // 2**20))
        buffer, position = buffer[position:] + more, 0
        return bool(more)

    while position < len(buffer) or read_more():
        if (gap := _GAP.match(buffer, position)) and gap[0]:
            end = gap.end()
        elif buffer[position] == expected:
            end, expected = position + 1, "]" if expected == "[" else "["
        else:
            try:
                value, end = decoder.raw_decode(buffer, position)
            except (ValueError, RecursionError) as error:
                place = line + buffer.count("\n", position, getattr(error, "pos", position))
                if isinstance(error, json.JSONDecodeError) and read_more():
                    continue
                problem = getattr(error, "msg", "it is nested too deeply, or has an endless number")
                raise InputError(f"Line {place} is not valid JSON: {problem}. Correct or remove it.") from None
            yield line, value
        line, position = line + buffer.count("\n", position, end), end
    if expected == "]":
        raise InputError(f"The JSON list ends at line {line} with no closing bracket. The file may be cut short.")


def _unwrapped(document: dict[str, Any]) -> list[Any] | None:
    """The rows of {"data": [...]}, or of the layouts that pandas writes; None when the object is itself a row."""
    if isinstance(document.get("columns"), list) and isinstance(rows := document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) if isinstance(row, list) else row for row in rows]
    parts = list(document.values())
    if parts and all(isinstance(part, dict) and part for part in parts):
        if all(key.isdigit() for key in parts[0]):
            return [{name: column.get(key) for name, column in document.items()} for key in parts[0]]
        return None if any(map(is_known_header, document)) else parts
    if len(parts) > 1 and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        is_column = any(part and isinstance(part[0], str | list) for part in parts)
        if is_column:
            return [dict(zip(document, cells, strict=True)) for cells in zip(*parts, strict=True)]
    if any(map(is_known_header, document)):
        return None
    lists = [name for name, part in document.items() if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(lists) > 1:
        raise InputError(f"The JSON holds several lists ({', '.join(lists[:5])}). Save each as a file of its own.")
    return document[lists[0]] if lists else None
