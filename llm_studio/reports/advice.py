"""Advice from a run's curves: each piece names a problem, and something to try."""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

from llm_studio.records.results import Report

CurvePoint = dict[str, float]


class Advice(NamedTuple):
    kind: str
    text: str


def training_advice(train: Sequence[CurvePoint], held_out: Sequence[CurvePoint], report: Report | None) -> list[Advice]:
    found = {
        "stuck": _loss_plateau(train),
        "collapse": _likelihood_displacement(held_out),
        "overfitting": _overfitting(train, held_out),
        "length": _length_bias(report),
    }
    return [Advice(kind, text) for kind, text in found.items() if text]


def _loss_plateau(train: Sequence[CurvePoint]) -> str | None:
    if len(train) < 20:
        return None
    third = len(train) // 3
    early, late = ([line["loss"] for line in part] for part in (train[:third], train[-third:]))
    # Noisy losses (CPO, SFT) can hide a real fall, so only a fall that is surely under 2% counts as none.
    noise = math.hypot(pstdev(early), pstdev(late)) / math.sqrt(third)
    if fmean(early) - fmean(late) + noise > 0.02 * fmean(early):
        return None
    return (
        "The loss is not falling. Try a learning rate three times as high, and check that the labels follow a pattern."
    )


def _likelihood_displacement(held_out: Sequence[CurvePoint]) -> str | None:
    losses = [line["nll_loss"] for line in held_out if "nll_loss" in line]
    if len(losses) < 2 or losses[-1] - losses[0] < math.log(2):
        return None
    return (
        "The chosen answers are becoming far less likely too: each token is "
        f"{math.exp(min(losses[-1] - losses[0], 50)):.1f} "
        "times less likely than at the start. Try a lower learning rate, a higher beta, or an NLL weight."
    )


def _overfitting(train: Sequence[CurvePoint], held_out: Sequence[CurvePoint]) -> str | None:
    if len(held_out) < 3:
        return None
    best = min(held_out[1:], key=lambda line: line["loss"])
    before = [line["loss"] for line in train if line["step"] <= best["step"]]
    since = [line["loss"] for line in train if line["step"] > best["step"]]
    if held_out[-1]["loss"] < 1.1 * best["loss"] + 0.01 or not before or not since or fmean(since) >= fmean(before):
        return None
    return (
        f"The model is overfitting: the held-out loss has risen since step {best['step']} while the "
        "training loss fell. "
        "Try fewer epochs, more data, or evaluation.keep_best."
    )


def _length_bias(report: Report | None) -> str | None:
    if report is None or report.by_length is None:
        return None
    shorter, longer = report.by_length.chosen_shorter, report.by_length.chosen_longer
    if not shorter or not longer or min(shorter.examples, longer.examples) < 8:
        return None
    low, high = sorted((shorter, longer), key=lambda group: group.reward_accuracy)
    if low.reward_accuracy > 0.4 or high.reward_accuracy < 0.7:
        return None
    return (
        f"The model may be learning length alone: it is right in {high.reward_accuracy:.0%} of pairs where the "
        f"{'longer' if high is longer else 'shorter'} answer was chosen, and in "
        f"{low.reward_accuracy:.0%} of the others. "
        f"{'Balance' if report.reward_model else 'Try SimPO, or balance'} the lengths on the dataset's page."
    )
