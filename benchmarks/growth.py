"""Time and peak memory of importing and of training, at one size and at ten times that size."""

import argparse
import csv
import json
import multiprocessing
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

import llm_studio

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


def work(path: Path, model: str | None) -> float:
    started = time.perf_counter()
    if model is None:
        llm_studio.Studio(path.with_name("home")).datasets.add(path)
        return time.perf_counter() - started
    llm_studio.train(
        {"model": {"name": model}, "data": {"train": str(path), "validation_fraction": 0}}, path.with_name("run")
    )
    return json.loads(path.with_name("run").joinpath("metrics.jsonl").read_text().splitlines()[-1])["elapsed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="measure training with this tiny model, in place of importing")
    model = parser.parse_args().model
    cases = (
        [(".jsonl", 200, 5), (".jsonl", 2000, 5)]
        if model
        else [(".csv", 10_000, 80), (".csv", 100_000, 80), (".jsonl", 100_000, 80)]
    )
    print("| Pairs | File | Seconds | Peak memory |\n|---|---|---|---|")
    for suffix, count, words in cases:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            write_pairs(path := Path(folder, f"pairs{suffix}"), count, words)
            result, peak = pool.submit(work, path, model), 0
            while not result.done():
                peak = max(peak, *(child.memory_info().rss for child in psutil.Process().children()))
                time.sleep(0.05)
            print(
                f"| {count:,} | {suffix[1:]}, {path.stat().st_size / 1e6:.1f} MB | {result.result():.1f} "
                f"| {peak / 1e6:,.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
