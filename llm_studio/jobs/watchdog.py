"""Tells a job that is saving its work after Stop from one that will never hear the request."""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from llm_studio.jobs import processes
from llm_studio.records.job_folder import JobFolder

_SUSPENDED_SECONDS = 2.0
_SILENT_SECONDS = 10.0  # Saving may wait a little for the network.
_WORK_SECONDS = 0.3  # Processor time that polling threads alone do not reach in that while.


class _Sign(NamedTuple):
    at: float
    processor_seconds: float
    told_at: int  # When it last wrote its progress, as it does while it waits for replies that are paid for.


class Watchdog:
    def __init__(self) -> None:
        self._signs: dict[JobFolder, _Sign] = {}  # The last sign of life.

    def hung(self, stopping: list[JobFolder]) -> list[JobFolder]:
        """Call it often, with every job that has been asked to stop."""
        self._signs = {folder: sign for folder, sign in self._signs.items() if folder in stopping}
        return [folder for folder in stopping if self._is_hung(folder)]

    def _is_hung(self, folder: JobFolder) -> bool:
        states, used = set(), 0.0
        for process in processes.members(folder):
            with suppress(psutil.Error):
                states.add(process.status())
                used += process.cpu_times().user + process.cpu_times().system
        if not states:  # It is not ours to watch: the command line or an earlier release started it.
            return False
        now, told_at = time.monotonic(), folder.progress_written_at()
        last = self._signs.setdefault(folder, _Sign(now, used, told_at))
        if psutil.STATUS_STOPPED in states:  # Its other processes may spin while they wait for it.
            return now - last.at > _SUSPENDED_SECONDS
        has_worked = abs(used - last.processor_seconds) > _WORK_SECONDS
        if psutil.STATUS_DISK_SLEEP in states or has_worked or told_at != last.told_at:
            self._signs[folder] = _Sign(now, used, told_at)
        return now - self._signs[folder].at > _SILENT_SECONDS
