"""The page that shows one job's progress and log."""

from ..formatting import display_status
from ..widgets.html import card, empty_state, html, status_tag, title
from ..widgets.jobs import JobActionsMixin, cancel_action, job_progress, job_with_experiment, log_view
from ..widgets.page import Cards, PageContext


class JobPage(JobActionsMixin):
    nav_item = "queue"

    def __init__(self, context: PageContext, job_id: str) -> None:
        super().__init__(context)
        self.id = int(job_id)

    def render(self) -> Cards:
        job, log = self.studio.jobs.get(self.id), self.studio.jobs.log(self.id)
        self.title, self.poll_seconds = job.title, 0.5 if job.active else 2.0
        subtitle = html("{} &nbsp; {}", job_with_experiment("Job", job), cancel_action(job))
        empty = empty_state("No log yet", "It begins when the job starts.") if job.active else empty_state("No log", "")
        return {
            "header": card("top", title(html("{} {}", job.title, status_tag(display_status(job))), subtitle)),
            "state": card("top", job_progress(job)) if job.active or job.message else None,
            "log": card("bottom", log_view(log) if log else empty),
        }
