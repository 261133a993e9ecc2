"""Looking into a stored dataset a line at a time, so that browsing does not hold all of it."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from llm_studio.data import stored
from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.data.examples import NO_ANSWER, Example, text_of
from llm_studio.data.findings import KINDS, Finding
from llm_studio.data.parts import part_of_row
from llm_studio.data.reasoning import whole_text
from llm_studio.data.stored_tables import read_rows
from llm_studio.data.table import Row


@dataclass(frozen=True)
class Stored:
    example: Example
    file: str  # training or validation.


@dataclass(frozen=True)
class TableRow:
    """A row as it was imported, and why it gave no example."""

    number: int
    cells: Row
    reason: str


@dataclass(frozen=True)
class _Line:
    file: str
    path: Path
    number: int
    text: bytes

    def read(self) -> Stored:
        return Stored(stored.parsed(self.path, self.number, self.text), self.file)

    def rows(self) -> set[int]:
        """The origin is a line's last field, so the rest need not be parsed."""
        origin = self.text.rpartition(b'"studio_origin": ')[2]
        with suppress(ValueError, LookupError, TypeError):
            return set(json.JSONDecoder().raw_decode(origin.decode())[0]["rows"])
        return set(self.read().example.rows)


def every(folder: DatasetFolder) -> Iterator[Stored]:
    return (line.read() for line in _lines(folder))


def with_keys(folder: DatasetFolder, keys: Collection[str]) -> dict[str, Stored]:
    return {each.example.key: each for each in every(folder) if each.example.key in keys}


def search(folder: DatasetFolder, query: str, offset: int, limit: int) -> tuple[int, list[Stored]]:
    """How many examples match, and one page of them. Those of a row with that number come first."""
    wanted, rows = query.strip().casefold(), rows_named(folder, query)
    # A word is spelled in the line as it is in the text, so most lines need no parsing.
    word = max(re.findall(r"\w+", wanted), key=len, default="")
    first = [line.read() for line in _lines(folder) if line.rows() & rows] if rows else []
    total, page = len(first), first[offset : offset + limit]
    for line in _lines(folder):
        if wanted and not (word in line.text.decode(errors="replace").casefold() and _says(line.read(), wanted)):
            continue
        if not (rows and line.rows() & rows):
            page += [line.read()] if offset <= total < offset + limit else []
            total += 1
    return total, page


def rows_named(folder: DatasetFolder, query: str) -> set[int]:
    """A number is that of a row in the dataset, or in any of its files."""
    if not (match := re.fullmatch(r"\s*(?:row|#)?\s*([0-9][0-9,]{0,11})\s*", query, re.IGNORECASE)):
        return set()
    number = int(match[1].replace(",", ""))
    return {number} | {part.offset + number for part in folder.parts() if part.offset + number <= part.last_row}


def table_rows(
    folder: DatasetFolder, numbers: Collection[int], file: str, kind: str | None = None
) -> Iterator[TableRow]:
    """The reasons are those of one kind, or of any."""
    parts, wanted = folder.parts(), set(numbers)
    reasons: dict[int, dict[str, None]] = defaultdict(dict)
    for remark in folder.remarks():
        for row in wanted.intersection(remark.rows) if remark.file == file and kind in (None, remark.kind) else ():
            reasons[row][remark.detail or f"{KINDS[remark.kind].title}. {KINDS[remark.kind].why}"] = None
    for part in parts:
        if part.tables and (own := {row - part.offset for row in wanted if part_of_row(parts, row) is part}):
            for number, cells in read_rows(folder.tables_file(part), own, of_validation=file == "validation"):
                yield TableRow(number + part.offset, cells, " ".join(reasons[number + part.offset]))


def of_finding(folder: DatasetFolder, finding: Finding, rows: Sequence[int]) -> Iterator[Stored | TableRow]:
    """The examples that it is about in these of its rows; and for a row with none, its cells."""
    wanted, left = set(rows), set(rows)
    # The fix of an imbalance acts on only some of them.
    keys = None if finding.kind in ("length_bias", "label_balance") else set(finding.keys)
    for line in _lines(folder):
        if line.file == finding.file and (own := line.rows()) & wanted:
            found = line.read()
            if found.example.key in keys if keys is not None else own <= wanted.union(finding.rows):
                left -= own
                yield found
    yield from table_rows(folder, left, finding.file, finding.kind)


def lengths(folder: DatasetFolder) -> dict[str, list[int]]:
    """In characters."""
    path = folder.train_file()
    return _lengths(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _lengths(path: Path, _written: int) -> dict[str, list[int]]:
    found: dict[str, list[int]] = defaultdict(list)
    for number, line in stored.lines_of(path):
        example = stored.parsed(path, number, line)
        found["Prompts"].append(sum(len(text_of(message)) for message in example.prompt))
        for name, answer in (("Answers", example.answer), ("Rejected answers", example.rejected)):
            if answer and answer != NO_ANSWER:
                found[name].append(len(text_of(answer)))
    return found


def _lines(folder: DatasetFolder) -> Iterator[_Line]:
    for file, path in (("training", folder.train_file()), ("validation", folder.validation_file())):
        if path:
            yield from (_Line(file, path, number, text) for number, text in stored.lines_of(path))


def _says(found: Stored, wanted: str) -> bool:
    sides = found.example.sides
    texts = (*(text_of(message) for context, _ in sides for message in context), *(whole_text(a) for _, a in sides))
    return any(wanted in text.casefold() for text in texts)
