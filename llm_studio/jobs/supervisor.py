"""The loop that runs the queue. A file lock elects one supervisor a workspace, and any process can take over."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from llm_studio.jobs import processes
from llm_studio.jobs.queue import JobQueue
from llm_studio.jobs.watchdog import Watchdog
from llm_studio.models.hardware import Gpu, find_gpus
from llm_studio.records.job_folder import JobFolder
from llm_studio.store.workspace import Workspace
from llm_studio.utils.fork_client import keep_warm
from llm_studio.utils.subprocesses import start_process

_TICK_SECONDS = 0.3
_STARTUP_SECONDS = 5.0
log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, workspace: Workspace, gpus: Callable[[], Sequence[Gpu]] = find_gpus) -> None:
        self.workspace, self.queue, self.gpus = workspace, JobQueue(workspace), gpus
        self._known_gpus: Sequence[Gpu] = []
        self._running: list[JobFolder] = []
        self._has_new_work = threading.Event()
        self._watchdog = Watchdog()
        self._is_serving = False
        self._detached_at = 0.0
        self._lock = FileLock(workspace.supervisor_lock, thread_local=False)

    def run(self, until: threading.Event) -> None:
        """Supervises, or stands by while another process does, and keeps a fork server ready for the jobs."""
        self._is_serving = True
        environment = processes.build_environment(self.workspace)
        threading.Thread(target=keep_warm, args=(environment, until), daemon=True).start()
        try:
            while not until.is_set():
                if self._try_lock():
                    self._tick()
                self._wait_for_next_tick()
        finally:
            self._is_serving = False
            self._lock.release(force=True)

    def drain(self) -> None:
        """Supervises until the queue is empty. Work that arrives just then is seen by the outer loop."""
        while self.workspace.home.is_dir() and self.queue.has_work() and self._try_lock():
            while self.workspace.home.is_dir() and self._tick():
                self._wait_for_next_tick()
            self._lock.release(force=True)

    def ensure_running(self, *, eager: bool = True) -> None:
        """Makes sure that queued work is being supervised, by a detached process if there is no server.

        A caller that polls is not `eager`: it gives the last such process time to start.
        """
        if eager:
            self._has_new_work.set()
        if self._is_serving or (not eager and time.monotonic() < self._detached_at + _STARTUP_SECONDS):
            return
        if self.queue.has_work() and self._try_lock():
            self._lock.release(force=True)
            self._detached_at, home = time.monotonic(), self.workspace.home
            start_process(__name__, [home], processes.build_environment(self.workspace), log=home / "supervisor.log")

    def _try_lock(self) -> bool:
        """Returns whether this process is elected. It waits a moment, since `ensure_running` takes the lock to look."""
        try:
            return self._lock.is_locked or bool(self._lock.acquire(timeout=0.03, poll_interval=0.01))
        except Timeout:
            return False

    def _tick(self) -> bool:
        """Advances the queue, and returns whether it had work."""
        self._running = []
        try:
            if not self.queue.has_work():
                return False
            self._known_gpus = self.gpus() or self._known_gpus  # A passing NVML error must not fail every waiting job.
            for folder in self._watchdog.find_hung(self.queue.list_stopping()):
                processes.kill_job(folder)
            self.queue.advance(self._known_gpus)
            self._running = self.queue.list_running()
        except Exception:  # A full disk, say. The next tick starts again from what is on record.
            log.exception("The queue could not advance")
        return True

    def _wait_for_next_tick(self) -> None:
        """Returns early when this process queues work, or a job ends."""
        deadline = time.monotonic() + _TICK_SECONDS
        while not self._has_new_work.wait(0.05 if self._running else _TICK_SECONDS) and time.monotonic() < deadline:
            with suppress(OSError):
                if any(folder.has_ended() for folder in self._running):
                    break
        self._has_new_work.clear()


def main() -> None:
    Supervisor(Workspace(Path(sys.argv[1]))).drain()


if __name__ == "__main__":
    main()
