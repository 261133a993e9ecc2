"""A dataset version's folder. It never changes: the table as imported, the recipe, and the examples they gave."""

import gzip
import json
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from llm_studio.data import stored
from llm_studio.data.audit import Audit, audit
from llm_studio.data.examples import Example
from llm_studio.data.findings import Finding
from llm_studio.data.progress import tracked
from llm_studio.data.table import Table
from llm_studio.errors import InputError, MissingError
from llm_studio.files import fingerprint, replacing, write_lines
from llm_studio.settings.config import ReadingSettings

_TABLES = "tables.json.gz"


@dataclass(frozen=True)
class Recipe:
    table: Table
    validation: Table | None = None
    reading: ReadingSettings = field(default_factory=ReadingSettings)
    dropped: frozenset[str] = frozenset()
    flipped: frozenset[str] = frozenset()

    @cached_property
    def audit(self) -> Audit:
        return audit(self.table, self.validation, self.reading, self.dropped, self.flipped)

    @cached_property
    def content_hash(self) -> str:
        parts = (self.audit.examples, self.audit.validation or [])
        return fingerprint([_fingerprints(part) for part in parts])


@dataclass(frozen=True)
class DatasetFolder:
    path: Path

    def train_file(self) -> Path:
        self.description()
        return self._existing(stored.TRAIN)

    def validation_file(self) -> Path | None:
        return None if self.summary()["validation_examples"] is None else self._existing(stored.VALIDATION)

    def problem(self) -> str | None:
        """Which of its files is gone. It opens none of them."""
        try:
            for name in (stored.DESCRIPTION, stored.TRAIN):
                self._existing(name)
        except MissingError as error:
            return str(error)
        return None

    def write(self, recipe: Recipe) -> None:
        result = recipe.audit
        examples = tracked(result.examples, "Saving the examples", len(result.examples))
        write_lines(self.path / stored.TRAIN, (example.stored() for example in examples))
        if result.validation is not None:
            write_lines(self.path / stored.VALIDATION, (example.stored() for example in result.validation))
        validation = recipe.validation.snapshot() if recipe.validation else [b"null"]
        with replacing(self.path / _TABLES) as file, gzip.GzipFile("", "wb", 1, file) as packed:
            packed.writelines(chain([b"["], recipe.table.snapshot(), [b","], validation, [b"]"]))
        stored.Description(
            reading=recipe.reading,
            dropped=sorted(recipe.dropped),
            flipped=sorted(recipe.flipped),
            findings=result.findings,
            summary=result.summary(),
        ).write(self.path / stored.DESCRIPTION)

    def description(self) -> stored.Description:
        path = self._existing(stored.DESCRIPTION)
        if (description := stored.Description.read(path)) is None:
            raise InputError(f"{path} is damaged. Restore it, or delete the dataset.")
        return description

    def recipe(self) -> Recipe:
        saved = self.description()
        tables = json.loads(gzip.decompress(self._existing(_TABLES).read_bytes()))
        table, validation = (snapshot and Table.restored(snapshot) for snapshot in tables)
        return Recipe(table, validation, saved.reading, frozenset(saved.dropped), frozenset(saved.flipped))

    def summary(self) -> dict[str, Any]:
        return self.description().summary

    def findings(self) -> list[Finding]:
        return self.description().findings

    def examples(self) -> list[Example]:
        path = self.train_file()
        return _examples(path, path.stat().st_mtime_ns)

    def validation(self) -> list[Example] | None:
        return _examples(path, path.stat().st_mtime_ns) if (path := self.validation_file()) else None

    def _existing(self, name: str) -> Path:
        if not self.path.is_dir():
            raise MissingError(f"The dataset's folder, {self.path}, is missing. Restore it, or delete the dataset.")
        if not (self.path / name).is_file():
            raise MissingError(f"The dataset's file {self.path / name} is missing. Restore it, or delete the dataset.")
        return self.path / name


def _fingerprints(examples: list[Example]) -> list[str]:
    return [fingerprint(example.stored()) for example in examples]


@lru_cache(maxsize=4)
def _examples(path: Path, _written: int) -> list[Example]:
    return stored.read_examples(path)
