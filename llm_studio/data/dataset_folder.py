"""A dataset version's folder. It never changes: the table as imported, the recipe, and the examples they gave."""

import gzip
import json
from dataclasses import asdict, dataclass, field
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
from llm_studio.files import read_json, replacing, write_json, write_lines
from llm_studio.settings.config import ReadingSettings

FORMAT_VERSION = 1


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


@dataclass(frozen=True)
class DatasetFolder:
    path: Path

    @property
    def train_file(self) -> Path:
        return self.path / stored.TRAIN

    @property
    def validation_file(self) -> Path | None:
        return path if (path := self.path / stored.VALIDATION).exists() else None

    def write(self, recipe: Recipe, result: Audit) -> None:
        examples = tracked(result.examples, "Saving the examples", len(result.examples))
        write_lines(self.train_file, (example.stored() for example in examples))
        if result.validation is not None:
            write_lines(self.path / stored.VALIDATION, (example.stored() for example in result.validation))
        validation = recipe.validation.snapshot() if recipe.validation else [b"null"]
        with replacing(self.path / "tables.json.gz") as file, gzip.GzipFile("", "wb", 1, file) as packed:
            packed.writelines(chain([b"["], recipe.table.snapshot(), [b","], validation, [b"]"]))
        description = {
            "format": FORMAT_VERSION,
            "reading": recipe.reading.model_dump(),
            "dropped": sorted(recipe.dropped),
            "flipped": sorted(recipe.flipped),
            "findings": [asdict(finding) for finding in result.findings],
            "summary": result.summary(),
        }
        write_json(self.path / stored.DESCRIPTION, description)

    def recipe(self) -> Recipe:
        tables = json.loads(gzip.decompress((self.path / "tables.json.gz").read_bytes()))
        table, validation = (snapshot and Table.restored(snapshot) for snapshot in tables)
        saved = self._description()
        reading = ReadingSettings(**saved["reading"])
        return Recipe(table, validation, reading, frozenset(saved["dropped"]), frozenset(saved["flipped"]))

    def summary(self) -> dict[str, Any]:
        return self._description()["summary"]

    def findings(self) -> list[Finding]:
        return [Finding.restored(values) for values in self._description()["findings"]]

    def examples(self) -> list[Example]:
        return _examples(self.train_file, self.train_file.stat().st_mtime_ns)

    def validation(self) -> list[Example] | None:
        return _examples(path, path.stat().st_mtime_ns) if (path := self.validation_file) else None

    def _description(self) -> dict[str, Any]:
        return read_json(self.path / stored.DESCRIPTION)


@lru_cache(maxsize=4)
def _examples(path: Path, _written: int) -> list[Example]:
    return stored.read_examples(path)
