"""Checks a GPU in under 8 minutes, with no network: the tests of the CUDA path, and then the benchmark."""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.race import race
from benchmarks.worker import FailedError, Worker

ROOT = Path(__file__).resolve().parents[1]
SECONDS, FOR_THE_TESTS, FOR_A_CHECK = 460, 220, 100
_TOY_TITLE = "# A rehearsal of the GPU check, at toy sizes on the CPU. Its figures and verdicts mean nothing"
CHECKS = {  # The words that pick each one's tests in tests/gpu.
    "Scores and gradients equal the stock model's, in bf16": "equal and bf16",
    "The same in fp16": "equal and fp16",
    "The fallbacks for attention": "fallback",
    "QLoRA": "quantized",
    "Running out of memory": "out_of_memory",
    "A queued run, on the GPU that NVML names": "queued",
    "Generation": "answers",
    "A merge": "merged",
}


class _Results:
    """A plugin for pytest."""

    def __init__(self) -> None:
        self.passed, self.skipped = 0, ""
        self.failed: list[str] = []

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.passed += report.passed and report.when == "call"
        if report.skipped:
            self.skipped = report.longrepr[2]
        if report.failed:
            cause = getattr(report.longrepr, "reprcrash", None)
            self.failed.append(f"{report.head_line}: {cause.message if cause else 'see the log'}")


def reach_the_gpu() -> None:
    from llm_studio.models.runtime import pick_device

    pick_device("cuda")


def run_tests(words: str, toy: bool) -> str:
    import pytest

    results, options = _Results(), ["--quiet", "--tb=short", "-p", "no:cacheprovider", *["--toy"] * toy]
    status = pytest.main([str(ROOT / "tests" / "gpu"), "-m", "gpu", "-k", words, *options], [results])
    if results.failed:
        raise FailedError(f"{len(results.failed)} of {len(results.failed) + results.passed}; {results.failed[0]}")
    if status:
        raise FailedError(f"pytest ended with status {int(status)}")
    return f"passed: {results.passed}" if results.passed else results.skipped


def check(log: Path, *, toy: bool) -> Iterator[str]:
    """The report, a line at a time."""
    started = time.monotonic()
    yield from (_TOY_TITLE if toy else "# GPU check", "")
    with closing(Worker(log, started + FOR_THE_TESTS)) as worker:
        try:
            if not toy:
                worker.call(FOR_A_CHECK, reach_the_gpu)
        except FailedError as error:
            yield f"FAILED: there is no GPU to check. {error}"
            return
        yield from ("| Check | Result |", "|---|---|")
        for title, words in CHECKS.items():
            try:
                yield f"| {title} | {worker.call(FOR_A_CHECK, run_tests, words, toy)} |"
            except FailedError as error:
                yield f"| {title} | FAILED: {error} |"
    with closing(Worker(log, started + SECONDS)) as worker:
        yield from race(worker, toy=toy)
    yield from ("", f"It took {time.monotonic() - started:.0f} s. The details are in {log.name}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"), help="the report; its log goes beside it")
    parser.add_argument("--toy", action="store_true", help="on the CPU at toy sizes, which tests only the check itself")
    options = parser.parse_args()
    # The processes that it starts find the package here, whether or not it is installed.
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    os.environ.update(PYTHONPATH=paths, HF_HUB_OFFLINE="1", TRL_EXPERIMENTAL_SILENCE="1")
    (log := options.output.resolve().with_suffix(".log")).write_text("")
    with options.output.open("w", buffering=1) as report:
        for line in check(log, toy=options.toy):
            print(line, file=report)
            print(line, flush=True)
    sys.exit("FAILED" in options.output.read_text())


if __name__ == "__main__":
    main()
