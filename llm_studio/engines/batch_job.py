"""A job in a cluster's batch scheduler. This is the part that is the same for any scheduler."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple, TypeVar

from llm_studio.engines.remote_folder import RemoteFolder
from llm_studio.engines.shell import UnreachableError
from llm_studio.errors import RunError
from llm_studio.records.clusters import RemoteJob
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.job_log import log
from llm_studio.settings.clusters import ClusterSettings
from llm_studio.settings.config import HardwareSettings
from llm_studio.utils.files import default_home

T = TypeVar("T")
_MAX_RETRY_SECONDS, _MAX_STATUS_SECONDS, _MAX_POLL_SECONDS = 60, 30, 5


class RefusedError(RunError):
    """The scheduler did not take the job."""


class BatchStatus(NamedTuple):
    is_active: bool
    is_running: bool
    description: str  # In the scheduler's words, with its reason for waiting.
    was_killed: bool = False  # The scheduler ended it, and not its own script.


class BatchJob(ABC):
    """A job's folder on the cluster, and its attempts there. `local` is the folder of the job that follows it."""

    programs: ClassVar[tuple[str, ...]]  # The scheduler's commands.

    def __init__(self, remote: RemoteJob, local: JobFolder, *, max_tries: int | None = None) -> None:
        """Without `max_tries`, it waits for the cluster for ever, and takes up any correction of its settings."""
        self.remote, self.local, self._max_tries = remote, local, max_tries
        self.folder = RemoteFolder(remote)

    @staticmethod
    @abstractmethod
    def training_script(cluster: ClusterSettings | None, hardware: HardwareSettings, name: str) -> bytes:
        """Returns the script that trains a bundle from its folder. A file named `stop` there keeps it from going on."""

    @abstractmethod
    def submit(self, hardware: HardwareSettings, *, time_limit: str | None = None, gives_way: bool = False) -> None:
        """Submits the folder's script, unless this attempt has been. Raises RefusedError with the scheduler's words.

        A job that `gives_way` waits behind the account's other jobs.
        """

    @abstractmethod
    def status(self) -> BatchStatus: ...

    @abstractmethod
    def cancel(self) -> None: ...

    @abstractmethod
    def read_log(self) -> str:
        """Returns the end of what the scheduler and the script have printed since the job last started."""

    @abstractmethod
    def find_own_errors(self, output: str) -> list[str]:
        """Returns the lines of the log in which the scheduler says why it ended the job or a task."""

    def find_missing_programs(self, *others: str) -> list[str]:
        names = " ".join([*self.programs, "tar", "sha256sum", "base64", "llm-studio", *others])
        script = f"for name in {names}; do command -v $name > /dev/null || echo $name; done"
        return self.folder.shell.run(script, with_setup=True).split()

    def retrying(self, call: Callable[[], T], *, tries: int | None = None) -> T:
        """Calls again for as long as the cluster cannot be reached, and meanwhile says so in the job's progress."""
        failures, started = 0, time.monotonic()
        while True:
            try:
                result = call()
            except UnreachableError as error:
                if (failures := failures + 1) == (tries or self._max_tries):
                    raise
                if failures == 1:
                    log.info("%s", error)
                self.report(cluster_status=f"No contact with {self.remote.cluster.name}, so trying again. {error}")
                time.sleep(min(_MAX_RETRY_SECONDS, 0.5 + (time.monotonic() - started) / 5))
                if not self._max_tries:
                    self.use_latest_settings()
            else:
                if failures:
                    log.info("%s answers again.", self.remote.cluster.name)
                    self.report(cluster_status=None)
                return result

    def use_latest_settings(self) -> None:
        self.remote = self.remote.with_latest_settings(default_home())
        self.folder.connect(self.remote)

    def report(self, **changes: object) -> None:
        self.local.write_progress(self.local.progress().with_changes(**changes))

    def follow(self, poll: Callable[[BatchStatus], bool]) -> BatchStatus:
        """Returns once the job has ended. `poll` is called every few seconds, and says whether the end may be near.

        The scheduler is shared, so it is asked ever less often while its answer stays the same.
        """
        status, changed_at = self.retrying(self.status), time.monotonic()
        log.info("%s", status.description)
        asked_at, was_ending = changed_at, False
        while status.is_active:
            if (is_ending := self.retrying(partial(poll, status))) and not was_ending:
                changed_at = time.monotonic()
            age, was_ending = time.monotonic() - changed_at, is_ending
            time.sleep(min(_MAX_POLL_SECONDS, 0.3 + age / 20))
            if time.monotonic() > asked_at + min(_MAX_STATUS_SECONDS, age / 5):
                latest, asked_at = self.retrying(self.status), time.monotonic()
                if latest != status:
                    status, changed_at = latest, asked_at
                    log.info("%s", status.description)
        return status

    def cancel_and_wait(self) -> None:
        """Cancels the job, and waits until it can write no more."""

        def cancel(_: BatchStatus) -> bool:
            self.cancel()
            return True

        if self.remote.attempt:
            self.follow(cancel)

    def delete(self) -> None:
        self.cancel_and_wait()
        self.retrying(self.folder.remove)
