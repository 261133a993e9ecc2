"""The files in which the studio keeps a dataset's examples, which a worker reads too."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import GetPydanticSchema

from llm_studio.data.audit import AuditSummary
from llm_studio.data.examples import Example
from llm_studio.data.findings import Finding
from llm_studio.data.parts import DatasetPart
from llm_studio.data.split_history import PromptGroup, SplitHistory
from llm_studio.errors import InputError, MissingFilesError
from llm_studio.migrations.datasets import read_manifest_json
from llm_studio.models.model_hash import hash_file
from llm_studio.records.record import Record
from llm_studio.utils.files import fingerprint

TRAIN_FILE, VALIDATION_FILE, MANIFEST_FILE = "examples.jsonl", "validation.jsonl", "dataset.json"
SPLIT_HISTORY_FILE, ISSUES_FILE = "ledger.jsonl", "remarks.jsonl"


class DamagedDatasetError(InputError):
    """A line of stored examples cannot be read."""


class DatasetManifest(Record):
    """The content of dataset.json: how a dataset's examples came from its tables, and what the audit found."""

    format: int = 2
    dropped: list[str]
    flipped: list[str]
    findings: list[Finding]
    summary: Annotated[AuditSummary, GetPydanticSchema(lambda _, handler: handler(dict))]  # Kept as it is stored.
    parts: list[DatasetPart]
    retired: list[str] = []
    has_ledger: bool = False


def read_manifest(folder: Path) -> DatasetManifest | None:
    return DatasetManifest.parse(read_manifest_json(folder / MANIFEST_FILE), folder / MANIFEST_FILE)


def is_stored_examples_file(path: Path) -> bool:
    is_named_so = path.name in (TRAIN_FILE, VALIDATION_FILE)
    if not (is_named_so and path.is_file() and path.with_name(MANIFEST_FILE).is_file()):
        return False
    read_manifest(path.parent)  # Refuses a newer format.
    with path.open("rb") as file:
        return b'"studio_origin": ' in file.readline()


def hash_stored_examples(train_file: Path) -> str | None:
    """Returns a hash by which a copy of a studio's dataset is known, or None for any other table."""
    if not is_stored_examples_file(train_file):
        return None
    files = (train_file.with_name(name) for name in (TRAIN_FILE, VALIDATION_FILE, SPLIT_HISTORY_FILE))
    return fingerprint({file.name: hash_file(file) for file in files if file.is_file()})


def read_examples(path: Path) -> list[Example]:
    return [parse_example(path, number, line) for number, line in read_numbered_lines(path)]


def read_numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    with path.open("rb") as file:
        yield from enumerate(file, 1)


def parse_example(path: Path, number: int, line: bytes) -> Example:
    try:
        return Example.from_stored_dict(json.loads(line))
    except (ValueError, LookupError, TypeError):
        raise DamagedDatasetError(
            f"Line {number:,} of {path} is damaged. Clone the dataset, which rebuilds it."
        ) from None


def read_strict_jsonl(path: Path) -> list[Any]:
    """Returns the lines of a file that is written whole, where a bad line is damage. A missing file has none."""
    values = []
    for number, line in read_numbered_lines(path) if path.exists() else ():
        try:
            values.append(json.loads(line))
        except ValueError:
            raise DamagedDatasetError(f"Line {number:,} of {path} is damaged. Restore the file.") from None
    return values


def read_split_history(folder: Path) -> SplitHistory | None:
    manifest = read_manifest(folder)
    if not (manifest and manifest.has_ledger):
        return None
    if not (groups := read_strict_jsonl(path := folder / SPLIT_HISTORY_FILE)):
        raise MissingFilesError(f"The dataset's file {path} is missing. Restore it, or delete the dataset.")
    return SplitHistory([PromptGroup(**values) for values in groups])
