"""The files in which the studio keeps a dataset's examples, which a worker reads too."""

from pathlib import Path

from llm_studio.data.examples import Example
from llm_studio.errors import InputError
from llm_studio.files import read_lines_from

TRAIN, VALIDATION, DESCRIPTION = "examples.jsonl", "validation.jsonl", "dataset.json"


def holds_examples(path: Path) -> bool:
    if path.name not in (TRAIN, VALIDATION) or not (path.is_file() and path.with_name(DESCRIPTION).is_file()):
        return False
    with path.open("rb") as file:
        return b'"studio_origin": ' in file.readline()


def read_examples(path: Path) -> list[Example]:
    records, end = read_lines_from(path, 0)
    if end != path.stat().st_size:
        raise InputError(f"Line {len(records) + 1:,} of {path} is damaged. Clone the dataset, which rebuilds it.")
    return [Example.restored(record) for record in records]
