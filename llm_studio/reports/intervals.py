"""95% confidence intervals for proportions and AUCs, with the examples of one prompt as one cluster."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, ndtri, stdtrit

from llm_studio.records.results import Verdict

_TIE_MARGIN = 1e-3  # Log-probabilities closer than this differ by rounding alone.


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def verdict_against_chance(estimate: Estimate) -> Verdict:
    if estimate.low > 0.5:
        return "better"
    return "worse" if estimate.high < 0.5 else "no_evidence"


def wins(margins: ArrayLike) -> np.ndarray:
    """Returns 1 for a win, 0 for a loss and 0.5 for a tie."""
    values = np.asarray(margins, dtype=float)
    return np.where(np.abs(values) <= _TIE_MARGIN, 0.5, values > 0)


def sign_test(gains: ArrayLike, losses: ArrayLike) -> np.ndarray:
    """Returns the two-sided p-value of an exact sign test."""
    return np.minimum(1, 2 * bdtr(np.minimum(gains, losses), np.add(gains, losses).astype(int), 0.5))


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    return _wilson_at(successes / trials, trials, float(ndtri(0.975)))[1:]


def clustered_proportion(outcomes: np.ndarray, clusters: Sequence[str]) -> Estimate:
    value = float(outcomes.mean())
    return _wilson(value, (outcomes - value) / len(outcomes), clusters, len(outcomes))


def clustered_auc(scores: np.ndarray, good: np.ndarray, clusters: Sequence[str]) -> Estimate:
    """Returns how often a good answer outscores a bad one, with DeLong's influence for each answer."""

    def fraction_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        ordered = np.sort(others)
        return (np.searchsorted(ordered, values - _TIE_MARGIN) + np.searchsorted(ordered, values + _TIE_MARGIN)) / (
            2 * len(others)
        )

    placements = np.empty(len(scores))
    placements[good], placements[~good] = (
        fraction_below(scores[good], scores[~good]),
        1 - fraction_below(scores[~good], scores[good]),
    )
    value, sizes = float(placements[good].mean()), np.where(good, good.sum(), (~good).sum())
    # By chance alone an AUC has the variance (1/m + 1/n) / 12: that of the mean of 3mn / (m + n) coin flips.
    return _wilson(value, (placements - value) / sizes, clusters, 3 * good.sum() * (~good).sum() / len(good))


def _wilson(value: float, influences: np.ndarray, clusters: Sequence[str], max_size: float) -> Estimate:
    """Returns Wilson's interval, at the effective sample size that gives the clusters' variance."""
    totals = np.bincount(np.unique(clusters, return_inverse=True)[1], weights=influences)
    count = len(totals)
    if count < 2:
        return Estimate(value, 0.0, 1.0)
    variance = float(totals @ totals) * count / (count - 1)
    size = min(float(max_size), value * (1 - value) / variance if variance > 1e-12 else count)
    return _wilson_at(value, size, float(stdtrit(count - 1, 0.975)))  # Student's t.


def _wilson_at(value: float, size: float, quantile: float) -> Estimate:
    shrinkage = quantile**2 / size
    centre = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4) / (1 + shrinkage)
    return Estimate(value, max(0.0, min(value, centre - half_width)), min(1.0, max(value, centre + half_width)))
