"""The ranking of several reports on the same prompts. Only conclusions that rest on one judge are ranked."""

from collections import defaultdict
from collections.abc import Mapping

from llm_studio.records.results import CHRF_JUDGE, CONCLUSIONS, AnyReport


def ranking_measure(report: AnyReport) -> tuple[str | None, bool, frozenset[str]]:
    """Returns what must be equal for two conclusions to be ranked: the judge, the length control and required rules."""
    required = frozenset(rule.id for rule in report.rules if rule.required)
    if report.reward_model:
        return "reward model", report.reward_model.length_is_wanted, required
    if (answers := report.answers) is None or answers.judge_id is None:
        return None, False, required
    return answers.judge_id, answers.length_is_wanted and answers.judge_id != CHRF_JUDGE, required


def rankings(reports: Mapping[int, AnyReport]) -> list[list[int]]:
    """Returns the ids of each measure's reports, those that keep the required rules first, by conclusion and metric."""
    order, groups = list(CONCLUSIONS), defaultdict(list)
    places = {
        key: (report.is_blocked_by_rules, order.index(report.conclusion), -_deciding_metric(report), key)
        for key, report in reports.items()
    }
    for key in sorted(places, key=places.__getitem__):
        groups[ranking_measure(reports[key])].append(key)
    return list(groups.values())


def winner(reports: Mapping[int, AnyReport]) -> int | None:
    """Returns the best report's id, or None unless all have one measure and it has shown an improvement."""
    if len(reports) < 2 or len(groups := rankings(reports)) > 1:
        return None
    best = groups[0][0]
    has_improved = reports[best].conclusion in ("better", "closer", "learnt")
    return best if has_improved and not reports[best].is_blocked_by_rules else None


def _deciding_metric(report: AnyReport) -> float:
    if report.answers and report.conclusion == "better":
        return report.answers.win_rate or 0.0
    if report.conclusion == "closer":
        return (report.chrf_win_rate and report.chrf_win_rate.win_rate) or 0.0
    return report.reward_accuracy or 0.0
