"""The tables of rules, groups and habits, in which a rate is a bar with its 95% interval."""

from collections.abc import Mapping

from llm_studio.records.results import AnyReport, WinRate
from llm_studio.records.rules import Interval, RuleResult
from llm_studio.reports import display
from llm_studio.reports.sentences import percent_range
from llm_studio.utils.wording import pluralize, truncate

from .html import action, html, joined, link, muted, small, stacking_table, tag, wide_table, with_caption


def rate_bar(share: float | None, interval: Interval | None = None, tone: str = "tie") -> str:
    if share is None:
        return muted("No rate")
    whisker = html('<i style="left: {:.1%}; right: {:.1%}"></i>', interval[0], 1 - interval[1]) if interval else ""
    label = percent_range(share, interval) or f"{share:.0%}"
    template = '<div class="rate {}"><b style="width: {:.1%}"></b>{}</div><span class="small nowrap">{}</span>'
    return html(template, tone, share, whisker, label)


def scorecard_table(report: AnyReport, run_location: str | None) -> str:
    """A failing answer's button calls `on_failures`. `run_location` is that of a run, which has training rows."""
    prompts = report.answers.prompts if report.answers else 0

    def row(rule: RuleResult) -> list[str]:
        notes = joined([truncate(rule.check, 120), *display.rule_notes(rule, prompts)], "<br>")
        baseline = [rate_bar(rule.baseline, rule.baseline_interval)] if report.baseline else []
        label = pluralize(rule.tuned_failures, "failing answer") if rule.tuned_failures else "The answers"
        links = [action(label, f"failures:{rule.name}") if rule.checked or rule.tuned_failures else ""]
        if rule.tuned_failures and run_location:
            links.append(link("Training rows", attribution_location(run_location, "rule", rule.name)))
        return [
            with_caption(_rule_name(rule), notes),
            rate_bar(rule.start, rule.start_interval),
            *baseline,
            rate_bar(rule.tuned, rule.tuned_interval, "tuned"),
            joined([tag(*display.rule_status(rule)), small(joined(links, " · "))]),
        ]

    start, tuned = map(display.heading_for, (report.names.start, report.names.tuned))
    header = ["Rule", start, *([display.BASELINE_HEADING] if report.baseline else []), tuned, ""]
    return html('<div class="rates">{}</div>', stacking_table(header, map(row, report.rules)))


def groups_table(report: AnyReport) -> str:
    def tuned_rate(rule: RuleResult) -> str:
        before = f"From {rule.start:.0%}" if rule.checked else ""
        return with_caption(rate_bar(rule.tuned, rule.tuned_interval, "harm" if rule.blocks else "tuned"), before)

    rows = (
        [
            with_caption(group.value or display.BLANK_GROUP, pluralize(group.prompts, "prompt")),
            _win_rate_bar(group.win_rate),
            *map(tuned_rate, group.rules),
        ]
        for group in report.groups
    )
    return wide_table(["Group", display.win_rate_heading(report), *(rule.name for rule in report.rules)], rows)


def habits_table(report: AnyReport, run_location: str | None) -> str:
    def rows_link(phrase: str, examples: int | None) -> str:
        if not (examples and run_location):
            return muted("No training row has it") if examples == 0 else ""
        return link(pluralize(examples, "training example"), attribution_location(run_location, "habit", phrase))

    rows = (
        [
            action(f"“{habit.phrase}”", f"search_for:{habit.phrase}"),
            rate_bar(habit.start),
            rate_bar(habit.tuned, tone="tuned"),
            rows_link(habit.phrase, habit.examples),
        ]
        for habit in report.habits
    )
    header = ["Phrase", *map(display.heading_for, (report.names.start, report.names.tuned)), ""]
    return html('<div class="rates">{}</div>', stacking_table(header, rows))


def rules_by_run(reports: Mapping[int, AnyReport]) -> str:
    """Returns each run's pass rate on each rule. Two rules are one if they make the same check."""
    rules = {rule.id: rule for report in reports.values() for rule in report.rules}

    def cell(report: AnyReport, rule_id: str) -> str:
        if (rule := next((each for each in report.rules if each.id == rule_id), None)) is None:
            return muted("Not applied")
        return rate_bar(rule.tuned, rule.tuned_interval, "harm" if rule.blocks else "tuned")

    rows = ([_rule_name(rule), *(cell(report, key) for report in reports.values())] for key, rule in rules.items())
    return wide_table(["Pass rate", *(f"#{run_id}" for run_id in reports)], rows) if rules else ""


def attribution_location(run_location: str, kind: str, name: str) -> str:
    return f"{run_location}/{kind}/{name.encode().hex()}"


def _rule_name(rule: RuleResult) -> str:
    return html("<b>{}</b> {}", rule.name, tag("Required", "info") if rule.required else "")


def _win_rate_bar(rate: WinRate | None) -> str:
    return rate_bar(rate.win_rate, rate.win_rate_interval, "tuned") if rate else rate_bar(None)
