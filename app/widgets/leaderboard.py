"""The tables that rank runs. Each holds the runs whose conclusions rest on one judge, and each column one measure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from llm_studio.records.results import CHRF_JUDGE, CONCLUSIONS, AnyReport, Report, WinRate
from llm_studio.reports.metric_rows import accuracy_text, change_text
from llm_studio.reports.ranking import rankings
from llm_studio.reports.sentences import percent_range, self_interest_text
from llm_studio.utils.wording import truncate

from .html import html, joined, muted, notice, nowrap, table, tag
from .scorecard import rules_by_run


def leaderboard(reports: Mapping[int, AnyReport], cells: Mapping[int, str], names: Mapping[int, str]) -> str:
    """Returns the tables and the runs' cautions. `cells` has each run's first cell, and `names` its plain name."""
    runs_by_caution = defaultdict(list)
    for run_id, report in reports.items():
        for caution in filter(None, [self_interest_text(report), *report.cautions]):
            runs_by_caution[caution].append(f"#{run_id} {names[run_id]}")
    tables = (_table({run_id: reports[run_id] for run_id in ids}, cells) for ids in rankings(reports))
    cautions = (html("<b>{}:</b> {}", ", ".join(runs), caution) for caution, runs in runs_by_caution.items())
    return joined([*tables, rules_by_run(reports), *(notice(caution, "warning") for caution in cautions)])


def unranked_table(rows: Sequence[Sequence[str]]) -> str:
    return table(["Not ranked", "Why", ""], rows) if rows else ""


def run_cell(run_id: int, cell: str) -> str:
    return html("{} {}", muted(f"#{run_id}"), cell)


def _table(reports: Mapping[int, AnyReport], cells: Mapping[int, str]) -> str:
    answers = next(iter(reports.values())).answers
    judge = answers if answers and answers.judge_id not in (None, CHRF_JUDGE) else None

    def row(run_id: int) -> list[str]:
        report = reports[run_id]
        ranking = report.ranking_accuracy if isinstance(report, Report) else None
        return [
            run_cell(run_id, cells[run_id]),
            tag(CONCLUSIONS[report.conclusion], report.conclusion),
            _rate_text(report.answers) if judge else muted("Not judged"),
            _rate_text(next((rate for rate in report.win_rates if rate.judge_id == CHRF_JUDGE), None)),
            accuracy_text(report) if isinstance(report, Report) else "",
            nowrap(change_text(ranking, ".0%")) if ranking else "",
        ]

    header = ["Experiment", "Conclusion", "Win rate", "Closer to the chosen (chrF)", "Reward accuracy"]
    rubric = f": {truncate(judge.criterion, 120)}" if judge and judge.criterion else "."
    caption = html('<p class="small muted">Judged by {}{}</p>', judge.judge, rubric) if judge else ""
    return html('{}<div class="even">{}</div>', caption, table([*header, "Model's own ranking"], map(row, reports)))


def _rate_text(rate: WinRate | None) -> str:
    return percent_range(rate.win_rate, rate.win_rate_interval) if rate else ""
