"""A report as one HTML file, with no script and nothing to fetch, to send to a colleague."""

from pathlib import Path

import jinja2

from llm_studio.data.examples import message_text
from llm_studio.errors import InputError
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.reports import display, figures
from llm_studio.reports.metric_rows import metric_rows
from llm_studio.reports.sentences import model_judge, percent_range, summary_by_question, summary_text


def render_report_page(title: str, folder: ResultsFolder) -> str:
    if (report := folder.report()) is None:
        raise InputError("There is no report yet. It comes with the first results on held-out data.")
    source = Path(__file__).with_name("report_page.jinja").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        report=report,
        summary=summary_text(report),
        judge=model_judge(report),
        questions=summary_by_question(report),
        metric_rows=metric_rows(report),
        lines=display.worst_first(folder.answers()) if report.answers else [],
        labels=display.group_labels(report),
        display=display,
        figures=figures,
        percent_range=percent_range,
        message_text=message_text,
    )
