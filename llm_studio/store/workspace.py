"""One folder that holds everything: the database, datasets, runs, jobs and secrets. Several processes may share it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.errors import DiskFullError, InputError, MissingFilesError
from llm_studio.migrations.database import SCHEMA_VERSION
from llm_studio.records.run_folder import RunFolder
from llm_studio.store.activity import ActivityLog
from llm_studio.store.database import Database
from llm_studio.store.layout import WorkspaceLayout
from llm_studio.store.recovery import RESTORERS, needs_recovery, recover
from llm_studio.store.tables import DatasetRow, ExperimentRow, get_row
from llm_studio.utils.explanations import DISK_FULL, is_disk_full
from llm_studio.utils.files import make_home, read_json, write_json
from llm_studio.utils.folders import find_leftovers, remove_folder

T = TypeVar("T")
log = logging.getLogger(__name__)


class Workspace(WorkspaceLayout):
    def __init__(self, home: Path) -> None:
        super().__init__(home.expanduser().resolve())
        self.database = Database(self.home / "studio.db")
        self.activity = ActivityLog(self.home)
        self.uploads = self.home / "uploads"
        self.supervisor_lock = self.home / "supervisor.lock"
        self._notice_file = self.home / "notice.json"
        self._open()

    def read(self) -> AbstractContextManager[Session]:
        self._reopen_if_lost()
        return self.database.read()

    def write(self) -> AbstractContextManager[Session]:
        self._reopen_if_lost()
        return self.database.write()

    @contextmanager
    def write_with_folders(self) -> Iterator[tuple[Session, list[Path]]]:
        """Opens a write, with a list for the folders that it makes. If it fails, those are removed, and no others."""
        new_folders: list[Path] = []
        try:
            with self.write() as session:
                yield session, new_folders
        except BaseException:
            for folder in new_folders:
                remove_folder(folder)
            raise

    def write_with_reserve(self, work: Callable[[Session], T]) -> T:
        """Runs `work` in a write that also succeeds on a full disk. `work` may be called twice."""

        def attempt() -> T:
            with self.write() as session:
                return work(session)

        return self.database.run_with_reserve(attempt)

    def dataset(self, dataset_id: int) -> DatasetFolder:
        with self.read() as session:
            return self.dataset_folder(get_row(session, DatasetRow, dataset_id).id)

    def run(self, experiment_id: int) -> RunFolder:
        with self.read() as session:
            get_row(session, ExperimentRow, experiment_id)
        return self.existing_run(experiment_id)

    def existing_run(self, experiment_id: int) -> RunFolder:
        if not (run := self.run_folder(experiment_id)).path.is_dir():
            raise MissingFilesError(
                f"The folder of experiment {experiment_id}, {run.path}, is missing. Restore it, or delete the "
                "experiment."
            )
        return run

    def abandoned_uploads(self, seconds: float) -> list[Path]:
        """Returns the uploads that are older than `seconds`, and the parts that killed imports left."""
        found = find_leftovers(self.uploads)
        for folder in self.uploads.glob("[0-9a-f]" * 32):
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime <= time.time() - seconds:
                    found.append(folder)
        return found

    def caches(self) -> list[Path]:
        return list((self.home / "cache").glob("[0-9a-f]" * 24))

    def secret(self, name: str) -> str | None:
        return read_json(self.home / f"{name}.secret")

    def set_secret(self, name: str, value: str | None) -> None:
        if value:
            write_json(self.home / f"{name}.secret", value, mode=0o600)
        else:
            (self.home / f"{name}.secret").unlink(missing_ok=True)

    def notice(self) -> str | None:
        """Returns the message about what happened to the workspace, until the user dismisses it."""
        return read_json(self._notice_file)

    def dismiss_notice(self) -> None:
        self._notice_file.unlink(missing_ok=True)

    def _reopen_if_lost(self) -> None:
        if not self.database.is_lost():
            return
        if not self.home.is_dir():
            raise MissingFilesError(f"The workspace {self.home} is gone. Restore it, or start the studio again.")
        self._open()

    def _open(self) -> None:
        try:
            was_lost = self._set_up()
        except DiskFullError:  # There may be no reserve yet.
            for folder in [*self.abandoned_uploads(0), *self.caches()]:
                remove_folder(folder)
            try:
                was_lost = self._set_up()
            except DiskFullError as error:
                raise DiskFullError(
                    f"The disk is full, and the workspace {self.home} needs 1 MiB to be set up. Delete something: "
                    "the 'checkpoints' and 'merged' folders of finished experiments can go."
                ) from error
        self.database.reserve_space()
        with suppress(DiskFullError):  # The user must get in to free some space.
            self._recover(was_lost)
            if not self.last_ids_file.exists():  # An earlier release kept none.
                with self.database.write() as session:
                    self.record_last_ids(session)

    def _set_up(self) -> bool:
        """Makes the folders and brings the tables up to date. Returns whether there were no tables."""
        if (schema_version := self.database.read_schema_version()) > SCHEMA_VERSION:
            raise InputError(
                f"The workspace {self.home} is from a newer release. Upgrade Preference Studio to open it."
            )
        try:
            make_home(self.home)
            for name in (*(table.__tablename__ for table in RESTORERS), self.uploads.name):
                (self.home / name).mkdir(exist_ok=True)
            if schema_version < SCHEMA_VERSION:
                with FileLock(self.home / "migration.lock"):
                    self._migrate()
        except OSError as error:
            if is_disk_full(error):
                raise DiskFullError(DISK_FULL) from error
            raise InputError(f"Cannot write to {self.home}: {error.strerror}. Set LLM_STUDIO_HOME elsewhere.") from None
        return schema_version == 0

    def _migrate(self) -> None:
        if self.database.read_schema_version() == SCHEMA_VERSION:  # Another process was first.
            return
        self.database.run_with_reserve(self.database.migrate)
        with suppress(OSError), self.database.write() as session:  # Without its entry, a folder loses only its name.
            for table in RESTORERS:
                for row in session.scalars(select(table)):
                    if not self.entry_file(row).exists():  # Else this database is a backup, and the entry is newer.
                        self.save_entry(row)

    def _recover(self, was_lost: bool) -> None:
        with self.database.read() as session:
            if not needs_recovery(self, session):
                return
        if notice := self.write_with_reserve(partial(recover, self, was_lost=was_lost)):
            log.warning(notice)
            with suppress(OSError):
                write_json(self._notice_file, notice)
