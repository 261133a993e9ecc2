"""The base class of an evaluation's tabs, with their header."""

from h2o_wave import FormCard, ui

from llm_studio.records.results import AnyReport
from llm_studio.studio.descriptions import Job

from ..formatting import KEPT_IN_TRASH
from .html import action, button_row, card, html, joined, link, markup, status_tag, tabs, title
from .jobs import JobActionsMixin, job_status, job_with_experiment, stop_button
from .page import Cards, PageContext
from .results import conclusion_notice


class EvaluationPage(JobActionsMixin):
    nav_item, tab = "evaluations", ""

    def __init__(self, context: PageContext, evaluation_id: str) -> None:
        super().__init__(context)
        self.id = int(evaluation_id)
        self.judging = self.studio.evaluations.judging(self.id)
        self.title = self.studio.evaluations.folder(self.id).plan().title

    def render_tab(self, report: AnyReport) -> Cards:
        raise NotImplementedError

    def render(self) -> Cards:
        job, report = self.studio.jobs.get(self.id), self.judging.folder.report()
        self.poll_seconds = 0.5 if job.active else 2.0
        return {
            "header": self._header(job, has_report=report is not None),
            "state": card("top", markup(job_status(job), conclusion_notice(report) if report else "", name="status")),
            **(self.render_tab(report) if report else {}),
        }

    def on_resume(self) -> None:
        self.studio.evaluations.resume(self.id)

    def on_delete(self) -> None:
        def delete() -> None:
            self.studio.jobs.delete(self.id)
            self.redirect = "evaluations"

        self.confirm(
            f"Delete evaluation {self.id}?",
            f"Its answers, judgements, blind votes and shared links go with it. {KEPT_IN_TRASH}",
            "Delete",
            delete,
        )

    def _header(self, job: Job, *, has_report: bool) -> FormCard:
        name = joined([job_with_experiment("Evaluation", job), self.by(job.owner)], ", ")
        subtitle = html("{} &nbsp; {}", name, joined([link("Log", f"job/{job.id}"), action("Delete", "delete")]))
        download = self.download_button("Download the report", f"evaluations/{job.id}/report.html", "download_report")
        buttons = button_row(
            stop_button(job) if job.active else None,
            ui.button("resume", "Resume") if job.status in ("stopped", "failed") else None,
            download if has_report else None,
        )
        return card(
            "top",
            title(html("{} {}", self.title, status_tag(job.status)), subtitle),
            buttons,
            tabs(f"evaluation/{job.id}", {"results": "Results", "judges": "Judges"}, self.tab) if has_report else None,
        )
