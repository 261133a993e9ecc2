"""The page that lists every job, in the order in which it will run."""

from collections.abc import Sequence

from h2o_wave import FormCard

from llm_studio.errors import NotFoundError
from llm_studio.studio.descriptions import Job

from ..formatting import display_status
from ..widgets.html import card, empty_state, heading, html, link, list_table, muted, nowrap, pager, tag, title
from ..widgets.jobs import JobActionsMixin, job_actions, job_progress
from ..widgets.owners import OwnerFilterMixin
from ..widgets.page import Cards

_PAGE_SIZE = 20
_MAX_ENDED = 10
_SUBTITLE = "Other work goes ahead of training, and interrupts only a search's trials."


class QueuePage(OwnerFilterMixin, JobActionsMixin):
    nav_item, title, poll_seconds = "queue", "Queue", 1.0

    def render(self) -> Cards:
        owners = self.owner_filter()
        jobs = [job for job in self.studio.jobs.list(ended=_MAX_ENDED) if self.is_shown(job.owner)]
        running = [job for job in jobs if display_status(job) == "running"]
        waiting = [job for job in jobs if display_status(job) == "queued"]
        ended = [job for job in jobs if not job.active]
        waiting_page = self.paginate(waiting, _PAGE_SIZE)
        idle = empty_state("Nothing is running or waiting", link("Start with a table, or the example", "add"))
        return {
            "controls": card("top", title("Queue", _SUBTITLE), owners),
            "queue": None if running or waiting else card("top", idle),
            "running": self._jobs_card("Running", running),
            "waiting": self._jobs_card("Waiting", waiting_page, pager(self.offset, _PAGE_SIZE, len(waiting))),
            "ended": self._jobs_card("Lately ended", ended),
        }

    def _jobs_card(self, name: str, jobs: Sequence[Job], footer: str = "") -> FormCard | None:
        if not jobs:
            return None
        rows = list_table(["Job", "Status", "Progress", ""], map(self._row, jobs), [job.id for job in jobs])
        return card("top", heading(name), html('<div class="jobs">{}</div>', rows), footer)

    def _row(self, job: Job) -> list[str]:
        status = display_status(job)
        return [
            html(
                '{}<div class="small">{} {}</div>',
                job.title,
                muted(f"Job {job.id} {self.by(job.owner)}".strip()),
                self._experiment_link(job),
            ),
            tag(f"Place {job.place}" if job.place else status.capitalize(), status),
            job_progress(job),
            nowrap(job_actions(job)),
        ]

    def _experiment_link(self, job: Job) -> str:
        if job.experiment_id is None:
            return ""
        try:
            name = self.studio.experiments.get(job.experiment_id).title
        except NotFoundError:
            return ""
        return html("{} {}", muted("·"), link(name, f"experiment/{job.experiment_id}"))
