"""The workspace's layout: where each row's folder is, and the entry in it from which the row can be restored."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from sqlalchemy import func, select, text
from sqlalchemy.orm import Session

from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.record import Record
from llm_studio.records.run_folder import ENTRY_FILE, RunFolder
from llm_studio.records.specs import JOB_FILE, SPECS, AnySpec, JobEntry
from llm_studio.records.users import FIRST_ADMIN, current_user
from llm_studio.settings.config import Config
from llm_studio.store.tables import BaseRow, DatasetRow, ExperimentRow, JobRow, utc_now
from llm_studio.utils.files import read_json, write_json


class DatasetEntry(Record):
    name: str
    version: int
    parent_id: int | None
    change: str
    content_hash: str
    kind: str
    rows: int
    examples: int
    findings: int
    created_at: datetime
    owner: str = FIRST_ADMIN


class ExperimentEntry(Record):
    name: str
    model: str
    objective: str
    dataset_id: int
    created_at: datetime
    owner: str = FIRST_ADMIN
    notes: str = ""
    search_id: int | None = None
    source_id: int | None = None


_ENTRIES: dict[type[BaseRow], type[Record]] = {
    DatasetRow: DatasetEntry,
    ExperimentRow: ExperimentEntry,
    JobRow: JobEntry,
}


class WorkspaceLayout:
    """The paths in a workspace. Each table has a folder of its name, with a subfolder for each id."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.last_ids_file = home / "last_ids.json"
        self.trash = home / "trash"

    def folder(self, table: type[BaseRow], row_id: int) -> Path:
        return self.home / table.__tablename__ / str(int(row_id))

    def dataset_folder(self, dataset_id: int) -> DatasetFolder:
        return DatasetFolder(self.folder(DatasetRow, dataset_id))

    def run_folder(self, experiment_id: int) -> RunFolder:
        return RunFolder(self.folder(ExperimentRow, experiment_id))

    def job_folder(self, job: JobRow) -> JobFolder:
        return JobFolder(self.home / job.folder)

    def spec(self, job: JobRow) -> AnySpec:
        return SPECS.validate_python(job.spec, context=self.home)

    def folder_ids(self, table: type[BaseRow]) -> set[int]:
        names = (path.name for path in (self.home / table.__tablename__).glob("[1-9]*"))
        return {int(name) for name in names if name.isascii() and name.isdecimal() and len(name) < 18}

    def new_id(self, session: Session, table: type[BaseRow]) -> int:
        """Returns an id that nothing has had, whatever has become of the database and of the folders."""
        self.record_last_ids(session, {table: (row_id := self._last_id(session, table) + 1)})
        return row_id

    def record_last_ids(self, session: Session, new: Mapping[type[BaseRow], int] | None = None) -> None:
        """Keeps each table's highest id outside the database. It must be called in a write."""
        ids = {table: self._last_id(session, table) for table in _ENTRIES} | dict(new or {})
        with suppress(OSError):  # On a full disk, the folder that would take the id cannot be made either.
            write_json(self.last_ids_file, {table.__tablename__: row_id for table, row_id in ids.items()})

    def _last_id(self, session: Session, table: type[BaseRow]) -> int:
        session.flush()
        sequence = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
        used = [session.scalar(sequence, {"name": table.__tablename__}), session.scalar(select(func.max(table.id)))]
        used.append((read_json(self.last_ids_file) or {}).get(table.__tablename__))
        if table is DatasetRow:
            used.append(session.scalar(select(func.max(ExperimentRow.dataset_id))))
        used += (int(path.name) for path in self.trash.glob(f"*/{table.__tablename__}/[1-9]*"))
        return max([*(row_id or 0 for row_id in used), *self.folder_ids(table)])

    def new_job(self, session: Session, job_id: int, spec: AnySpec, folder: Path, experiment_id: int | None) -> JobRow:
        """Adds a job's row at the end of the queue."""
        job = JobRow(
            id=job_id,
            created_at=utc_now(),
            owner=FIRST_ADMIN if spec.preemptible else current_user().name,  # That job answers everyone.
            spec=spec.model_dump(mode="json", context=self.home),
            folder=str(folder.relative_to(self.home)),
            experiment_id=experiment_id,
            priority=-1 if spec.gives_way else spec.priority,
            position=next_position(session),
            devices=[],
        )
        session.add(job)
        return job

    def add_experiment(
        self, session: Session, row_id: int, config: Config, dataset_id: int, job: JobRow, **part_of: int | None
    ) -> None:
        names = {"name": config.name, "model": config.model.name, "objective": config.objective.name}
        session.add(row := ExperimentRow(id=row_id, dataset_id=dataset_id, job=job, **names, **part_of))
        session.flush()
        self.save_entry(row)

    def entry_file(self, row: BaseRow) -> Path:
        if isinstance(row, JobRow):
            return self.job_folder(row).path / JOB_FILE
        return self.folder(type(row), row.id) / ENTRY_FILE

    def save_entry(self, row: BaseRow) -> None:
        """Writes the row's entry, which must be done whenever one of its fields changes. A missing folder stays so."""
        entry = _ENTRIES[type(row)].model_validate(row, from_attributes=True, context=self.home)
        if (path := self.entry_file(row)).parent.is_dir():
            entry.write(path, self.home)


def next_position(session: Session) -> int:
    return (session.scalar(select(func.max(JobRow.position))) or 0) + 1
