"""One folder that holds everything: the database, datasets, runs and secrets. Several processes may share it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, NullPool, create_engine, event
from sqlalchemy.orm import Session

from llm_studio.errors import InputError, NotFoundError
from llm_studio.files import make_home, read_json, write_json
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.run_folder import RunFolder
from llm_studio.store.tables import Base, ExperimentRow, Job, TaskRow

SCHEMA = 1  # The newest migration's revision.

R = TypeVar("R", bound=Base)


class Workspace:
    def __init__(self, home: Path) -> None:
        self.home = home.expanduser().resolve()
        self.database = self.home / "studio.db"
        self.engine = create_engine(URL.create("sqlite", database=str(self.database)), poolclass=NullPool)
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        if (found := self._schema()) > SCHEMA:
            raise InputError(
                f"The workspace {self.home} is from a newer release. Upgrade Preference Studio to open it."
            )
        try:
            make_home(self.home)
            for name in ("datasets", "experiments", "uploads"):
                (self.home / name).mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {self.home}: {error.strerror}. Set LLM_STUDIO_HOME elsewhere.") from None
        if found < SCHEMA:
            self._migrate()

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that takes the write lock at once, so that what it reads cannot change under it."""
        with Session(self.engine.execution_options(writes=True), expire_on_commit=False) as session, session.begin():
            yield session

    def dataset_folder(self, dataset_id: int) -> Path:
        return self.home / "datasets" / str(int(dataset_id))

    def run_folder(self, experiment_id: int) -> RunFolder:
        return RunFolder(self.home / "experiments" / str(int(experiment_id)))

    def task_folder(self, experiment_id: int, kind: str) -> JobFolder:
        return JobFolder(self.run_folder(experiment_id).path / "tasks" / kind)

    def job_folder(self, job: Job) -> JobFolder:
        return self.task_folder(job.experiment_id, job.kind) if isinstance(job, TaskRow) else self.run_folder(job.id)

    def secret(self, name: str) -> str | None:
        return read_json(self.home / f"{name}.secret")

    def set_secret(self, name: str, value: str | None) -> None:
        if value:
            write_json(self.home / f"{name}.secret", value, mode=0o600)
        else:
            (self.home / f"{name}.secret").unlink(missing_ok=True)

    def _schema(self) -> int:
        """Read apart from the engine, whose connections write: a newer workspace must be left untouched."""
        if not self.database.exists():
            return 0
        try:
            with closing(sqlite3.connect(self.database, timeout=30)) as connection:
                if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
                    return 0
                revision = connection.execute("SELECT version_num FROM alembic_version").fetchone()[0]
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot open {self.database}: {error}. Restore it, or set LLM_STUDIO_HOME.") from None
        return int(revision) if revision.isdigit() else SCHEMA + 1

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config

        with FileLock(self.home / "migration.lock"), self.engine.execution_options(writes=True).begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "llm_studio.store:migrations")
            command.upgrade(config, "head")


def fetch(session: Session, table: type[R], row_id: int) -> R:
    if not 0 <= row_id < 2**63 or (row := session.get(table, row_id)) is None:
        noun = "experiment" if table is ExperimentRow else "dataset"
        raise NotFoundError(f"There is no {noun} {row_id}. It may have been deleted.")
    return row


def _configure(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `_begin` starts transactions, in place of the driver.
    for pragma in ("busy_timeout = 30000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
