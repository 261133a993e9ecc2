"""Pairs a second and peak memory: Preference Studio beside TRL and a plain loop, on the same pairs and model."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from statistics import median

import torch

from benchmarks import workloads
from benchmarks.contenders import BATCH, MALLOC, MAX_LENGTH, TRL_VARIANTS, Trial
from llm_studio.data.writers import to_jsonl
from llm_studio.encoding.loading import encoder_for
from llm_studio.files import read_json
from llm_studio.models.pretrained import DTYPES, Pretrained
from llm_studio.models.ref import ModelRef
from llm_studio.models.runtime import pick_device, pick_precision
from llm_studio.scoring.layouts import SHARED, distinct
from llm_studio.scoring.packing import pack
from llm_studio.settings.config import OBJECTIVES, LengthSettings, TrainingSettings
from llm_studio.training.plan import EpochPlan
from llm_studio.training.units import make_units


def product_rate(device: str, precision: str) -> float:
    """The best of several large matrix products, in FLOP a second."""
    size = 8192 if device == "cuda" else 1024
    matrix, best = torch.randn(size, size, device=device, dtype=DTYPES[precision]), 0.0
    for _ in range(40):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best


def needed_flop(model: str, workload: workloads.Workload, name: str) -> tuple[float, float]:
    """The products that our tokens need, after sharing: with the frozen weights, and in causal attention.

    LoRA's products, and any that we recompute or mask, are not counted.
    """
    source, objective = Pretrained.find(ModelRef(base=model)), OBJECTIVES[name]()
    encoder = encoder_for(source, LengthSettings(max_length=MAX_LENGTH), workload.examples)
    units = make_units(encoder.encode(workload.examples)[0], objective, MAX_LENGTH, 0)
    sizes = source.config
    width = getattr(sizes, "head_dim", None) or sizes.hidden_size // sizes.num_attention_heads
    attention = 2 * width * (sizes.num_attention_heads + sizes.num_key_value_heads)
    body = 2 * sizes.hidden_size * sizes.num_hidden_layers * (attention + 3 * sizes.intermediate_size)
    scored = [[t for unit in units for t in unit.scored]] if objective.needs_reference else []
    trained = []
    for _, step in EpochPlan(units, TrainingSettings(batch_size=BATCH)).after(0):
        trained.append([t for unit in step for t in unit.trained])
        if mismatched := [unit.mismatched for unit in step if unit.mismatched is not None]:
            scored.append(mismatched)
    # A backward pass repeats each product with a frozen weight once, and each of attention's twice.
    passes = scored + 2 * trained
    answers = sum(len(tokens.answer) for each in passes for tokens in distinct(each))
    frozen = body * sum(SHARED.cost(each) for each in passes) + 2 * sizes.hidden_size * sizes.vocab_size * answers
    keys_seen = sum(int((pack(each, torch.device("cpu")).positions + 1).sum()) for each in passes + trained)
    return frozen, 4 * sizes.num_attention_heads * width * sizes.num_hidden_layers * keys_seen


def measure(options: argparse.Namespace, contender: str, workload: workloads.Workload) -> dict[str, float] | None:
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "pairs.jsonl")).write_bytes(to_jsonl(workload.examples))
        shared = (options.objective, options.precision, options.device, options.checkpointing)
        trial = Trial(contender, options.model, str(data), *shared, folder)
        command = [sys.executable, "-m", "benchmarks.contenders", json.dumps(asdict(trial))]
        # A workspace of its own, so that no reference score comes from a cache.
        environment = os.environ | {"LLM_STUDIO_HOME": folder} | (MALLOC if "+malloc" in contender else {})
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            print(f"{contender} failed with status {done.returncode}:\n{done.stderr[-1500:]}", file=sys.stderr)
        return read_json(Path(folder, "result.json"))


def compare(options: argparse.Namespace, workload: workloads.Workload) -> bool:
    """Prints the table, and returns whether every run ended well."""
    runs, rates, contenders = defaultdict(list), [], options.contenders.split(",")
    for _ in range(options.repeats):  # Turn about, so that a slow minute falls on all alike.
        rates.append(product_rate(options.device, options.precision))
        for contender in contenders:
            if result := measure(options, contender, workload):
                runs[contender].append(result)
    seconds = {name: median(run["seconds"] for run in results) for name, results in runs.items()}
    print(
        f"\n{workload.name}: {len(workload.examples)} pairs, {options.objective}, {options.precision}, {options.device}"
    )
    print(
        "| Contender | Pairs a second | Ours is faster by | Peak memory | Seconds of each run |\n|---|---|---|---|---|"
    )
    for name, results in runs.items():
        ratio = f"{seconds[name] / seconds['ours']:.2f}x" if name != "ours" and "ours" in seconds else ""
        memory = median(run["memory"] for run in results) / 2**30
        each = ", ".join(f"{run['seconds']:.1f}" for run in results)
        print(f"| {name} | {len(workload.examples) / seconds[name]:.3f} | {ratio} | {memory:.2f} GiB | {each} |")
    if "ours" in seconds:
        frozen, attention = needed_flop(options.model, workload, options.objective)
        possible = seconds["ours"] * median(rates)
        print(
            f"Ours reaches {frozen / possible:.0%} of the matrix-product rate, {median(rates) / 1e9:.0f} GFLOP/s; "
            f"{(frozen + attention) / possible:.0%} with attention's products.",
            flush=True,
        )
    return sum(map(len, runs.values())) == options.repeats * len(contenders)


def main() -> None:
    device = pick_device()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", help="FILE, or FILE:all for every comparison of a prompt; none: made-up data"
    )
    parser.add_argument("--model", help="default: SmolLM2-135M-Instruct, or on CUDA a random 1B model")
    parser.add_argument("--objective", default="dpo", choices=["dpo", "cpo", "kto"])
    parser.add_argument("--pairs", type=int, default=256 if device == "cuda" else 8)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--contenders",
        default="ours,plain,trl,trl-1" + ",trl-4,trl-8" * (device == "cuda"),
        help=f"trl has TRL's defaults, and trl-N takes N pairs at a time; add any of +{' +'.join(TRL_VARIANTS)}",
    )
    parser.add_argument("--precision", default=pick_precision(device), choices=list(DTYPES))
    parser.add_argument("--checkpointing", action="store_true", help="activation checkpointing for all contenders")
    options = parser.parse_args(namespace=argparse.Namespace(device=device))
    with tempfile.TemporaryDirectory() as folder:
        if not options.model:
            options.model = (
                workloads.random_model(Path(folder)) if device == "cuda" else "HuggingFaceTB/SmolLM2-135M-Instruct"
            )
        chosen = [workloads.from_file(file, options.pairs) for file in options.files]
        ended_well = [compare(options, workload) for workload in chosen or workloads.synthetic(options.pairs)]
    if not all(ended_well):
        raise SystemExit("Some runs failed, and are missing from the tables.")


if __name__ == "__main__":
    main()
