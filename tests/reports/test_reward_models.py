"""A reward model's report, on simulated rewards whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit

from llm_studio.records.results import HeldOutResult
from llm_studio.reports.reward_models import build_reward_report, with_reward_statuses
from llm_studio.reports.sentences import summary_by_question


def report_of(margins, gaps, *, length_is_wanted=False):
    results = [
        HeldOutResult(
            key=str(n), rows=[n], prompt=str(n), label=None, tokens=[200 + gap, 200], before=[9, 0], after=[margin, 0]
        )
        for n, (margin, gap) in enumerate(zip(margins, gaps, strict=True))
    ]
    return build_reward_report(with_reward_statuses(results), 1, picked=False, length_is_wanted=length_is_wanted)


def test_the_figures_of_four_pairs_are_as_worked_out():
    sure, unsure = np.log(19), np.log(0.55 / 0.45)
    report = report_of([sure, sure, -sure, unsure], [10, -10, -10, 0])
    metrics = report.reward_model
    assert (report.reward_accuracy, report.by_length.longer_wins, metrics.prefers_longer) == (0.75, 0.375, 0.625)
    assert [(each.low, each.pairs) for each in metrics.calibration] == [(0.5, 1), (0.9, 3)]
    assert metrics.calibration_error == pytest.approx((0.45 + 3 * (0.95 - 2 / 3)) / 4)
    assert report.conclusion == "too_few_examples" and report.chosen_likelihood is None


@pytest.mark.parametrize(("scale", "low", "high"), [(1, 0, 0.02), (4, 0.12, 0.2)])
def test_calibration_tells_a_true_model_from_an_overconfident_one(scale, low, high):
    generator = np.random.default_rng(0)
    true = generator.normal(0, 1.5, 4000)
    margins = np.where(generator.random(4000) < expit(true), true, -true)
    report = report_of(scale * margins, generator.integers(-50, 50, 4000))
    assert low < report.reward_model.calibration_error < high
    assert report.conclusion == "better" and abs(report.reward_model.length_correlation) < 0.05


def test_a_model_that_goes_by_length_alone_is_not_better_unless_length_is_wanted():
    gaps = np.random.default_rng(0).normal(25, 30, 300).round().astype(int)
    report = report_of(gaps / 10, gaps)
    assert report.verdict == "better" and report.reward_model.length_correlation == pytest.approx(1)
    assert report.conclusion == "learnt" and report.summary.endswith("Length may explain that.")
    assert summary_by_question(report)["Does it have a length bias?"].startswith("It prefers the longer answer in 100%")
    assert report_of(gaps / 10, gaps, length_is_wanted=True).conclusion == "better"
