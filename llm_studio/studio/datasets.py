"""Importing, auditing and fixing datasets. A fix never changes a dataset: it makes a new version."""

import builtins
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.data import example, writers
from llm_studio.data.dataset_folder import Recipe
from llm_studio.data.findings import KINDS
from llm_studio.data.progress import announce
from llm_studio.data.readers.sources import Source
from llm_studio.errors import InputError, RunError
from llm_studio.folders import remove_folder
from llm_studio.jobs import processes
from llm_studio.models.description import describe_model
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import LengthSettings, ReadingSettings
from llm_studio.settings.loading import model_settings, validated
from llm_studio.side_process import call_aside
from llm_studio.store.dataset_store import DatasetStore, default_name
from llm_studio.store.names import MAX_NAME, checked_name
from llm_studio.store.tables import ACTIVE, DatasetRow, ExperimentRow, fetch
from llm_studio.store.workspace import Workspace
from llm_studio.studio.descriptions import Dataset, describe_dataset
from llm_studio.wording import counted, listed


class Datasets:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store = workspace, DatasetStore(workspace)

    def add(
        self, data: Source, name: str | None = None, *, validation: Source | None = None, **reading: Any
    ) -> Dataset:
        """Import a file, a DataFrame or hf://OWNER/NAME. `reading` is as for `llm_studio.check`."""
        recipe = self._store.read(data, validation, validated(ReadingSettings, reading))
        return self._described(self._store.keep(recipe, name or default_name(data)))

    def add_example(self) -> Dataset:
        """The bundled example, imported once."""
        recipe = self._store.read(example.FILE, None, ReadingSettings())
        return self._described(self._store.keep(recipe, example.NAME, reuse=True))

    def get(self, dataset_id: int) -> Dataset:
        with self._workspace.read() as session:
            return self._described(fetch(session, DatasetRow, dataset_id))

    def list(self) -> builtins.list[Dataset]:
        """Newest first."""
        with self._workspace.read() as session:
            return [self._described(row) for row in session.scalars(select(DatasetRow).order_by(DatasetRow.id.desc()))]

    def audit(self, dataset_id: int) -> dict[str, Any]:
        """The mapping and the findings, as `llm-studio data check --json` prints them."""
        return self._workspace.dataset(dataset_id).summary()

    def fix(self, dataset_id: int, kind: str, *, file: str | None = None) -> Dataset:
        """A new version, with findings of this kind put right: in the `training` or `validation` file, or in both."""
        findings = self._workspace.dataset(dataset_id).findings()
        found = [each for each in findings if each.kind == kind and each.fix and file in (None, each.file)]
        if not found:
            where = f" in a file '{file}'" if file else ""
            raise InputError(f"Dataset {dataset_id} has no finding of the kind '{kind}'{where} that can be fixed.")
        recipe = self._workspace.dataset(dataset_id).recipe()
        if kind == "unused_inner":
            recipe = replace(recipe, reading=recipe.reading.model_copy(update={"inner_rows": True}))
        else:
            recipe = replace(recipe, dropped=recipe.dropped.union(*(finding.keys for finding in found)))
        return self._derive(dataset_id, recipe, f"{KINDS[kind].title}: {str(KINDS[kind].fix).lower()}")

    def edit(self, dataset_id: int, *, drop: Iterable[str] = (), flip: Iterable[str] = ()) -> Dataset:
        """A new version, with examples dropped or their labels flipped. They are named by their keys."""
        version, dropped, flipped = self._workspace.dataset(dataset_id), frozenset(drop), frozenset(flip)
        known = {each.key for each in [*version.examples(), *(version.validation() or [])]}
        if unknown := sorted((dropped | flipped) - known):
            raise InputError(f"Dataset {dataset_id} has no example with the key {listed(unknown)}.")
        if flipped and self.get(dataset_id).kind in ("answers", "prompts"):
            raise InputError("Answers or prompts alone have no label to flip. Drop them instead.")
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
        ref = ModelRef.of(model_settings({"name": model} if isinstance(model, str) else model))
        announce("Loading the tokenizer, and tokenising every example")
        describe_model(ref, self._workspace.secret("hub_token"))
        version = self._workspace.dataset(dataset_id)
        request = {
            "files": [str(path) for path in (version.train_file(), version.validation_file()) if path],
            "model": ref.model_dump(),
            "limits": validated(LengthSettings, limits).model_dump(),
        }
        try:
            environment = processes.environment(self._workspace)
            return call_aside("llm_studio.encoding.preview", request, "tokenises the data", environment)
        except RunError as error:
            raise InputError(str(error)) from None

    def export(self, dataset_id: int, format: str = "jsonl") -> bytes:
        """The cleaned training examples, as `jsonl` or `xlsx`."""
        if format not in ("jsonl", "xlsx"):
            raise InputError(f"Unknown format '{format}'. Choose jsonl or xlsx.")
        return (writers.to_jsonl if format == "jsonl" else writers.to_xlsx)(
            self._workspace.dataset(dataset_id).examples()
        )

    def rename(self, dataset_id: int, name: str) -> Dataset:
        with self._workspace.write() as session:
            row = fetch(session, DatasetRow, dataset_id)
            row.name = checked_name(name)
            self._workspace.save_entry(row)
        return self.get(dataset_id)

    def clone(self, dataset_id: int) -> Dataset:
        name = f"Copy of {self.get(dataset_id).name}"[:MAX_NAME]
        return self._described(self._store.keep(self._workspace.dataset(dataset_id).recipe(), name))

    def delete(self, dataset_id: int) -> None:
        """One that experiments use is kept, unless its files are missing and those experiments have ended."""

        def delete(session: Session) -> None:
            row, folder = fetch(session, DatasetRow, dataset_id), self._workspace.dataset_folder(dataset_id)
            runs = session.scalars(select(ExperimentRow).where(ExperimentRow.dataset_id == dataset_id)).all()
            is_whole = not folder.problem()
            if users := [run.id for run in runs if is_whole or run.job.status in ACTIVE]:
                raise InputError(f"This dataset is used by experiment {listed(users)}. Delete those experiments first.")
            remove_folder(folder.path)
            session.delete(row)

        self._workspace.change(delete)

    def _derive(self, parent_id: int, recipe: Recipe, change: str) -> Dataset:
        return self._described(self._store.keep(recipe, self.get(parent_id).name, parent_id, change))

    def _described(self, row: DatasetRow) -> Dataset:
        return describe_dataset(self._workspace, row)
