"""Reading a source into a recipe, and keeping a recipe as a dataset."""

from functools import partial
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.data.audit import read_tables
from llm_studio.data.dataset_folder import DatasetFolder, Recipe
from llm_studio.data.examples import kind_of
from llm_studio.data.readers.sources import Source, read_table
from llm_studio.folders import scratch_folder
from llm_studio.settings.config import ReadingSettings
from llm_studio.store.names import MAX_NAME, checked_name
from llm_studio.store.tables import DatasetRow, fetch
from llm_studio.store.workspace import Workspace


def default_name(data: Source) -> str:
    return Path(data).name[:MAX_NAME] if isinstance(data, str | Path) else "DataFrame"


class DatasetStore:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def read(self, data: Source, validation: Source | None, reading: ReadingSettings) -> Recipe:
        """Nothing is stored."""
        read = partial(read_table, token=self._workspace.secret("hub_token"))
        return Recipe(*read_tables(data, validation, reading, read), reading)

    def same(self, recipe: Recipe) -> DatasetRow | None:
        """A whole dataset with the same examples."""
        content = recipe.content_hash
        with self._workspace.read() as session:
            return self._same(session, content)

    def keep(
        self, recipe: Recipe, name: str, parent_id: int | None = None, change: str = "", *, reuse: bool = False
    ) -> DatasetRow:
        """With `reuse`, a dataset with the same examples is returned in place of a new one."""
        name, content = checked_name(name), recipe.content_hash
        if reuse and (same := self.same(recipe)):
            return same
        row = DatasetRow(
            name=name,
            parent_id=parent_id,
            change=change,
            content_hash=content,
            kind=kind_of(recipe.audit.examples[0]),
            rows=recipe.audit.rows,
            examples=len(recipe.audit.examples),
            findings=len(recipe.audit.findings),
        )
        with scratch_folder(self._workspace.uploads) as draft:
            DatasetFolder(draft).write(recipe)
            with self._workspace.adding() as (session, made):
                if reuse and (same := self._same(session, content)):  # Another process was first.
                    return same
                row.id, row.version = self._workspace.new_id(session, DatasetRow), _next_version(session, row)
                session.add(row)
                session.flush()
                made.append(draft.rename(self._workspace.folder(DatasetRow, row.id)))
                self._workspace.save_entry(row)
        return row

    def _same(self, session: Session, content: str) -> DatasetRow | None:
        rows = session.scalars(select(DatasetRow).where(DatasetRow.content_hash == content)).all()
        return next((row for row in rows if not self._workspace.dataset_folder(row.id).problem()), None)


def _next_version(session: Session, row: DatasetRow) -> int:
    if row.parent_id is None:
        return 1
    versions = session.scalars(select(DatasetRow.version).where(DatasetRow.name == row.name)).all()
    return max([fetch(session, DatasetRow, row.parent_id).version, *versions]) + 1
