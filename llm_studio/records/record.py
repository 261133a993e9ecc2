"""The base classes of what is stored: immutable pydantic models, kept as JSON or JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from llm_studio.errors import InputError
from llm_studio.utils.files import append_durably, read_json, write_json, write_json_lines


class FrozenStruct(BaseModel):
    """An immutable part of a record, or a line of a file whose folder holds the format number."""

    model_config = ConfigDict(frozen=True)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as JSON values, as the public methods and the HTTP API give them."""
        return self.model_dump(mode="json")

    def with_changes(self, **changes: object) -> Self:
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown}")
        return self.model_validate(dict(self) | changes)

    @classmethod
    def from_json_line(cls, line: bytes) -> Self:
        return cls.model_validate(json.loads(line))

    @classmethod
    def read_jsonl(cls, path: Path) -> list[Self]:
        """Returns the file's lines, without a last one that is still being written."""
        try:
            *lines, _ = path.read_bytes().split(b"\n")
        except FileNotFoundError:
            return []
        values = []
        for number, line in enumerate(lines, 1):
            try:
                values.append(cls.from_json_line(line))
            except ValueError:
                raise InputError(f"Line {number:,} of {path} is damaged. Correct it, or remove it.") from None
        return values

    @classmethod
    def write_jsonl(cls, path: Path, values: Iterable[Self]) -> None:
        write_json_lines(path, (value.to_dict() for value in values))

    @classmethod
    def append_jsonl(cls, path: Path, values: Iterable[Self]) -> None:
        append_durably(path, (value.to_dict() for value in values))


class Record(FrozenStruct):
    """A JSON file with a format number. Its default is the newest that this release reads."""

    format: int = 1

    @classmethod
    def read(cls, path: Path, home: Path | None = None) -> Self | None:
        """Returns None when the file is missing, or a power cut left it unfinished."""
        return cls.parse(read_json(path), path, home)

    @classmethod
    def parse(cls, values: object, path: Path, home: Path | None = None) -> Self | None:
        if not isinstance(values, dict):
            return None
        number = values.setdefault("format", 1)
        if isinstance(number, int) and number > cls.model_fields["format"].default:
            raise InputError(f"{path} was written by a newer release. Upgrade Preference Studio to open it.")
        try:
            return cls.model_validate(values, context=home)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged: '{field}' is missing or wrong. Restore the file.") from None

    def write(self, path: Path, home: Path | None = None, *, durable: bool = True) -> None:
        write_json(path, self.model_dump(mode="json", context=home), durable=durable)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"format"})


class WorkspaceRecord(Record):
    """A record of which a workspace has one. It is empty until it is first edited."""

    file_name: ClassVar[str]

    @classmethod
    def load(cls, home: Path) -> Self:
        return cls.read(home / cls.file_name) or cls()

    @classmethod
    @contextmanager
    def editing(cls, home: Path) -> Iterator[Self]:
        """Yields the record, whose lists and dicts may be changed, and writes it unless that raises."""
        with FileLock((home / cls.file_name).with_suffix(".lock")):
            yield (record := cls.load(home))
            record.model_copy(update={"format": cls.model_fields["format"].default}).write(home / cls.file_name)
