"""The files in which the studio keeps a dataset's examples, which a worker reads too."""

from pathlib import Path
from typing import Any

from llm_studio.data.examples import Example
from llm_studio.data.findings import Finding
from llm_studio.errors import InputError
from llm_studio.files import read_lines_from
from llm_studio.records.record import Record
from llm_studio.settings.config import ReadingSettings

TRAIN, VALIDATION, DESCRIPTION = "examples.jsonl", "validation.jsonl", "dataset.json"


class Description(Record):
    """How a dataset's examples came from its table, and what the audit found."""

    reading: ReadingSettings
    dropped: list[str]
    flipped: list[str]
    findings: list[Finding]
    summary: dict[str, Any]


def holds_examples(path: Path) -> bool:
    if path.name not in (TRAIN, VALIDATION) or not (path.is_file() and path.with_name(DESCRIPTION).is_file()):
        return False
    Description.read(path.with_name(DESCRIPTION))  # Refuses a newer format.
    with path.open("rb") as file:
        return b'"studio_origin": ' in file.readline()


def read_examples(path: Path) -> list[Example]:
    records, end = read_lines_from(path, 0)
    if end != path.stat().st_size:
        raise InputError(f"Line {len(records) + 1:,} of {path} is damaged. Clone the dataset, which rebuilds it.")
    return [Example.restored(record) for record in records]
