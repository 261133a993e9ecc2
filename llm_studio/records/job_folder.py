"""A job's folder, through which a worker and the studio communicate."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from llm_studio.errors import InputError
from llm_studio.records.progress import Outcome, Progress
from llm_studio.utils.files import fingerprint, read_json, read_tail, write_json

# A folder on a local disk that takes the locks, for a job whose own is on a file system where they are not reliable.
_LOCK_FOLDER_VARIABLE = "LLM_STUDIO_LOCK_DIR"


@dataclass(frozen=True)
class FolderEntry:
    """A class attribute of a folder that gives the path of one of its files or subfolders."""

    name: str

    def __get__(self, folder: "JobFolder", owner: type) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class JobFolder:
    """The files that every job has: a lock held while it lives, its progress, a stop request, a log and an outcome."""

    path: Path

    log = FolderEntry("log.txt")
    outcome_file = FolderEntry("outcome.json")

    def lock_file(self, name: str = "job.lock") -> Path:
        if not (elsewhere := os.environ.get(_LOCK_FOLDER_VARIABLE)):
            return self.path / name
        Path(elsewhere).mkdir(mode=0o700, exist_ok=True)
        return Path(elsewhere, f"{fingerprint(str(self.path))}-{name}")

    def acquire_lock(self) -> IO[str]:
        """Makes the caller the folder's only job, for as long as any process keeps the returned file open."""
        lock = self._try_exclusive_lock(tries=10)  # `is_alive` takes the lock for an instant.
        if lock is None:
            raise InputError(f"A job is already running in {self.path}. Stop it, or choose another folder.")
        fcntl.flock(lock, fcntl.LOCK_SH)
        (self.path / "job.lock").touch()  # Wherever the lock is, this says that a job has had the folder.
        return lock

    @contextmanager
    def share_lock(self) -> Iterator[None]:
        """Counts this process as part of the job, so that the job lives until its last rank is gone."""
        with self.lock_file().open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    def has_lock_file(self) -> bool:
        return (self.path / "job.lock").exists()

    def is_alive(self) -> bool:
        if not self.has_lock_file():
            return False
        lock = self._try_exclusive_lock(tries=2)
        if lock:
            lock.close()
        return lock is None

    def _try_exclusive_lock(self, tries: int) -> IO[str] | None:
        path = self.lock_file()
        lock = path.open("r" if path.exists() and not os.access(path, os.W_OK) else "a")  # NFS locks need "a".
        for attempt in range(tries):
            time.sleep(0.01 * attempt)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return lock
        lock.close()
        return None

    def reset(self) -> None:
        """Forgets how the last attempt ended, before a new one."""
        for name in ("outcome.json", "stop", "stop_now", "preempted", "progress.json", "pid.json", "disconnected.json"):
            (self.path / name).unlink(missing_ok=True)

    def record_pid(self, pid: int) -> None:
        write_json(self.path / "pid.json", pid, durable=False)

    def pid(self) -> int | None:
        """Returns the id of the worker and its process group. A pid can be reused, so it counts only under the lock."""
        return read_json(self.path / "pid.json") if self.is_alive() else None

    def has_ended(self) -> bool:
        return self.outcome() is not None and not self.is_alive()

    def was_interrupted(self) -> bool:
        return (self.path / "pid.json").exists() and not self.is_alive() and self.outcome() is None

    def request_stop(self, *, at_once: bool = False) -> None:
        """Asks the job to stop. `at_once` is for one on a cluster, which cannot simply be killed from here."""
        (self.path / "preempted").unlink(missing_ok=True)
        (self.path / "stop").touch()
        if at_once:
            (self.path / "stop_now").touch()

    def preempt(self) -> None:
        """Asks the job to stop for other work, after which it waits in the queue again."""
        for name in ("preempted", "stop"):
            (self.path / name).touch()

    def is_preempted(self) -> bool:
        return (self.path / "preempted").exists()

    def must_stop_at_once(self) -> bool:
        return (self.path / "stop_now").exists()

    def stop_requested(self) -> bool:
        return (self.path / "stop").exists()

    def progress(self) -> Progress:
        return Progress.read(self.path / "progress.json") or Progress()

    def write_progress(self, progress: Progress) -> None:
        progress.write(self.path / "progress.json", durable=False)

    def progress_mtime(self) -> int:
        with suppress(FileNotFoundError):
            return (self.path / "progress.json").stat().st_mtime_ns
        return 0

    def record_disconnection(self, error: str) -> None:
        write_json(self.path / "disconnected.json", error, durable=False)

    def disconnection(self) -> str | None:
        """Returns the error with which the last attempt's processes lost one another, if they did."""
        return read_json(self.path / "disconnected.json")

    def add_endpoint_note(self, note: str) -> None:
        write_json(self.path / "endpoint_notes.json", list(dict.fromkeys([*self.endpoint_notes(), note])))

    def endpoint_notes(self) -> list[str]:
        """Returns which settings an endpoint refused, in any attempt of the job."""
        return read_json(self.path / "endpoint_notes.json") or []

    def outcome(self) -> Outcome | None:
        """Returns how the job ended. An unreadable outcome is this job's failure, and must not hold up the others."""
        try:
            return Outcome.read(self.outcome_file)
        except InputError as error:
            return Outcome(status="failed", message=str(error), input_error=True)

    def reserve_outcome(self) -> None:
        """Reserves disk space for the outcome, so that even a full disk can be reported."""
        (self.path / ".reserve").write_bytes(os.urandom(32_768))

    def finish(self, outcome: Outcome) -> None:
        (self.path / ".reserve").unlink(missing_ok=True)
        outcome.write(self.outcome_file)

    def log_tail(self, size: int = 60_000) -> str:
        return read_tail(self.log, size)
