"""Time and peak memory of importing and of training, at one size and at ten times that size."""

import argparse
import csv
import json
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

import llm_studio
from llm_studio.records.run_folder import RunFolder

_WORDS = [f"word{number}" for number in range(2000)] + ["café", "“so”"]


def write_pairs(path: Path, count: int, words: int) -> None:
    dice = random.Random(0)
    rows = (
        {name: " ".join(dice.choices(_WORDS, k=words)) for name in ("prompt", "chosen", "rejected")}
        for _ in range(count)
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["prompt", "chosen", "rejected"])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def import_table(path: Path) -> float:
    started = time.perf_counter()
    llm_studio.Studio().datasets.add(path)
    return time.perf_counter() - started


def epoch(path: Path, model: str) -> float:
    run = RunFolder(path.with_name("run"))
    llm_studio.train({"model": {"name": model}, "data": {"train": str(path), "validation_fraction": 0}}, run.path)
    return run.training_seconds() or 0.0


def first_step(path: Path, model: str) -> float:
    """From the call, with its imports, until step 1 of a trial of two steps is on record."""
    run, started = RunFolder(path.with_name("run")), time.perf_counter()
    settings = {"model": {"name": model}, "data": {"train": str(path)}, "training": {"max_steps": 2}}
    with ThreadPoolExecutor(1) as pool:
        trial = pool.submit(lambda: llm_studio.train(settings, run.path))
        while not (run.progress().step or trial.done()):
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        trial.result()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="measure training with this tiny model, in place of importing")
    model = parser.parse_args().model
    cases: list[tuple[str, Callable[[Path], float], str, int, int]]
    if model:
        cases = [("An epoch", partial(epoch, model=model), ".jsonl", count, 5) for count in (200, 2000)]
        cases += [("To step 1 of 2", partial(first_step, model=model), ".csv", count, 80) for count in (6000, 60_000)]
    else:
        sizes = [(".csv", 10_000), (".csv", 100_000), (".jsonl", 100_000)]
        cases = [("Import", import_table, suffix, count, 80) for suffix, count in sizes]
    print("| Work | Pairs | File | Seconds | Peak memory |\n|---|---|---|---|---|")
    for name, work, suffix, count, words in cases:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            os.environ["LLM_STUDIO_HOME"] = str(Path(folder, "home"))  # No reference score comes from a cache.
            write_pairs(path := Path(folder, f"pairs{suffix}"), count, words)
            result, peak = pool.submit(work, path), 0
            while not result.done():
                peak = max(peak, *(child.memory_info().rss for child in psutil.Process().children()))
                time.sleep(0.05)
            print(
                f"| {name} | {count:,} | {suffix[1:]}, {path.stat().st_size / 1e6:.1f} MB | {result.result():.1f} "
                f"| {peak / 1e6:,.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
