"""Tables in text files: CSV and TSV, JSON and JSON Lines, in any usual encoding."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import charset_normalizer

from llm_studio.data.roles import is_known_header
from llm_studio.data.table import Table, find_header, from_grid, from_records
from llm_studio.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "big5", "cp949"]
_GAP = re.compile(r"[\s,]*")


def read_text(data: bytes, suffix: str) -> Table:
    text, encoding = _decode(data)
    # Line ends inside cells follow the file's, so a Windows file gives the same examples as any other.
    text = text.lstrip("\ufeff").rstrip("\x1a\x00").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x00" in text:
        line = text.count("\n", 0, text.index("\x00")) + 1
        raise InputError(f"Line {line} holds a NUL character, which is not text. Remove it, or use a table's format.")
    is_json = suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text)
    table = _read_json(text) if is_json else _read_delimited(text)
    if encoding:
        note = f"The file is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8."
        return replace(table, notes=(note,))
    return table


def _decode(data: bytes) -> tuple[str, str | None]:
    """The text, and its encoding if that had to be guessed."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:200].count(0) > len(data[:200]) / 4:
        encoding = "utf-16-le" if data[1:200:2].count(0) > data[:200:2].count(0) else "utf-16-be"
    try:
        return data.decode(encoding), None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    damaged = InputError(f"Line {line} is in another encoding than the rest, or damaged. Save the file as UTF-8.")
    letters = re.findall(r"[^\x00-\x7f]", data.decode("utf-8", "replace"))
    if encoding != "utf-8" or letters.count("\ufffd") <= len(letters) / 2:
        raise damaged
    # Detectors misjudge text with few accents, so Western text is recognised by its own letters first.
    western, mac = data.decode("cp1252", "replace"), data.decode("mac_roman")
    for name, text in (("cp1252", western), ("mac_roman", mac)):
        if not re.search(r"[\ufffdŽžŸƒ†‡ˆ‰‹›˜¤¦¨¬¯¸]|[a-z][³¹¾¼ŠŒÀ-Þ]|[À-ÿ]{4}|[^\x00-\x7f]{6}|[a-z][š‚„][a-z]", text):
            return text, name
    if best := charset_normalizer.from_bytes(data, cp_isolation=_LEGACY).best():
        return str(best), best.encoding
    raise damaged


def _read_delimited(text: str) -> Table:
    csv.field_size_limit(2**31 - 1)
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's hint, which it does not show as a row.
        text, separator = text[declared.end() :], declared[1]
    else:
        separator = max(",\t;|", key=lambda candidate: _fit(text[:200_000], candidate))
    head = list(csv.reader(io.StringIO(text[:200_000]), delimiter=separator))
    header = head[find_header(head) or 0] if head else []
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:]) and not header[0].startswith(" ")
    grid: list[list[str]] = []
    try:
        grid.extend(csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=spaced))
    except csv.Error as error:
        if separator != "\t":
            raise InputError(
                f"Row {len(grid) + 1} has a double quote that is not closed or not doubled ({error}). "
                'Inside a quoted cell, write each " as "".'
            ) from None
        grid = [line.split("\t") for line in text.split("\n")]  # Plain TSV has no quoting.
    return from_grid(grid)


def _fit(text: str, separator: str) -> tuple[int, float, int]:
    """How well a separator explains the text: known names in the header, then rows as wide as it."""
    grid = list(csv.reader(io.StringIO(text), delimiter=separator))[:100]
    top = find_header(grid)
    if top is None or len(grid[top]) < 2:
        return 0, 0, 0
    widths = Counter(len(cells) for cells in grid[top:] if cells)
    return sum(map(is_known_header, grid[top])), widths[len(grid[top])] / widths.total(), len(grid[top])


def _read_json(text: str) -> Table:
    try:
        values = list(_json_values(text, 0, ""))
        if len(values) == 1 and isinstance(values[0][1], list):
            values = list(_json_values(text, text.index("[") + 1, "]"))
        elif len(values) == 1 and isinstance(values[0][1], dict) and (rows := _unwrapped(values[0][1])):
            return from_records(enumerate(rows, 1))
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {error.lineno}, character {error.colno}, is not valid JSON: {error.msg}. Correct or remove it."
        ) from None
    except RecursionError:
        raise InputError("The JSON is nested too deeply to be a table.") from None
    if len({line for line, _ in values}) < len(values):
        return from_records(enumerate((value for _, value in values), 1))
    return from_records(values, "the lines on which the records start")


def _json_values(text: str, position: int, closer: str) -> Iterator[tuple[int, Any]]:
    """Consecutive JSON values, each with the line on which it starts."""
    decoder, line, counted = json.JSONDecoder(strict=False), 1, 0
    while (gap := _GAP.match(text, position)) and text[gap.end() : gap.end() + 1] != closer:
        line, counted = line + text.count("\n", counted, gap.end()), gap.end()
        value, position = decoder.raw_decode(text, gap.end())
        yield line, value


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
