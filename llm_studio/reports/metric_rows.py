"""A report's metrics as the rows of a table, for the pages, the command line and the model card."""

from typing import NamedTuple

from llm_studio.records.answers import TaskScore
from llm_studio.records.results import (
    CHRF_JUDGE,
    AnyReport,
    BeforeAfter,
    Report,
    RewardAccuracy,
    RewardModelMetrics,
    WinRate,
)
from llm_studio.records.votes import YOU
from llm_studio.reports.sentences import percent_range
from llm_studio.utils.wording import format_rounded, pluralize

_REWARD_ACCURACY_HELP = {
    "pairs": "How often training raised the chosen answer's likelihood more than the rejected one's.",
    "labelled": "How often training raised a good answer's likelihood more than a bad one's.",
    "answers": "How often training raised a held-out answer's likelihood.",
}


class MetricRow(NamedTuple):
    name: str
    value: str
    meaning: str


def accuracy_text(metric: RewardAccuracy) -> str:
    return percent_range(metric.reward_accuracy, metric.reward_accuracy_interval)


def metric_rows(report: AnyReport) -> list[MetricRow]:
    rows = [row for rate in report.win_rates for row in _win_rate_rows(rate)]
    if smoke := report.smoke_test:
        meaning = f"Of {smoke.tasks} model-written sums, facts and formats, those whose right answer is the likeliest."
        rows.append(MetricRow("Smoke test", change_text(smoke.right, ".0f"), meaning))
        meaning = "On model-written passages about other things. A rise of 0.69 is a harm."
        rows.append(MetricRow("Loss on neutral text", change_text(smoke.neutral_loss, ".2f"), meaning))
    for task in report.tasks:
        meaning = "From lm-evaluation-harness, with its standard error. It has no part in the conclusion."
        value = f"{_score_text(task.before)} → {_score_text(task.after)}"
        rows.append(MetricRow(f"{task.after.task}: {task.after.metric}", value, meaning))
    if report.trained_prompts:
        meaning = "Left out of every figure, since a model, or a run that it continues, trained on them."
        rows.append(MetricRow("Trained prompts", f"{report.trained_prompts:,}", meaning))
    if not isinstance(report, Report):
        return rows
    rows += _reward_model_rows(report, report.reward_model) if report.reward_model else _likelihood_rows(report)
    if report.picked_on_held_out:
        meaning = "The same held-out data also picked this checkpoint, so these figures are a little optimistic."
        rows.append(MetricRow("Checkpoint", f"step {report.step}", meaning))
    return rows


def _win_rate_rows(rate: WinRate) -> list[MetricRow]:
    value = percent_range(rate.win_rate, rate.win_rate_interval) or "none"
    counts = f"Won {rate.wins:,}, lost {rate.losses:,}, tied {rate.ties:,}; a tie counts half."
    if rate.judge_id == CHRF_JUDGE:
        return [MetricRow("chrF win rate", value, f"How often its answer is closer to the chosen one. {counts}")]
    rows = [MetricRow(f"Win rate, judged by {rate.judge}", value, "Too few verdicts." if rate.failure else counts)]
    if controlled := percent_range(rate.length_controlled_win_rate, rate.length_controlled_interval):
        who = "you" if rate.judge_id == YOU else "this judge"
        meaning = f"What {who} would give if both answers had the same length."
        rows.append(MetricRow("Length-controlled win rate", controlled, meaning))
    if agreement := rate.agreement:
        meaning = f"How often this judge prefers the chosen answer in {agreement.pairs:,} of your own pairs."
        rows.append(
            MetricRow("Agreement with your labels", percent_range(agreement.share, agreement.interval), meaning)
        )
    return rows


def _score_text(score: TaskScore) -> str:
    if score.value is None:
        return "none"
    return format_rounded(score.value) + (
        "" if score.standard_error is None else f" ± {format_rounded(score.standard_error, 2)}"
    )


def _likelihood_rows(report: Report) -> list[MetricRow]:
    rows = [
        MetricRow(
            "Reward accuracy",
            accuracy_text(report),
            f"{_REWARD_ACCURACY_HELP[report.kind]} It shows the direction of training.",
        )
    ]
    if ranking := report.ranking_accuracy:
        meaning = (
            "How often the model itself finds the better answer more likely per token, before and after. "
            "It can lag far behind reward accuracy: a push in the right direction need not overturn the ranking."
        )
        rows.append(MetricRow("Ranking accuracy", change_text(ranking, ".0%"), meaning))
    rows += _length_rows(report)
    names = ("Chosen", "Rejected") if report.kind == "pairs" else ("Good", "Bad")
    for name, likelihood in zip(names, (report.chosen_likelihood, report.rejected_likelihood), strict=True):
        if likelihood:
            perplexity = (
                f"{format_rounded(likelihood.perplexity_before)} → {format_rounded(likelihood.perplexity_after)}"
            )
            meaning = f"Log-probability per token; higher is more likely. Perplexity: {perplexity}."
            rows.append(MetricRow(f"{name} answers' likelihood", change_text(likelihood, ".2f"), meaning))
    if length := report.generated_length:
        cut = f"; {length.cut} of {2 * length.samples} reached the sample length" if length.cut else ""
        rows.append(
            MetricRow(
                "Sample answers' length", change_text(length, ".0f"), f"Mean tokens over {length.samples} prompts{cut}."
            )
        )
    return rows


def _length_rows(report: Report) -> list[MetricRow]:
    if (lengths := report.by_length) is None:
        return []
    rows = []
    for word, group in (("shorter", lengths.chosen_shorter), ("longer", lengths.chosen_longer)):
        if group:
            meaning = f"Reward accuracy on these {group.examples:,} pairs."
            if group.ranking_accuracy:
                meaning += f" Ranking accuracy: {change_text(group.ranking_accuracy, '.0%')}."
            rows.append(MetricRow(f"Chosen answer is {word}", accuracy_text(group), meaning))
    meaning = "What always picking the longer answer would score. A model that learnt more wins in both groups above."
    return [*rows, MetricRow("Length baseline", f"{lengths.longer_wins:.0%}", meaning)]


def _reward_model_rows(report: Report, metrics: RewardModelMetrics) -> list[MetricRow]:
    controlled = percent_range(metrics.length_controlled_accuracy, metrics.length_controlled_interval)
    rows = [
        MetricRow("Reward accuracy", accuracy_text(report), "How often the chosen answer has the higher reward."),
        MetricRow(
            "Length-controlled accuracy",
            controlled,
            "Its accuracy if length played no part, from one pair of each prompt.",
        ),
        *_length_rows(report),
        MetricRow("It prefers the longer", f"{metrics.prefers_longer:.0%}", "To compare with the length baseline."),
    ]
    if (correlation := metrics.length_correlation) is not None:
        meaning = "Of the gap in reward with the gap in tokens. At 1 or -1, the reward is the length."
        rows.append(MetricRow("Correlation with length", f"{correlation:.2f}", meaning))
    meaning = "The mean gap between confidence and accuracy in the bins below. With few pairs, chance inflates it."
    rows.append(MetricRow("Calibration error", f"{100 * metrics.calibration_error:.1f} points", meaning))
    for each in metrics.calibration:
        meaning = f"Its accuracy on {pluralize(each.pairs, 'pair')}, of which it is {each.confidence:.0%} sure."
        accuracy = percent_range(each.accuracy, each.accuracy_interval)
        rows.append(MetricRow(f"When {each.low:.0%} to {each.high:.0%} sure", accuracy, meaning))
    return rows


def change_text(metric: BeforeAfter, style: str) -> str:
    return f"{metric.before:{style}} → {metric.after:{style}}"
