"""How long work tells its progress, and hears Stop."""

import time

from llm_studio.records.job_folder import JobFolder


class Stopped(Exception):
    """The user asked for it. What was done so far has been kept."""


class Reporter:
    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._progress, self._told_at = folder.progress().with_changes(seconds_left=None), 0.0

    def tell(self, phase: str, share: float = 0.0) -> None:
        """Cheap enough to call for every token."""
        if phase != self._progress.phase or time.monotonic() > self._told_at + 0.3:
            self._progress, self._told_at = self._progress.with_changes(phase=phase, share=share), time.monotonic()
            self._folder.write_progress(self._progress)
        self.heed_stop()

    def heed_stop(self) -> None:
        if self._folder.stop_requested():
            raise Stopped
