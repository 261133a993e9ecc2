"""A result at a glance: its verdict, and the cards of its win rates, harms and answer lengths."""

from h2o_wave import FormCard

from llm_studio.records.results import CONCLUSIONS, AnswerMetrics, AnyReport
from llm_studio.reports import figures
from llm_studio.reports.sentences import evidence_text
from llm_studio.utils.wording import lower_first, truncate, upper_first

from .html import card, cautions, heading, html, joined, muted, small, verdict
from .marks import interval_plot, length_bars, stacked_bar

_INTERVALS = "With 95% intervals. A tie counts half. An interval that includes 50% shows no difference."


def result_verdict(report: AnyReport, prefix: str = "") -> str:
    """Returns the conclusion and its evidence, with the cautions that concern no one figure."""
    explanation = prefix + upper_first(evidence_text(report, with_rubric=False))
    return verdict(CONCLUSIONS[report.conclusion], explanation, report.conclusion) + cautions(
        report.cautions_about("prompts")
    )


def win_rate_marks(report: AnyReport) -> str:
    parts = [interval_plot(rows, "")] if (rows := figures.interval_rows(report)) else []
    if (rate := report.answers) and (outcomes := figures.outcomes(report)):
        rubric = f"Its rubric: “{truncate(rate.criterion, 300)}”" if rate.criterion else ""
        parts += [stacked_bar(outcomes), small(muted(joined([figures.judged_by(rate), rubric], ". ")))]
    return joined([*parts, cautions(report.cautions_about("win_rate"))])


def win_rate_card(report: AnyReport) -> FormCard | None:
    marks = win_rate_marks(report)
    return card("top", heading("Win rate" if report.win_rates else "Accuracy", _INTERVALS), marks) if marks else None


def harms_card(report: AnyReport) -> FormCard:
    def item(check: figures.HarmCheck) -> str:
        symbol, tone = figures.CHECK_SYMBOLS[check.state]
        template = '<li><b class="{}" role="img" aria-label="{}">{}</b><span>{}{}</span></li>'
        detail = muted(f": {lower_first(check.detail)}") if check.detail else ""
        return html(template, tone, check.state.replace("_", " "), symbol, check.name, detail)

    items = html('<ul class="checklist">{}</ul>', joined(map(item, figures.harm_checks(report))))
    return card("row1", heading("Harms", f"A tick means no clear regression from {report.names.start}."), items)


def lengths_card(answers: AnswerMetrics, report: AnyReport) -> FormCard:
    about = f"Mean, in characters. {answers.changed:,} of {answers.prompts:,} answers changed."
    bars = length_bars(figures.mean_lengths(report))
    return card("row1", heading("Answer length", about), bars, cautions(report.cautions_about("length")))
