"""The base class of an evaluation's tabs, with their header."""

from h2o_wave import FormCard, ui

from llm_studio.records.results import AnyReport
from llm_studio.studio.descriptions import Job

from ..formatting import KEPT_IN_TRASH
from .html import action, button_row, card, conclusion_tag, html, joined, link, markup, status_tag, tabs, title
from .jobs import JobActionsMixin, job_status, job_with_experiment, stop_button
from .page import Cards, PageContext
from .result_summary import result_verdict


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
        status = joined([job_status(job), result_verdict(report) if report and self.tab == "results" else ""])
        return {
            "header": self._header(job, report),
            "state": card("top", markup(status, name="status")) if status else None,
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

    def _header(self, job: Job, report: AnyReport | None) -> FormCard:
        conclusion = conclusion_tag(report.conclusion) if report else ""
        name = joined([job_with_experiment("Evaluation", job), self.by(job.owner)], ", ")
        subtitle = html("{} &nbsp; {}", name, joined([link("Log", f"job/{job.id}"), action("Delete", "delete")]))
        download = self.download_button("Download the report", f"evaluations/{job.id}/report.html", "download_report")
        buttons = button_row(
            stop_button(job) if job.active else None,
            ui.button("resume", "Resume") if job.status in ("stopped", "failed") else None,
            download if report else None,
        )
        return card(
            "top",
            title(html("{} {} {}", self.title, status_tag(job.status), conclusion), subtitle),
            buttons,
            tabs(f"evaluation/{job.id}", {"results": "Results", "judges": "Judges"}, self.tab) if report else None,
        )
