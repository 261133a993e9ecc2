"""Holds torch to the CPU cores that other processes leave free.

Its threads wait for each other at every operation, so beside a run on the same cores a step takes ten times as long.
"""

import time

import psutil
import torch

_INTERVAL_SECONDS = 0.5


class ThreadLimit:
    def __init__(self) -> None:
        self._max_threads, self._process = torch.get_num_threads(), psutil.Process()
        self._measured_at = 0.0
        self._count_other_cores()  # psutil measures from one call to the next.

    def update(self) -> None:
        if time.monotonic() - self._measured_at > _INTERVAL_SECONDS:
            free = round((psutil.cpu_count() or 1) - self._count_other_cores())
            torch.set_num_threads(max(1, min(self._max_threads, free)))

    def _count_other_cores(self) -> float:
        self._measured_at = time.monotonic()
        return (sum(psutil.cpu_percent(percpu=True)) - self._process.cpu_percent()) / 100
