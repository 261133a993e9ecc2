"""Reads tables from text files: CSV, TSV, JSON and JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from llm_studio.data.readers.chat_exports import CHAT_EXPORT_NOTE, is_chat_export, read_chat
from llm_studio.data.readers.encodings import detect_encoding, encoding_note, is_legacy
from llm_studio.data.readers.grids import HEADER_SEARCH, find_header, from_grid
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.readers.text_chunks import TextFile
from llm_studio.data.roles import is_known_header
from llm_studio.data.table import MAX_ROWS, Row, Table, check_row_count, from_records
from llm_studio.errors import InputError

_GAP = re.compile(r"[\s,]*")
_NO_SEPARATOR = "\x1f"  # No text holds it.


def read_text(data: bytes, suffix: str, options: FileOptions) -> Table:
    text = TextFile(data, options.encoding or detect_encoding(data))
    head = next(text.chunks(), "")[:200_000]
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', head):
        options.refuse("JSON", "header_row")
        table = _read_json(text, head, options.nrows)
    else:
        table = _read_delimited(text, head, options)
    if is_legacy(text.encoding) and not options.encoding:
        table = table.with_note(encoding_note(text.encoding, text.lines()))
    return replace(table, encoding=text.encoding)


def _read_delimited(text: TextFile, head: str, options: FileOptions) -> Table:
    csv.field_size_limit(2**31 - 1)  # The table has a limit of its own, whose error names the cell.
    declared = re.match(r'"?sep=(.)"?\n', head)  # Excel's hint, which it does not show as a row.
    head = head[declared.end() :] if declared else head
    separator = declared[1] if declared else _detect_separator(head, options.header_row)
    top = list(islice(csv.reader(io.StringIO(head), delimiter=separator), 100))
    header = top[find_header(top) or 0] if top else []
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:]) and not header[0].startswith(" ")

    def lines() -> Iterator[str]:
        return islice(text.lines(), 1 if declared else 0, None)

    is_plain = separator == "\t" and b'"' in text.data and _is_plain_tsv(lines, len(header))

    def grid() -> Iterator[list[str]]:
        if is_plain:
            return (line.removesuffix("\n").split("\t") for line in lines())
        return _iter_csv_rows(lines(), separator, spaced)

    if not options.nrows and text.data.count(b"\n") > MAX_ROWS:  # Counting is far quicker than reading.
        filled = islice(filter(any, grid()), 0 if options.header_row == 0 else 1, MAX_ROWS + HEADER_SEARCH)
        check_row_count(sum(1 for _ in filled) - (find_header([cells for cells in top if any(cells)]) or 0))
    return from_grid(enumerate(grid(), 1), options)


def _iter_csv_rows(lines: Iterable[str], separator: str, spaced: bool) -> Iterator[list[str]]:
    count = 0
    try:
        for cells in csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=spaced):
            count += 1
            yield cells
    except csv.Error as error:
        raise InputError(
            f"Row {count + 1} has a double quote that is not closed or not doubled ({error}). "
            'Inside a quoted cell, write each " as "".'
        ) from None


def _is_plain_tsv(lines: Callable[[], Iterator[str]], width: int) -> bool:
    """Returns whether it has no quoting: if every line is a whole row, a quote that spans lines is plain text."""
    reader = csv.reader(lines(), delimiter="\t", strict=True)
    try:
        has_long_cells = sum(1 for _ in reader) < reader.line_num
    except csv.Error:
        return True
    return has_long_cells and all(line.count("\t") + 1 == width for line in lines() if line.strip())


def _detect_separator(head: str, header_row: int | None) -> str:
    """Detects the separator. With no header or one known name, commas are text, unless they make a whole table."""
    best = max(",\t;|", key=lambda candidate: _score_separator(head, candidate))
    known_names, even_rows, _ = _score_separator(head, best)
    first_line = head.lstrip().partition("\n")[0]
    is_one_name = header_row == 0 or (is_known_header(first_line) and best not in first_line)
    return _NO_SEPARATOR if is_one_name and known_names < 2 and even_rows < 1 else best


def _score_separator(text: str, separator: str) -> tuple[int, float, int]:
    """Scores a separator: first by the known names in the header, then by the share of rows as wide as the header."""
    grid = list(islice(csv.reader(io.StringIO(text), delimiter=separator), 100))
    top = find_header(grid)
    if top is None or len(grid[top]) < 2:
        return 0, 0, 0
    widths = Counter(len(cells) for cells in grid[top:] if cells)
    return sum(map(is_known_header, grid[top])), widths[len(grid[top])] / widths.total(), len(grid[top])


def _read_json(text: TextFile, head: str, nrows: int | None) -> Table:
    is_list = head.lstrip().startswith("[")
    check_row_count(text.data.count(b"\n{") + int(head.startswith("{")))  # Counting is far quicker than reading.
    values = list(islice(_iter_json_values(text, is_list), (nrows or MAX_ROWS) + 1))
    check_row_count(len(values))
    if values and is_chat_export(values[0][1]):
        chats = (read_chat(value) for _, value in values)
        return from_records(enumerate(chats, 1), "the chats' positions, from 1", nrows).with_note(CHAT_EXPORT_NOTE)
    if len(values) == 1 and not is_list and isinstance(values[0][1], dict) and (rows := _unwrap_rows(values[0][1])):
        return from_records(enumerate(rows, 1), nrows=nrows)
    if len({line for line, _ in values}) < len(values):
        return from_records(enumerate((value for _, value in values), 1), nrows=nrows)
    return from_records(values, "the lines on which the records start", nrows)


def _iter_json_values(text: TextFile, is_list: bool) -> Iterator[tuple[int, Any]]:
    """Yields the items of a list, or else consecutive values, each with the line on which it starts.

    The json module parses each one. Streaming parsers such as ijson give no line number, which every finding needs.
    """
    decoder, chunks = json.JSONDecoder(strict=False), text.chunks()
    buffer, position, line = "", 0, 1
    expected = "[" if is_list else ""  # The bracket that must come next at this level.

    def read_more() -> bool:
        """Reads at least as much again as is unparsed, so that a large value is not parsed many times."""
        nonlocal buffer, position
        more = "".join(islice(chunks, 1 + (len(buffer) - position) // 2**20))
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
                error_line = line + buffer.count("\n", position, getattr(error, "pos", position))
                if isinstance(error, json.JSONDecodeError) and read_more():
                    continue
                problem = getattr(error, "msg", "it is nested too deeply, or has an endless number")
                raise InputError(f"Line {error_line} is not valid JSON: {problem}. Correct or remove it.") from None
            yield line, value
        line, position = line + buffer.count("\n", position, end), end
    if expected == "]":
        raise InputError(f"The JSON list ends at line {line} with no closing bracket. The file may be cut short.")


def _unwrap_rows(document: Row) -> list[Any] | None:
    """Returns the rows of {"data": [...]} or of pandas' layouts, or None when the object is itself a row."""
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
