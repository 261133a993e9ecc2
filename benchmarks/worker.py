"""Calls in another process, within a deadline. One that fails, hangs or crashes costs that process and nothing else.

A fault on a GPU can spoil all later work of its process, so the call after a failure gets a new one.
"""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")


class FailedError(Exception):
    """It says why, in one line."""


class Worker:
    def __init__(self, log: Path, deadline: float) -> None:
        """All that the calls print goes to `log`. The `deadline` is on the clock of `time.monotonic`."""
        self._log, self._deadline = log, deadline
        self._pool: ProcessPoolExecutor | None = None
        self._pid = 0

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def call(self, limit: float, function: Callable[..., T], *arguments: Any) -> T:
        if (limit := min(limit, self.seconds_left)) <= 0:
            raise FailedError("not run: the time was up")
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._pid = self._pool.submit(_begin, self._log).result()
        try:
            return self._pool.submit(function, *arguments).result(limit)
        except Exception as error:
            self.close()
            with self._log.open("a") as log:
                print(error.__cause__ or error, file=log)
            text = str(error).strip().partition("\n")[0][:400]
            if isinstance(error, TimeoutError) and not text:
                raise FailedError(f"stopped after {limit:.0f} s") from None
            raise FailedError(text if isinstance(error, FailedError) else f"{type(error).__name__}: {text}") from None

    def close(self) -> None:
        if self._pool is None:
            return
        with suppress(psutil.NoSuchProcess):
            own = psutil.Process(self._pid)
            for process in (*own.children(recursive=True), own):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._pool.shutdown()
        self._pool = None


def _begin(log: Path) -> int:
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    return os.getpid()
