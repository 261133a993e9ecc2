"""The GPU check's benchmark: who runs on what, and how ours stands against its targets. It imports no torch."""

import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

from benchmarks.worker import FailedError, Worker

GIB = 2**30
RATIOS = {"multi-turn": 2.0, "rankings": 5.0}  # Against TRL's best, in no more memory.
SHARE = 0.5  # Of the measured rate of matrix products.
_FOR_A_RUN = 70


class Card(NamedTuple):
    words: str
    device: str
    precision: str
    memory: int
    rate: float  # FLOP a second.


class Heat(NamedTuple):
    """What all the contenders of one table get."""

    size: str
    folder: str
    at_once: tuple[int, int]  # The pairs in a pass of the baselines. TRL tries both.
    checkpointing: bool
    quantized: bool


class Lap(NamedTuple):
    pairs: int
    preparing: float
    seconds: float
    memory: int
    flop: float  # What our tokens need.
    notes: tuple[str, ...]


def race(worker: Worker, *, toy: bool) -> Iterator[str]:
    try:
        card = worker.call(_FOR_A_RUN, on_the_card, "describe", toy)
    except FailedError as error:
        yield from ("", f"The benchmark FAILED to start: {error}")
        return
    yield from ("", f"{card.words} Matrix products in {card.precision}: {card.rate / 1e12:.3g} TFLOP/s.")
    for name in ("1B", "8B"):
        with tempfile.TemporaryDirectory() as folder:
            yield from _table(worker, card, _heat(name, folder, card, toy=toy))


def on_the_card(name: str, *arguments: Any) -> Any:
    """Only the worker imports torch, and so only it holds the GPU."""
    return getattr(import_module("benchmarks.laps"), name)(*arguments)


def _heat(name: str, folder: str, card: Card, *, toy: bool) -> Heat:
    is_large, gib = name == "8B", card.memory / GIB
    if toy:  # One of each kind.
        return Heat("toy", folder, (1, 2), checkpointing=is_large, quantized=is_large)
    if is_large:
        return Heat(name, folder, (1, 2), checkpointing=gib < 70, quantized=gib < 30)
    return Heat(name, folder, (4, 8) if gib >= 70 else (1, 2), checkpointing=gib < 20, quantized=False)


def _table(worker: Worker, card: Card, heat: Heat) -> Iterator[str]:
    settings = ["QLoRA" if heat.quantized else "LoRA", *["checkpointing"] * heat.checkpointing]
    yield from ("", f"## DPO on a random {heat.size} model: {', '.join(settings)}", "")
    try:
        worker.call(2 * _FOR_A_RUN, on_the_card, "make_model", card, heat)
    except FailedError as error:
        yield f"Making the model FAILED: {error}"
        return
    yield from ("| Pairs | Contender | Pairs a second | Preparing, s | Peak GiB |", "|---|---|---|---|---|")
    remarks: list[str] = []
    for workload in RATIOS:
        laps: dict[str, Lap] = {}
        for contender in ("ours", *(f"trl-{count}" for count in heat.at_once), f"padded-{heat.at_once[0]}"):
            try:
                lap = worker.call(_FOR_A_RUN, on_the_card, "run_lap", card, heat, workload, contender)
            except FailedError as error:
                yield f"| {workload} | {contender} | FAILED: {error} | | |"
                continue
            if lap is None:
                yield f"| {workload} | {contender} | {'FAILED: ' * (contender == 'ours')}out of memory | | |"
                continue
            laps[contender] = lap
            figures = f"{lap.pairs / lap.seconds:.2f} | {lap.preparing:.1f} | {lap.memory / GIB:.1f}"
            yield f"| {lap.pairs} {workload} | {contender} | {figures} |"
        remarks += [standing(workload, laps, card.rate), *(laps["ours"].notes if "ours" in laps else ())]
    yield from ("", *(f"- {remark}" for remark in dict.fromkeys(remarks)))


def standing(workload: str, laps: dict[str, Lap], rate: float) -> str:
    rivals = [lap for name, lap in laps.items() if name.startswith("trl")]
    if "ours" not in laps or not rivals:
        return f"On {workload} pairs there is nothing to compare."
    ours, best = laps["ours"], min(rivals, key=lambda lap: lap.seconds)
    ratio, memory, share = best.seconds / ours.seconds, ours.memory / best.memory, ours.flop / ours.seconds / rate
    verdicts = ["met" if is_met else "MISSED" for is_met in (ratio >= RATIOS[workload], memory <= 1, share >= SHARE)]
    return (
        f"{workload.capitalize()}: {ratio:.2f} times TRL's best (target {RATIOS[workload]:g}: {verdicts[0]}), in "
        f"{memory:.0%} of its memory ({verdicts[1]}), at {share:.0%} of the rate (target {SHARE:.0%}: {verdicts[2]})."
    )
