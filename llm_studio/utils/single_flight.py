"""Lets many threads that ask the same question share one answer, so that a crowd costs about as much as one."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_MAX_KEYS = 64


class SingleFlight:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[Hashable, tuple[float, Future[Any]]] = {}  # With the time at which each call began.

    def call(self, key: Hashable, function: Callable[[], T], *, since: float) -> T:
        """Returns or raises what a call did that began after `since`, a `time.monotonic()`. One runs at a time."""
        with self._lock:
            if key not in self._latest or self._latest[key][0] < since:
                if len(self._latest) >= _MAX_KEYS:
                    self._latest.clear()
                self._latest[key] = time.monotonic(), Future()
                try:
                    self._latest[key][1].set_result(function())
                except Exception as error:
                    self._latest[key][1].set_exception(error)
            return self._latest[key][1].result()
