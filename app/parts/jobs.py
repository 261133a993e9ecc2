"""A job's progress, its log and the actions on it, wherever it is shown."""

from typing import Any

from llm_studio.records.progress import IDLE
from llm_studio.studio.descriptions import Job

from ..phrases import progress_share, status_text
from .html import action, bar, html, joined, link, muted
from .page import Page


def job_progress(job: Job) -> Any:
    is_busy = job.status == "running" and job.progress.get("phase") != IDLE
    return html("<div>{}</div>{}", muted(status_text(job)), bar(progress_share(job.progress)) if is_busy else "")


def cancel_action(job: Job) -> Any:
    if job.progress.get("stopping"):
        return action("Stop now", f"cancel_now:{job.id}")
    return action("Cancel", f"cancel:{job.id}") if job.active else ""


def job_actions(job: Job) -> Any:
    return joined([link("Log", f"job/{job.id}"), cancel_action(job)])


def log_view(log: str) -> Any:
    return html('<div class="scroll"><div class="code">{}</div></div>', log)


class JobsPage(Page):
    """A page that can cancel jobs."""

    def on_cancel(self, job_id: str) -> None:
        self.studio.jobs.cancel(int(job_id))

    def on_cancel_now(self, job_id: str) -> None:
        def cancel() -> None:
            if self.studio.jobs.get(int(job_id)).active:  # It may have stopped while the question was open.
                self.studio.jobs.cancel(int(job_id), now=True)

        warning = "It is ended without saving. Resuming goes on from its last checkpoint."
        self.confirm("Stop it now?", warning, "Stop now", cancel)
