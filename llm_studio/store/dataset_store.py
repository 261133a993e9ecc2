"""The store of datasets, which reads a source and saves a version."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.data.audit import read_tables
from llm_studio.data.column_mapping import SHAPES
from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.readers.sources import Source, read_table, source_name
from llm_studio.data.table import Table
from llm_studio.data.versions import DatasetVersion
from llm_studio.errors import InputError
from llm_studio.settings.config import FILE_KEYS, ReadingSettings
from llm_studio.store.dataset_lineage import find_ancestry, find_descendants, number_version
from llm_studio.store.names import MAX_NAME_LENGTH, validate_name
from llm_studio.store.tables import DatasetRow, ExperimentRow, get_row
from llm_studio.store.workspace import Workspace
from llm_studio.utils.folders import scratch_folder
from llm_studio.utils.wording import pluralize


def default_name(data: Source) -> str:
    return source_name(data)[:MAX_NAME_LENGTH]


class DatasetStore:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def read(self, data: Source, validation: Source | None, reading: ReadingSettings) -> DatasetVersion:
        """Reads and audits a source, without storing anything."""
        read = partial(read_table, token=self._workspace.secret("hub_token"))
        return DatasetVersion.from_tables(*read_tables(data, validation, reading, read), reading)

    def read_addition(self, dataset_id: int, data: Source, given: ReadingSettings) -> tuple[Table, ReadingSettings]:
        """Returns a table to append, and the settings to read it with."""
        table = read_table(data, FileOptions.from_settings(given), self._workspace.secret("hub_token"))
        return table, self.infer_reading(dataset_id, table, given)

    def infer_reading(self, dataset_id: int, table: Table, given: ReadingSettings) -> ReadingSettings:
        """Returns the settings of the dataset's latest file whose columns the table has, with `given` on top."""
        if given.validation_sheet:
            raise InputError("A validation sheet cannot be appended: what is held out would change. Clear it.")
        parts = reversed(self._workspace.dataset(dataset_id).parts())
        part = next((part for part in parts if part.mapping and all(map(table.has, part.columns()))), None)
        if part is None or not given.columns.keys() <= set(SHAPES[part.shape].roles):
            return given
        unset = {role: None for role, names in part.reading.columns.items() if not names}
        inherited = part.reading.model_dump(exclude={*FILE_KEYS, "validation_sheet"})
        values = part.reading.values | (part.values or {}) | given.values
        merged = {"columns": unset | part.mapping | given.columns, "values": values}
        return ReadingSettings(**inherited | given.model_dump(exclude_unset=True) | merged)

    def append(self, dataset_id: int, addition: DatasetVersion) -> DatasetRow:
        before = self._workspace.dataset(dataset_id).version()
        after = before.append(addition)
        is_unsplit = not before.audit.validation and all(part.tables for part in before.audit.parts)
        if is_unsplit and any(each.is_model_written for each in addition.all_examples) and not self.is_used(dataset_id):
            after = replace(after, split_history=None)  # Nothing was trained on, so more real prompts can be held out.
        added = len(after.all_examples) - len(before.all_examples)
        change = f"Appended {pluralize(added, 'example')} from {addition.audit.parts[0].name}"
        if repeats := len(addition.all_examples) - added:
            change += f", and passed over {repeats:,} that it has or had"
        prompts = {example.prompt_key for example in before.all_examples}
        new = (example for example in after.all_examples if example.key.startswith(after.audit.parts[-1].prefix))
        if known_prompts := sum(example.prompt_key in prompts for example in new):
            change += f"; {known_prompts:,} with a prompt that it had already"
        if moved := len(after.audit.validation or []) - len(before.audit.validation or []):
            change += f"; {moved:,} went to the validation examples"
        with self._workspace.read() as session:
            name = get_row(session, DatasetRow, dataset_id).name
        return self.save(after, name, dataset_id, change)

    def is_used(self, dataset_id: int) -> bool:
        """Says whether an experiment has this dataset, or an earlier version of it."""
        with self._workspace.read() as session:
            ids = [row.id for row in find_ancestry(session, dataset_id)]
            users = select(ExperimentRow.id).where(ExperimentRow.dataset_id.in_(ids))
            return session.scalar(users) is not None

    def rank_by_use(self, dataset_id: int) -> float:
        """Returns 0 if it `is_used`, else the id of the first experiment on a mix of any of its versions, if any."""
        if self.is_used(dataset_id):
            return 0
        with self._workspace.read() as session:
            first_version = find_ancestry(session, dataset_id)[-1].id
            versions = {first_version, *(row.id for row in find_descendants(session, first_version))}
            users = session.execute(select(ExperimentRow.id, ExperimentRow.dataset_id).order_by(ExperimentRow.id)).all()
        for experiment_id, used_id in users:
            if used_id and (used_id in versions or versions & self.mixed_from(used_id)):
                return experiment_id
        return math.inf

    def mixed_from(self, dataset_id: int) -> set[int]:
        """Returns the ids of the datasets that it is a mix of. One whose files are missing has none."""
        with suppress(InputError):
            return {part.mixed_from for part in self._workspace.dataset(dataset_id).parts() if part.mixed_from}
        return set()

    def find_duplicate(self, version: DatasetVersion) -> DatasetRow | None:
        """Returns a dataset that has the same examples and all its files."""
        content_hash = version.content_hash  # It takes a while, and a read holds up writers.
        with self._workspace.read() as session:
            return self._find_by_hash(session, content_hash)

    def save(
        self, version: DatasetVersion, name: str, parent_id: int | None = None, change: str = "", *, reuse: bool = False
    ) -> DatasetRow:
        """Stores the version as a dataset. With `reuse`, returns one with the same examples if there is one."""
        name, content_hash = validate_name(name), version.content_hash
        if reuse and (duplicate := self.find_duplicate(version)):
            return duplicate
        row = DatasetRow(
            name=name,
            parent_id=parent_id,
            change=change,
            content_hash=content_hash,
            kind=version.audit.kind,
            rows=version.audit.rows,
            examples=len(version.audit.examples),
            findings=len(version.audit.findings),
        )
        with scratch_folder(self._workspace.uploads) as scratch:
            DatasetFolder(scratch).write(version)
            with self._workspace.write_with_folders() as (session, new_folders):
                if reuse and (duplicate := self._find_by_hash(session, content_hash)):  # Another process was first.
                    return duplicate
                number_version(session, row)
                row.id = self._workspace.new_id(session, DatasetRow)
                session.add(row)
                session.flush()
                new_folders.append(scratch.rename(self._workspace.folder(DatasetRow, row.id)))
                self._workspace.save_entry(row)
        self._workspace.activity.add(
            f"made dataset #{row.id} {name}{': ' if change else ''}{change}", f"dataset/{row.id}"
        )
        return row

    def _find_by_hash(self, session: Session, content_hash: str) -> DatasetRow | None:
        rows = session.scalars(select(DatasetRow).where(DatasetRow.content_hash == content_hash)).all()
        return next((row for row in rows if not self._workspace.dataset_folder(row.id).describe_missing_file()), None)
