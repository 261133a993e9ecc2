"""A result at a glance: its verdict, and the cards of its win rates, harms and answer lengths."""

from h2o_wave import FormCard

from llm_studio.records.results import CHRF_JUDGE, CONCLUSIONS, AnswerMetrics, AnyReport, Report, WinRate
from llm_studio.records.votes import YOU
from llm_studio.reports import display
from llm_studio.reports.sentences import evidence_text
from llm_studio.utils.wording import truncate, upper_first

from .html import card, cautions, heading, html, joined, muted, small, verdict, with_caption
from .marks import IntervalRow, interval_plot, length_bars, stacked_bar

_INTERVALS = "With 95% intervals. A tie counts half. An interval that includes 50% shows no difference."
_CHECK_SYMBOLS = {"passed": ("✓", "good"), "failed": ("✕", "harm"), "not_run": ("–", "same")}


def result_verdict(report: AnyReport, prefix: str = "") -> str:
    """Returns the conclusion and its evidence, with the cautions that concern no one figure."""
    explanation = prefix + upper_first(evidence_text(report, with_rubric=False))
    return verdict(CONCLUSIONS[report.conclusion], explanation, report.conclusion) + cautions(
        report.cautions_about("prompts")
    )


def win_rate_marks(report: AnyReport) -> str:
    rows = [row for rate in report.win_rates for row in _win_rate_rows(rate, report)]
    if report.baseline and (rate := report.baseline.win_rate):
        label = with_caption("Against the system prompt", _judge_caption(rate))
        rows.append(IntervalRow(label, rate.win_rate, rate.win_rate_interval))
    if isinstance(report, Report):
        label = with_caption("Reward accuracy", f"On {report.examples:,} held-out examples")
        rows.append(IntervalRow(label, report.reward_accuracy, report.reward_accuracy_interval))
    if metrics := report.reward_model:
        accuracy = metrics.length_controlled_accuracy, metrics.length_controlled_interval
        rows.append(IntervalRow("Length-controlled accuracy", *accuracy))
    outcomes = _outcome_bar(report.answers, report) if report.answers and report.answers.judged else ""
    return joined([interval_plot(rows, "") if rows else "", outcomes, cautions(report.cautions_about("win_rate"))])


def win_rate_card(report: AnyReport) -> FormCard | None:
    marks = win_rate_marks(report)
    return card("top", heading("Win rate" if report.win_rates else "Accuracy", _INTERVALS), marks) if marks else None


def harms_card(report: AnyReport) -> FormCard:
    def item(check: display.HarmCheck) -> str:
        symbol, tone = _CHECK_SYMBOLS[check.state]
        template = '<li><b class="{}" role="img" aria-label="{}">{}</b><span>{} {}</span></li>'
        detail = "Could not be checked" if check.state == "not_run" else check.detail
        return html(template, tone, check.state.replace("_", " "), symbol, check.name, muted(detail))

    items = html('<ul class="checklist">{}</ul>', joined(map(item, display.harm_checks(report))))
    return card("row1", heading("Harms", f"A tick means no clear regression from {report.names.start}."), items)


def lengths_card(answers: AnswerMetrics, report: AnyReport) -> FormCard:
    start, tuned = map(display.heading_for, (report.names.start, report.names.tuned))
    baseline = {display.BASELINE_HEADING: report.baseline.characters} if report.baseline else {}
    bars = length_bars({start: answers.characters.before, **baseline, tuned: answers.characters.after}, tuned)
    about = f"Mean, in characters. {answers.changed:,} of {answers.prompts:,} answers changed."
    return card("row1", heading("Answer length", about), bars, cautions(report.cautions_about("length")))


def _win_rate_rows(rate: WinRate, report: AnyReport) -> list[IntervalRow]:
    if rate.judge_id == CHRF_JUDGE:
        label = with_caption("chrF win rate", "Text overlap with the chosen answer")
        return [IntervalRow(label, rate.win_rate, rate.win_rate_interval)]
    rows = [IntervalRow(with_caption("Win rate", _judge_caption(rate)), rate.win_rate, rate.win_rate_interval)]
    if report.answers and report.answers.judge_id == rate.judge_id and not report.answers.length_is_wanted:
        label = with_caption("Length-controlled win rate", _judge_caption(rate))
        rows.append(IntervalRow(label, rate.length_controlled_win_rate, rate.length_controlled_interval))
    return rows


def _judge_caption(rate: WinRate) -> str:
    return {CHRF_JUDGE: "By chrF", YOU: "By blind votes"}.get(str(rate.judge_id), f"Judged by {rate.judge}")


def _outcome_bar(rate: WinRate, report: AnyReport) -> str:
    labels = display.group_labels(report)
    parts = [
        (labels["tuned"], rate.wins, "better"),
        ("Tied", rate.ties, "tie"),
        (labels["start"], rate.losses, "worse"),
    ]
    rubric = f"Its rubric: “{truncate(rate.criterion, 300)}”" if rate.criterion else ""
    return joined([stacked_bar(parts), small(muted(joined([_judge_caption(rate), rubric], ". ")))])
