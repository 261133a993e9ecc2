"""Did it get better? Measured the same way for every objective, against the starting model."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from llm_studio.data.split import MIN_PROMPTS
from llm_studio.evaluation.intervals import Share, clustered_auc, clustered_share, wins
from llm_studio.records.results import (
    Accuracy,
    ByLength,
    Change,
    GeneratedLength,
    HeldOutResult,
    Likelihood,
    Report,
    Sample,
    Verdict,
)
from llm_studio.wording import counted

_MIN_OF_EACH_LABEL = 5
_CLAIMS = {
    "pairs": "training moved the model toward the chosen answer in {} of {} held-out pairs",
    "labelled": "training favoured a good answer over a bad one in {} of comparisons among {} held-out answers",
    "answers": "training made {} of {} held-out answers more likely",
}
_OPENINGS = {"better": "Better", "worse": "Worse", "no_evidence": "No evidence of a change"}


class _Columns:
    """Results as arrays: a row an example, and a column a side."""

    def __init__(self, results: Sequence[HeldOutResult]) -> None:
        self.before = np.array([result.before for result in results])
        self.after = np.array([result.after for result in results])
        self.tokens = np.array([result.tokens for result in results])
        self.good = np.array([result.label is not False for result in results])
        self.prompts = [result.prompt for result in results]
        self.gain = self.after - self.before
        if len(results[0].tokens) == 2:
            self.kind = "pairs"
        else:
            self.kind = "answers" if results[0].label is None else "labelled"

    def margin(self, scores: np.ndarray) -> np.ndarray:
        """Positive where the scores agree with the label."""
        return scores[:, 0] - scores[:, 1] if self.kind == "pairs" else np.where(self.good, scores[:, 0], -scores[:, 0])


def build_report(
    results: Sequence[HeldOutResult], step: int, first: Sequence[Sample], last: Sequence[Sample], *, picked: bool
) -> Report:
    """`first` and `last` are sample answers from before and after. `picked`: the same data also chose these weights."""
    data = _Columns(results)
    rarer = min(data.good.sum(), (~data.good).sum())
    if data.kind == "labelled" and rarer:
        share = clustered_auc(data.gain[:, 0], data.good, data.prompts)
    else:
        share = clustered_share(wins(data.margin(data.gain)), data.prompts)
    prompts = len(set(data.prompts))
    if prompts < MIN_PROMPTS:
        lack = f"{counted(prompts, 'prompt')} held out, and a verdict needs {MIN_PROMPTS}"
    elif data.kind == "labelled" and rarer < _MIN_OF_EACH_LABEL:
        lack = f"a verdict needs {_MIN_OF_EACH_LABEL} held-out answers of each label, and one label has {rarer}"
    else:
        lack = None
    verdict = "too_few_examples" if lack else verdict_of(share)
    return Report(
        summary=f"Too few examples to tell: {lack}." if lack else _summary(verdict, data, share),
        verdict=verdict,
        step=step,
        kind=data.kind,
        examples=len(results),
        prompts=prompts,
        reward_accuracy=share.value,
        reward_accuracy_interval=(share.low, share.high),
        ranking_accuracy=_ranking(data),
        by_length=_by_length(data) if data.kind == "pairs" else None,
        chosen_likelihood=_likelihood(data, 0, data.good),
        rejected_likelihood=_likelihood(data, -1, data.good if data.kind == "pairs" else ~data.good),
        generated_length=_generated_length(first, last),
        picked_on_held_out=picked,
    )


def verdict_of(share: Share) -> Verdict:
    if share.low > 0.5:
        return "better"
    return "worse" if share.high < 0.5 else "no_evidence"


def with_statuses(results: Sequence[HeldOutResult]) -> list[HeldOutResult]:
    """Adds `margin`, how far training moved toward the label, and `status`.

    `fixed` and `broken` pairs changed places in the model's own ranking. A pair is `suspect` (probably mislabelled)
    when training moved against its label by over half of a typical move, and the model disagrees with it too.
    A lone answer is always `same`: training often moves good and bad ones the same way, so its move tells nothing.
    """
    data = _Columns(results)
    moved = data.margin(data.gain)
    statuses = np.full(len(results), "same")
    if data.kind == "pairs":
        before, after = (data.margin(scores / data.tokens) > 0 for scores in (data.before, data.after))
        suspect = (moved < -np.median(np.abs(moved)) / 2) & (wins(moved) == 0) & ~after
        statuses = np.select([suspect, after & ~before, before & ~after], ["suspect", "fixed", "broken"], "same")
    return [
        result.with_changes(margin=float(margin), status=str(status))
        for result, margin, status in zip(results, moved, statuses, strict=True)
    ]


def _summary(verdict: str, data: _Columns, share: Share) -> str:
    claim = _CLAIMS[data.kind].format(f"{share.value:.0%}", f"{len(data.prompts):,}")
    return f"{_OPENINGS[verdict]}: {claim} (95% interval {share.low:.0%} to {share.high:.0%}; chance is 50%)."


def _ranking(data: _Columns, where: Any = slice(None)) -> Change | None:
    """How often the model itself gives the better answer the higher log-probability a token."""
    if data.kind != "pairs" and (data.good.all() or not data.good.any()):
        return None

    def accuracy(scores: np.ndarray) -> float:
        if data.kind == "pairs":
            return float(wins(data.margin(scores / data.tokens))[where].mean())
        return clustered_auc((scores / data.tokens)[:, 0], data.good, data.prompts).value

    return Change(before=accuracy(data.before), after=accuracy(data.after))


def _by_length(data: _Columns) -> ByLength:
    def group(where: np.ndarray) -> Accuracy | None:
        if not where.any():
            return None
        share = clustered_share(wins(data.margin(data.gain))[where], list(np.array(data.prompts)[where]))
        return Accuracy(
            examples=int(where.sum()),
            reward_accuracy=share.value,
            reward_accuracy_interval=(share.low, share.high),
            ranking_accuracy=_ranking(data, where),
        )

    gap = data.margin(data.tokens)
    return ByLength(longer_wins=float(wins(gap).mean()), chosen_shorter=group(gap < 0), chosen_longer=group(gap > 0))


def _likelihood(data: _Columns, side: int, where: np.ndarray) -> Likelihood | None:
    if not where.any():
        return None
    tokens = data.tokens[where, side].sum()
    before, after = float(data.before[where, side].sum() / tokens), float(data.after[where, side].sum() / tokens)
    return Likelihood(
        before=before,
        after=after,
        perplexity_before=math.exp(min(-before, 700)),
        perplexity_after=math.exp(min(-after, 700)),
    )


def _generated_length(first: Sequence[Sample], last: Sequence[Sample]) -> GeneratedLength | None:
    if not first or not last:
        return None
    return GeneratedLength(
        before=fmean(sample.tokens for sample in first),
        after=fmean(sample.tokens for sample in last),
        samples=len(last),
        cut=sum(sample.cut for sample in [*first, *last]),
    )
