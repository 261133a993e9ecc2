"""Runs ranked: a plot of intervals over a sortable table. Each pair of those holds the runs of one judge."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from llm_studio.records.results import CHRF_JUDGE, AnyReport, Report, WinRate
from llm_studio.records.rules import Interval
from llm_studio.reports.figures import IntervalRow
from llm_studio.reports.ranking import rankings
from llm_studio.reports.sentences import percent_range, self_interest_text
from llm_studio.utils.wording import pluralize, truncate

from .html import cautions, conclusion_tag, details, html, joined, muted, nowrap, stacking_table
from .marks import interval_plot
from .scorecard import rules_by_run

BY_CONCLUSION = "Conclusion"
_SORT_BUTTON = '<button class="sort" data-action="sort:{}" aria-pressed="{}">{}{}</button>'


class Sorting(NamedTuple):
    column: str = BY_CONCLUSION
    is_reversed: bool = False  # Otherwise the best or the largest comes first.


class _Figure(NamedTuple):
    value: float
    text: str
    interval: Interval | None = None


def _rate(value: float | None, interval: Interval | None) -> _Figure | None:
    return None if value is None else _Figure(value, percent_range(value, interval), interval)


def _get_judge(report: AnyReport) -> WinRate | None:
    return report.answers if report.answers and report.answers.judge_id not in (None, CHRF_JUDGE) else None


def _win_rate(rate: WinRate | None) -> _Figure | None:
    return _rate(rate.win_rate, rate.win_rate_interval) if rate else None


def _reward_accuracy(report: AnyReport) -> _Figure | None:
    return _rate(report.reward_accuracy, report.reward_accuracy_interval) if isinstance(report, Report) else None


def _ranking_accuracy(report: AnyReport) -> _Figure | None:
    ranking = report.ranking_accuracy if isinstance(report, Report) else None
    return _Figure(ranking.after, f"{ranking.before:.0%} → {ranking.after:.0%}") if ranking else None


def _length(report: AnyReport) -> _Figure | None:
    return (
        _Figure(report.answers.characters.after, f"{report.answers.characters.after:,.0f}") if report.answers else None
    )


# The plot shows the first of these that any run has.
_COLUMNS: dict[str, Callable[[AnyReport], _Figure | None]] = {
    "Win rate": lambda report: _win_rate(_get_judge(report)),
    "chrF win rate": lambda report: _win_rate(report.chrf_win_rate),
    "Reward accuracy": _reward_accuracy,
    "Ranking accuracy": _ranking_accuracy,
    "Length (characters)": _length,
}


def leaderboard(reports: Mapping[int, AnyReport], cells: Mapping[int, str], sorting: Sorting) -> str:
    """`cells` has each run's name, as a link."""
    boards = (_board({run_id: reports[run_id] for run_id in ids}, cells, sorting) for ids in rankings(reports))
    return joined([*boards, rules_by_run(reports)])


def unranked_table(rows: Sequence[Sequence[str]]) -> str:
    return stacking_table(["Not ranked", "Why", ""], rows) if rows else ""


def run_cell(run_id: int, cell: str) -> str:
    return html("{} {}", muted(f"#{run_id}"), cell)


def _board(reports: Mapping[int, AnyReport], cells: Mapping[int, str], sorting: Sorting) -> str:
    """`reports` are in the order of their conclusions. A caution that all share is shown once, under the table."""
    every_column = {name: {key: get(each) for key, each in reports.items()} for name, get in _COLUMNS.items()}
    columns = {name: figures for name, figures in every_column.items() if any(figures.values())}
    order = _sort(list(reports), columns.get(sorting.column, {}), is_reversed=sorting.is_reversed)
    notes = {key: [*filter(None, [self_interest_text(each), *each.cautions])] for key, each in reports.items()}
    shared = [note for note in notes[order[0]] if all(note in own for own in notes.values())]

    def row(run_id: int) -> list[str]:
        own = [note for note in notes[run_id] if note not in shared]
        name = joined(
            [run_cell(run_id, cells[run_id]), details(pluralize(len(own), "caution"), cautions(own)) if own else ""]
        )
        figures = (nowrap(figure.text) if (figure := column[run_id]) else "–" for column in columns.values())
        return [name, conclusion_tag(reports[run_id].conclusion), *figures]

    labels = ["Experiment", BY_CONCLUSION, *columns]
    header = [labels[0], *(_sort_button(label, sorting) for label in labels[1:])]
    table = stacking_table(header, map(row, order), labels)
    # A harmed run can have the best interval.
    names = {key: joined([cells[key], conclusion_tag("harmed") if reports[key].harms else ""], " ") for key in order}
    parts = [_judge_caption(reports[order[0]]), _plot(columns, order, names), table, cautions(shared)]
    return html('<div class="board">{}</div>', joined(parts))


def _sort(ids: list[int], figures: Mapping[int, _Figure | None], *, is_reversed: bool) -> list[int]:
    """Runs without the figure come last, either way."""
    if not figures:
        return ids[::-1] if is_reversed else ids
    values = {run_id: figure.value for run_id, figure in figures.items() if figure}
    return [
        *sorted(values, key=values.__getitem__, reverse=not is_reversed),
        *(key for key in ids if key not in values),
    ]


def _plot(columns: Mapping[str, Mapping[int, _Figure | None]], order: list[int], cells: Mapping[int, str]) -> str:
    measure, figures = next(iter(columns.items()), ("", {}))
    if not any(figure and figure.interval for figure in figures.values()):
        return ""
    marks = {key: (figure.value, figure.interval) if figure else (None, None) for key, figure in figures.items()}
    return interval_plot([IntervalRow(run_cell(key, cells[key]), *marks[key]) for key in order], measure)


def _sort_button(label: str, sorting: Sorting) -> str:
    is_sorted = label == sorting.column
    arrow = (" ↑" if sorting.is_reversed else " ↓") if is_sorted else ""
    return html(_SORT_BUTTON, label, str(is_sorted).lower(), label, arrow)


def _judge_caption(report: AnyReport) -> str:
    if not (judge := _get_judge(report)):
        return ""
    rubric = f": {truncate(judge.criterion, 120)}" if judge.criterion else "."
    return html('<p class="small muted">Judged by {}{}</p>', judge.judge, rubric)
