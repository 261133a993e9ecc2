"""What the GPU check does with faults and figures. CI runs the whole of it at toy sizes."""

import os
import time
from contextlib import closing

import psutil
import pytest

from benchmarks.race import Lap, standing
from benchmarks.worker import FailedError, Worker


def test_the_check_goes_on_past_an_error_a_crash_and_a_hang(tmp_path):
    faults = {"ValueError: invalid literal": (int, "x"), "Broken": (os.abort,), "stopped after 2 s": (time.sleep, 600)}
    with closing(Worker(tmp_path / "log", time.monotonic() + 300)) as worker:
        for words, call in faults.items():
            spoilt = worker.call(60, os.getpid)
            with pytest.raises(FailedError, match=words):
                worker.call(2 if "stopped" in words else 60, *call)
            assert worker.call(60, os.getpid) != spoilt and not psutil.pid_exists(spoilt)
    assert "Traceback" in (tmp_path / "log").read_text()


def test_nothing_starts_after_the_deadline(tmp_path):
    with pytest.raises(FailedError, match="the time was up"):
        Worker(tmp_path / "log", time.monotonic()).call(60, os.getpid)


def test_ours_stands_against_the_faster_trl_and_its_memory():
    def lap(seconds, memory):
        return Lap(24, 1.0, seconds, memory, 120.0, ())

    laps = {"ours": lap(2, 12), "trl-4": lap(9, 20), "trl-8": lap(6, 10), "padded-4": lap(1, 1)}
    assert standing("multi-turn", laps, 100) == (
        "Multi-turn: 3.00 times TRL's best (target 2: met), in 120% of its memory (MISSED), "
        "at 60% of the rate (target 50%: met)."
    )
    assert standing("rankings", laps, 200).count("MISSED") == 3
    assert "nothing to compare" in standing("rankings", {"ours": laps["ours"]}, 100)
