"""Importing, auditing and fixing datasets. A fix never changes a dataset: it makes a new version."""

import builtins
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import select

from llm_studio.data import example, writers
from llm_studio.data.audit import read_tables
from llm_studio.data.dataset_folder import DatasetFolder, Recipe
from llm_studio.data.examples import kind_of
from llm_studio.data.findings import KINDS
from llm_studio.data.progress import announce
from llm_studio.data.readers.sources import Source, read_table
from llm_studio.errors import InputError, RunError
from llm_studio.files import fingerprint, read_json, write_json
from llm_studio.jobs import processes
from llm_studio.models.description import describe_model
from llm_studio.settings.config import LengthSettings, ReadingSettings
from llm_studio.settings.loading import model_settings, validated
from llm_studio.store.tables import DatasetRow, ExperimentRow
from llm_studio.store.workspace import Workspace, fetch
from llm_studio.studio.records import MAX_NAME, Dataset, checked_name, describe
from llm_studio.wording import counted, listed


class Datasets:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def add(
        self, data: Source, name: str | None = None, *, validation: Source | None = None, **reading: Any
    ) -> Dataset:
        """Import a file, a DataFrame or hf://OWNER/NAME. `reading` is as for `llm_studio.check`."""
        return self._import(data, name, validation, validated(ReadingSettings, reading), reuse=False)

    def add_example(self) -> Dataset:
        """The bundled example, imported once."""
        return self._import(example.FILE, example.NAME, None, ReadingSettings(), reuse=True)

    def get(self, dataset_id: int) -> Dataset:
        with self._workspace.read() as session:
            return describe(Dataset, fetch(session, DatasetRow, dataset_id))

    def list(self) -> builtins.list[Dataset]:
        """Newest first."""
        with self._workspace.read() as session:
            return [
                describe(Dataset, row) for row in session.scalars(select(DatasetRow).order_by(DatasetRow.id.desc()))
            ]

    def audit(self, dataset_id: int) -> dict[str, Any]:
        """The mapping and the findings, as `llm-studio data check --json` prints them."""
        return self._version(dataset_id).summary()

    def fix(self, dataset_id: int, kind: str, *, file: str | None = None) -> Dataset:
        """A new version, with findings of this kind put right: in the `training` or `validation` file, or in both."""
        findings = self._version(dataset_id).findings()
        found = [each for each in findings if each.kind == kind and each.fix and file in (None, each.file)]
        if not found:
            where = f" in a file '{file}'" if file else ""
            raise InputError(f"Dataset {dataset_id} has no finding of the kind '{kind}'{where} that can be fixed.")
        recipe = self._version(dataset_id).recipe()
        if kind == "unused_inner":
            recipe = replace(recipe, reading=recipe.reading.model_copy(update={"inner_rows": True}))
        else:
            recipe = replace(recipe, dropped=recipe.dropped.union(*(finding.keys for finding in found)))
        return self._derive(dataset_id, recipe, f"{KINDS[kind].title}: {str(KINDS[kind].fix).lower()}")

    def edit(self, dataset_id: int, *, drop: Iterable[str] = (), flip: Iterable[str] = ()) -> Dataset:
        """A new version, with examples dropped or their labels flipped. They are named by their keys."""
        version, dropped, flipped = self._version(dataset_id), frozenset(drop), frozenset(flip)
        known = {each.key for each in [*version.examples(), *(version.validation() or [])]}
        if unknown := sorted((dropped | flipped) - known):
            raise InputError(f"Dataset {dataset_id} has no example with the key {listed(unknown)}.")
        if flipped and self.get(dataset_id).kind == "answers":
            raise InputError("Answers alone have no label to flip. Drop them instead.")
        recipe = version.recipe()
        change = ", ".join(
            f"{verb} {counted(len(keys), 'example')}"
            for verb, keys in (("Dropped", dropped), ("Flipped", flipped))
            if keys
        )
        return self._derive(
            dataset_id, replace(recipe, dropped=recipe.dropped | dropped, flipped=recipe.flipped ^ flipped), change
        )

    def inspect(self, dataset_id: int, model: str | dict[str, Any], **limits: Any) -> dict[str, Any]:
        """How a model will see the dataset: findings, lengths in tokens, a suggested max_length and token views."""
        settings = model_settings({"name": model} if isinstance(model, str) else model)
        announce("Loading the tokenizer, and tokenising every example")
        describe_model(settings, self._workspace.secret("hub_token"))
        version = self._version(dataset_id)
        request = {
            "files": [str(path) for path in (version.train_file, version.validation_file) if path],
            "model": settings.model_dump(),
            "limits": validated(LengthSettings, limits).model_dump(),
        }
        with tempfile.TemporaryDirectory() as folder:
            write_json(Path(folder, "request.json"), request, durable=False)
            command = processes.module_command("llm_studio.encoding.preview", Path(folder, "request.json"))
            subprocess.run(command, env=processes.environment(self._workspace), capture_output=True, check=False)
            reply = read_json(Path(folder, "reply.json"))
        if reply is None:
            raise RunError("The process that tokenises the data ended early, perhaps for lack of memory.")
        if "error" in reply:
            raise InputError(reply["error"])
        return reply

    def export(self, dataset_id: int, format: str = "jsonl") -> bytes:
        """The cleaned training examples, as `jsonl` or `xlsx`."""
        if format not in ("jsonl", "xlsx"):
            raise InputError(f"Unknown format '{format}'. Choose jsonl or xlsx.")
        return (writers.to_jsonl if format == "jsonl" else writers.to_xlsx)(self._version(dataset_id).examples())

    def rename(self, dataset_id: int, name: str) -> Dataset:
        with self._workspace.write() as session:
            fetch(session, DatasetRow, dataset_id).name = checked_name(name)
        return self.get(dataset_id)

    def clone(self, dataset_id: int) -> Dataset:
        return self._store(self._version(dataset_id).recipe(), f"Copy of {self.get(dataset_id).name}"[:MAX_NAME])

    def delete(self, dataset_id: int) -> None:
        with self._workspace.write() as session:
            row = fetch(session, DatasetRow, dataset_id)
            if users := session.scalars(select(ExperimentRow.id).where(ExperimentRow.dataset_id == dataset_id)).all():
                raise InputError(f"This dataset is used by experiment {listed(users)}. Delete those experiments first.")
            session.delete(row)
        shutil.rmtree(self._workspace.dataset_folder(dataset_id), ignore_errors=True)

    def _version(self, dataset_id: int) -> DatasetFolder:
        return DatasetFolder(self._workspace.dataset_folder(self.get(dataset_id).id))

    def _import(
        self, data: Source, name: str | None, validation: Source | None, reading: ReadingSettings, *, reuse: bool
    ) -> Dataset:
        tables = read_tables(data, validation, reading, partial(read_table, token=self._workspace.secret("hub_token")))
        default = Path(data).name[:MAX_NAME] if isinstance(data, str | Path) else "DataFrame"
        return self._store(Recipe(*tables, reading), name or default, reuse=reuse)

    def _derive(self, parent_id: int, recipe: Recipe, change: str) -> Dataset:
        parent = self.get(parent_id)
        return self._store(recipe, parent.name, parent, change)

    def _store(
        self, recipe: Recipe, name: str, parent: Dataset | None = None, change: str = "", *, reuse: bool = False
    ) -> Dataset:
        name, result = checked_name(name), recipe.audit
        content = fingerprint(
            [[fingerprint(e.stored()) for e in part or []] for part in (result.examples, result.validation)]
        )
        with tempfile.TemporaryDirectory(dir=self._workspace.home / "uploads") as scratch:
            (draft := Path(scratch, "dataset")).mkdir()
            DatasetFolder(draft).write(recipe, result)
            with self._workspace.write() as session:
                if reuse and (same := session.scalar(select(DatasetRow).where(DatasetRow.content_hash == content))):
                    return describe(Dataset, same)
                versions = session.scalars(select(DatasetRow.version).where(DatasetRow.name == name)).all()
                row = DatasetRow(
                    name=name,
                    version=max([parent.version, *versions]) + 1 if parent else 1,
                    parent_id=parent.id if parent else None,
                    change=change,
                    content_hash=content,
                    kind=kind_of(result.examples[0]),
                    rows=result.rows,
                    examples=len(result.examples),
                    findings=len(result.findings),
                )
                session.add(row)
                session.flush()
                folder = self._workspace.dataset_folder(row.id)
                shutil.rmtree(folder, ignore_errors=True)  # Left by an import that crashed before it was on record.
                draft.rename(folder)
        return describe(Dataset, row)
