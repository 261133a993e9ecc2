"""Time and peak memory of importing, browsing, refusing and training, as the data grows. Tables get 2 GB."""

import argparse
import csv
import json
import multiprocessing
import os
import random
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil

import llm_studio
from benchmarks import table_operations as tables
from llm_studio.records.run_folder import RunFolder

_WORDS = [f"word{number}" for number in range(2000)] + ["café", "“so”"]
_MEMORY_CAP = 2 * 10**9


class GrowthCase(NamedTuple):
    title: str
    file: str
    write: Callable[[Path], None]
    operation: Callable[[Path], float]  # It returns its seconds.
    is_stored: bool = False  # Whether the file is imported first, as dataset 1.


def write_pairs(path: Path, count: int, words: int) -> None:
    rng = random.Random(0)
    rows = (
        {name: " ".join(rng.choices(_WORDS, k=words)) for name in ("prompt", "chosen", "rejected")}
        for _ in range(count)
    )
    if write := {".parquet": pd.DataFrame.to_parquet, ".xlsx": pd.DataFrame.to_excel}.get(path.suffix):
        write(pd.DataFrame(rows), path, index=False)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["prompt", "chosen", "rejected"])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def time_epoch(path: Path, model: str) -> float:
    run = RunFolder(path.with_name("run"))
    llm_studio.train({"model": {"name": model}, "data": {"train": str(path), "validation_fraction": 0}}, run.path)
    return run.training_seconds() or 0.0


def time_to_first_step(path: Path, model: str) -> float:
    """Returns the seconds from the call, with its imports, until step 1 of a run of two steps is on record."""
    run, started = RunFolder(path.with_name("run")), time.perf_counter()
    settings = {"model": {"name": model}, "data": {"train": str(path)}, "training": {"max_steps": 2}}
    with ThreadPoolExecutor(1) as pool:
        trial = pool.submit(lambda: llm_studio.train(settings, run.path))
        while not (run.progress().step or trial.done()):
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        trial.result()
    return seconds


def list_cases(model: str | None) -> list[GrowthCase]:
    def pairs(count: int, words: int = 80) -> Callable[[Path], None]:
        return partial(write_pairs, count=count, words=words)

    if model:
        epoch, start = partial(time_epoch, model=model), partial(time_to_first_step, model=model)
        epochs = [GrowthCase(f"An epoch, {n:,} pairs", "t.jsonl", pairs(n, 5), epoch) for n in (200, 2000)]
        return epochs + [GrowthCase(f"To step 1 of 2, {n:,} pairs", "t.csv", pairs(n), start) for n in (6000, 60_000)]
    sizes = [("t.csv", 10_000), ("t.csv", 100_000), ("t.jsonl", 100_000)]
    large, chain, text_files = pairs(60_000), tables.write_branching_chain, ("t.csv", "t.jsonl")
    all_files = (*text_files, "t.parquet", "t.xlsx")
    return [
        *(GrowthCase(f"Import {n:,} pairs", name, pairs(n), tables.import_table) for name, n in sizes),
        *(GrowthCase("Open the columns of 60,000", name, large, tables.open_columns) for name in all_files),
        GrowthCase("Change a column", "t.csv", large, tables.change_column),
        GrowthCase("Open the audit of 60,000", "t.csv", large, tables.open_audit, is_stored=True),
        GrowthCase("Search them", "t.csv", large, tables.search, is_stored=True),
        GrowthCase("Check 10,000 by six rules", "t.csv", pairs(10_000), tables.check_rules, is_stored=True),
        GrowthCase("Find habits, and their rows among 60,000", "t.csv", large, tables.trace_habits, is_stored=True),
        GrowthCase("Append 50 to them", "t.csv", large, tables.append, is_stored=True),
        GrowthCase("Import a chain of 1,600 rows", "t.csv", partial(chain, rows=1600), tables.import_table),
        GrowthCase("Import a sheet with a stray last cell", "t.xlsx", tables.write_stray_cell, tables.import_table),
        GrowthCase("Refuse a chain of 16,000 rows", "t.csv", partial(chain, rows=16_000), tables.refuse),
        *(GrowthCase("Refuse 2,000,001 rows", name, tables.write_too_many, tables.refuse) for name in text_files),
        GrowthCase("Refuse Parquet that expands to 4 GB", "t.parquet", tables.write_expanding, tables.refuse),
        GrowthCase("Refuse nine levels of aliases", "c.yaml", tables.write_aliases, tables.refuse),
    ]


def measure_isolated(operation: Callable[[Path], float], path: Path, *, is_capped: bool = True) -> tuple[float, int]:
    """Returns the operation's seconds and its peak memory."""
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), cap if is_capped else None) as pool:
        result, peak = pool.submit(operation, path), 0
        while not result.done():
            peak = max(peak, *(child.memory_info().rss for child in psutil.Process().children()))
            time.sleep(0.02)
        return result.result(), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="measure training with this tiny model, in place of the work on tables")
    parser.add_argument("--only", default="", help="run only the cases whose title has these words")
    print("| Work | File | Seconds | Peak memory |\n|---|---|---|---|")
    arguments = parser.parse_args()
    model = arguments.model
    for case in (case for case in list_cases(model) if arguments.only in case.title):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["LLM_STUDIO_HOME"] = str(Path(folder, "home"))  # No reference score comes from a cache.
            case.write(path := Path(folder, case.file))
            if case.is_stored:
                measure_isolated(tables.import_table, path)
            seconds, peak = measure_isolated(case.operation, path, is_capped=not model)
            file = f"{path.suffix[1:]}, {path.stat().st_size / 1e6:.1f} MB"
            print(f"| {case.title} | {file} | {seconds:.2f} | {peak / 1e6:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
