"""Did it get better? Measured the same way for every objective, against the starting model.

A result holds one held-out example's summed log-probabilities `before` and `after`, and its `tokens`, for each side.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from llm_studio.data.split import MIN_PROMPTS
from llm_studio.evaluation.intervals import Share, clustered_auc, clustered_share, wins
from llm_studio.wording import counted

Result = dict[str, Any]
Samples = list[dict[str, Any]] | None

_MIN_OF_EACH_LABEL = 5
_CLAIMS = {
    "pairs": "training moved the model toward the chosen answer in {} of {} held-out pairs",
    "labelled": "training favoured a good answer over a bad one in {} of comparisons among {} held-out answers",
    "answers": "training made {} of {} held-out answers more likely",
}
_OPENINGS = {"better": "Better", "worse": "Worse", "no_evidence": "No evidence of a change"}


class _Columns:
    def __init__(self, results: Sequence[Result]) -> None:
        self.before, self.after, self.tokens = (
            np.array([r[k] for r in results]) for k in ("before", "after", "tokens")
        )
        self.good = np.array([result["label"] is not False for result in results])
        self.prompts = [result["prompt"] for result in results]
        self.gain = self.after - self.before
        self.kind = "pairs" if self.gain.shape[1] == 2 else "answers" if results[0]["label"] is None else "labelled"

    def margin(self, scores: np.ndarray) -> np.ndarray:
        """Positive where the scores agree with the label."""
        return scores[:, 0] - scores[:, 1] if self.kind == "pairs" else np.where(self.good, scores[:, 0], -scores[:, 0])


def build_report(
    results: Sequence[Result], step: int, first: Samples, last: Samples, *, picked: bool
) -> dict[str, Any]:
    """`picked`: the same held-out data also chose these weights."""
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
    verdict = (
        "too_few_examples" if lack else "better" if share.low > 0.5 else "worse" if share.high < 0.5 else "no_evidence"
    )
    return {
        "summary": f"Too few examples to tell: {lack}." if lack else _summary(verdict, data, share),
        "verdict": verdict,
        "step": step,
        "kind": data.kind,
        "examples": len(results),
        "prompts": prompts,
        "reward_accuracy": share.value,
        "reward_accuracy_interval": [share.low, share.high],
        "ranking_accuracy": _ranking(data),
        "by_length": _by_length(data) if data.kind == "pairs" else None,
        "chosen_likelihood": _likelihood(data, 0, data.good),
        "rejected_likelihood": _likelihood(data, -1, data.good if data.kind == "pairs" else ~data.good),
        "generated_length": _generated_length(first, last),
        "picked_on_held_out": picked,
    }


def with_statuses(results: Sequence[Result]) -> list[Result]:
    """Adds `margin`, how far training moved toward the label, and `status`.

    `fixed` and `broken` pairs changed places in the model's own ranking. An example is `suspect` (probably
    mislabelled) when training moved against its label further than it typically moves at all.
    """
    data = _Columns(results)
    moved = data.margin(data.gain)
    before, after = (data.margin(scores / data.tokens) > 0 for scores in (data.before, data.after))
    ranks = data.kind == "pairs"
    suspect = (moved < -np.median(np.abs(moved)) / 2) & (wins(moved) == 0) & ~(after & ranks) & (data.kind != "answers")
    statuses = np.select(
        [suspect, ranks & after & ~before, ranks & before & ~after], ["suspect", "fixed", "broken"], "same"
    )
    return [r | {"margin": float(m), "status": str(s)} for r, m, s in zip(results, moved, statuses, strict=True)]


def _summary(verdict: str, data: _Columns, share: Share) -> str:
    claim = _CLAIMS[data.kind].format(f"{share.value:.0%}", f"{len(data.prompts):,}")
    return f"{_OPENINGS[verdict]}: {claim} (95% interval {share.low:.0%} to {share.high:.0%}; chance is 50%)."


def _ranking(data: _Columns, where: Any = slice(None)) -> dict[str, float] | None:
    """How often the model itself gives the better answer the higher log-probability a token."""
    if data.kind != "pairs" and (data.good.all() or not data.good.any()):
        return None

    def accuracy(scores: np.ndarray) -> float:
        if data.kind == "pairs":
            return float(wins(data.margin(scores / data.tokens))[where].mean())
        return clustered_auc((scores / data.tokens)[:, 0], data.good, data.prompts).value

    return {"before": accuracy(data.before), "after": accuracy(data.after)}


def _by_length(data: _Columns) -> dict[str, Any]:
    gap = data.margin(data.tokens)
    found: dict[str, Any] = {"longer_wins": float(wins(gap).mean())}
    for name, where in (("chosen_shorter", gap < 0), ("chosen_longer", gap > 0)):
        found[name] = None
        if where.any():
            share = clustered_share(wins(data.margin(data.gain))[where], list(np.array(data.prompts)[where]))
            found[name] = {
                "examples": int(where.sum()),
                "reward_accuracy": share.value,
                "reward_accuracy_interval": [share.low, share.high],
                "ranking_accuracy": _ranking(data, where),
            }
    return found


def _likelihood(data: _Columns, side: int, where: np.ndarray) -> dict[str, float] | None:
    """The mean log-probability a token, and the perplexity that it implies."""
    if not where.any():
        return None
    before, after = (float(s[where, side].sum() / data.tokens[where, side].sum()) for s in (data.before, data.after))
    perplexities = {"perplexity_before": math.exp(min(-before, 700)), "perplexity_after": math.exp(min(-after, 700))}
    return {"before": before, "after": after, **perplexities}


def _generated_length(first: Samples, last: Samples) -> dict[str, float] | None:
    if not first or not last:
        return None
    before, after = (float(np.mean([sample["tokens"] for sample in samples])) for samples in (first, last))
    return {"before": before, "after": after, "samples": len(last), "cut": sum(s["cut"] for s in [*first, *last])}
