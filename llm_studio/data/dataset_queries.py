"""Queries on a stored dataset. They read it a line at a time, so that it is never all in memory."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from llm_studio.data import dataset_files
from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.data.examples import NO_ANSWER, Example, message_text
from llm_studio.data.findings import FINDING_KINDS, Finding
from llm_studio.data.parts import find_part_by_row
from llm_studio.data.reasoning import answer_text
from llm_studio.data.stored_tables import read_rows
from llm_studio.data.table import Row
from llm_studio.errors import InputError

Side = Literal["any", "prompt", "chosen", "rejected"]  # An answer that is labelled bad counts as rejected.


class StoredExample(NamedTuple):
    example: Example
    file: str  # training or validation.


class ImportedRow(NamedTuple):
    """A table row as it was imported, with the reason why it gave no example."""

    number: int
    cells: Row
    reason: str


class _StoredLine(NamedTuple):
    file: str
    path: Path
    number: int
    text: bytes

    def read(self) -> StoredExample:
        return StoredExample(dataset_files.parse_example(self.path, self.number, self.text), self.file)

    def rows(self) -> set[int]:
        """Returns the example's row numbers. They are in the line's last field, so the rest need not be parsed."""
        origin = self.text.rpartition(b'"studio_origin": ')[2]
        with suppress(ValueError, LookupError, TypeError):
            return set(json.JSONDecoder().raw_decode(origin.decode())[0]["rows"])
        return set(self.read().example.rows)


def iter_examples(folder: DatasetFolder) -> Iterator[StoredExample]:
    return (line.read() for line in _iter_lines(folder))


def get_examples(folder: DatasetFolder, keys: Collection[str]) -> dict[str, StoredExample]:
    return {entry.example.key: entry for entry in iter_examples(folder) if entry.example.key in keys}


def search(
    folder: DatasetFolder, query: str, offset: int, limit: int, side: Side = "any"
) -> tuple[int, list[StoredExample]]:
    """Returns the number of matches and one page of them. If the query is a row number, that row's examples lead."""
    if side not in get_args(Side):
        raise InputError(f"The side is one of {', '.join(get_args(Side))}.")
    needle, rows = query.strip().casefold(), parse_row_query(folder, query) if side == "any" else set()
    # A word is spelled in the line as it is in the text, so most lines need no parsing.
    word = max(re.findall(r"\w+", needle), key=len, default="")
    by_row = [line.read() for line in _iter_lines(folder) if line.rows() & rows] if rows else []
    total, page = len(by_row), by_row[offset : offset + limit]
    for line in _iter_lines(folder):
        may_match = not needle or word in line.text.decode(errors="replace").casefold()
        if not may_match or (needle and not _contains(line.read().example, needle, side)):
            continue
        if not (rows and line.rows() & rows):
            if offset <= total < offset + limit:
                page.append(line.read())
            total += 1
    return total, page


def search_keys(folder: DatasetFolder, query: str, side: Side) -> list[str]:
    return [entry.example.key for entry in search(folder, query, 0, sys.maxsize, side)[1]]


def parse_row_query(folder: DatasetFolder, query: str) -> set[int]:
    """Returns the rows that a numeric query may mean: that row of the dataset, or of any of its files."""
    if not (match := re.fullmatch(r"\s*(?:row|#)?\s*([0-9][0-9,]{0,11})\s*", query, re.IGNORECASE)):
        return set()
    number = int(match[1].replace(",", ""))
    return {number} | {part.offset + number for part in folder.parts() if part.offset + number <= part.last_row}


def iter_imported_rows(
    folder: DatasetFolder, numbers: Collection[int], file: str, kind: str | None = None
) -> Iterator[ImportedRow]:
    """Yields imported rows, each with its issues of one `kind`, or of every kind, as the reason."""
    parts, wanted = folder.parts(), set(numbers)
    reasons: dict[int, dict[str, None]] = defaultdict(dict)
    for issue in folder.issues():
        if issue.file == file and kind in (None, issue.kind):
            info = FINDING_KINDS[issue.kind]
            for row in wanted.intersection(issue.rows):
                reasons[row][issue.detail or f"{info.title}. {info.why}"] = None
    for part in parts:
        if part.tables and (part_rows := {row - part.offset for row in wanted if find_part_by_row(parts, row) is part}):
            for number, cells in read_rows(folder.tables_file(part), part_rows, validation=file == "validation"):
                yield ImportedRow(number + part.offset, cells, " ".join(reasons[number + part.offset]))


def iter_finding_rows(
    folder: DatasetFolder, finding: Finding, rows: Sequence[int]
) -> Iterator[StoredExample | ImportedRow]:
    """Yields the finding's examples among these of its rows, then the imported rows that gave no example."""
    wanted, remaining = set(rows), set(rows)
    # The fix of an imbalance acts on only some of them.
    keys = None if finding.kind in ("length_bias", "label_balance") else set(finding.keys)
    for line in _iter_lines(folder):
        if line.file == finding.file and (line_rows := line.rows()) & wanted:
            entry = line.read()
            if entry.example.key in keys if keys is not None else line_rows <= wanted.union(finding.rows):
                remaining -= line_rows
                yield entry
    yield from iter_imported_rows(folder, remaining, finding.file, finding.kind)


def text_lengths(folder: DatasetFolder) -> dict[str, list[int]]:
    """Returns the lengths in characters of the training prompts, answers and rejected answers."""
    path = folder.train_file()
    return _cached_lengths(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _cached_lengths(path: Path, _mtime: int) -> dict[str, list[int]]:
    sizes: dict[str, list[int]] = defaultdict(list)
    for number, line in dataset_files.read_numbered_lines(path):
        example = dataset_files.parse_example(path, number, line)
        sizes["Prompts"].append(sum(len(message_text(message)) for message in example.prompt))
        for name, answer in (("Answers", example.answer), ("Rejected answers", example.rejected)):
            if answer and answer != NO_ANSWER:
                sizes[name].append(len(message_text(answer)))
    return sizes


def _iter_lines(folder: DatasetFolder) -> Iterator[_StoredLine]:
    for file, path in (("training", folder.train_file()), ("validation", folder.validation_file())):
        if path:
            for number, text in dataset_files.read_numbered_lines(path):
                yield _StoredLine(file, path, number, text)


def _contains(example: Example, needle: str, side: Side) -> bool:
    texts = (
        [message_text(message) for context, _ in example.sides for message in context]
        if side in ("any", "prompt")
        else []
    )
    names = ("rejected" if example.label is False else "chosen", "rejected")
    texts += [
        answer_text(answer) for name, (_, answer) in zip(names, example.sides, strict=False) if side in ("any", name)
    ]
    return any(needle in text.casefold() for text in texts)
