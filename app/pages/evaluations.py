"""The page that lists the evaluations."""

from h2o_wave import ui

from llm_studio.errors import InputError
from llm_studio.records.results import CONCLUSIONS

from ..widgets.html import card, empty_state, joined, link, list_table, pager, tag, timestamp, title, with_caption
from ..widgets.jobs import job_status_cell
from ..widgets.owners import OwnerFilterMixin
from ..widgets.page import Cards

_PAGE_SIZE = 20


class EvaluationsPage(OwnerFilterMixin):
    nav_item, title, poll_seconds = "evaluations", "Evaluations", 2.0

    def render(self) -> Cards:
        owners, specs = self.owner_filter(), self.studio.evaluations.specs(self.owner)
        rows = [self._row(job_id, specs[job_id].name) for job_id in list(specs)[self.offset : self.offset + _PAGE_SIZE]]
        subtitle = "Any run or model, on any dataset or file of prompts, against its start or another."
        jobs_table = list_table(["Evaluation", "Status", "Conclusion", "Queued"], rows)
        jobs_table += pager(self.offset, _PAGE_SIZE, len(specs))
        empty = empty_state("No evaluations yet", "Every experiment also ends with one of its own, on its Results tab.")
        new_button = ui.buttons([ui.button("#evaluate", "New evaluation", primary=True)])
        return {
            "controls": card("top", title("Evaluations", subtitle), new_button),
            "evaluations": card("top", owners, jobs_table if specs else empty),
        }

    def _row(self, job_id: int, name: str) -> list[str]:
        job = self.studio.jobs.get(job_id)
        try:
            report = self.studio.evaluations.folder(job_id).report()
            conclusion = tag(CONCLUSIONS[report.conclusion], report.conclusion) if report else ""
        except InputError:
            conclusion = tag("Files missing", "error")
        name = with_caption(
            link(name, f"evaluation/{job_id}"), joined([f"Evaluation {job_id}", self.by(job.owner)], " · ")
        )
        return [name, job_status_cell(job), conclusion, timestamp(job.created_at)]
