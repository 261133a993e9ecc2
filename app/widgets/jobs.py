"""A job's progress, log and actions, for every page that shows a job."""

from zlib import crc32

from h2o_wave import Component, ui

from llm_studio.records.progress import IDLE
from llm_studio.studio.descriptions import Job
from llm_studio.studio.permissions import may_change

from ..formatting import display_status, format_status, progress_fraction
from .html import action, html, joined, link, muted, notice, progress_bar, status_tag
from .page import Page
from .setting_labels import link_settings


def job_progress(job: Job) -> str:
    is_busy = display_status(job) == "running" and job.progress.get("phase") != IDLE
    bar = progress_bar(progress_fraction(job.progress)) if is_busy else ""
    return html("<div>{}</div>{}", muted(link_settings(format_status(job))), bar)


def job_status(job: Job) -> str:
    """Returns an active job's progress, or the message that it ended with."""
    if job.active:
        return job_progress(job)
    return notice(job.message, "error" if job.status == "failed" else "info") if job.message else ""


def job_status_cell(job: Job) -> str:
    return joined([status_tag(job.status), job_progress(job) if job.active else ""])


def job_with_experiment(noun: str, job: Job) -> str:
    experiment = job.experiment_id and link(f"experiment {job.experiment_id}", f"experiment/{job.experiment_id}")
    return joined([f"{noun} {job.id}", experiment], ", of ")


def cancel_action(job: Job) -> str:
    if not may_change(job.owner):
        return ""
    if job.progress.get("stopping"):
        return action("Stop now", f"cancel_now:{job.id}")
    return action("Cancel", f"cancel:{job.id}") if job.active else ""


def stop_button(job: Job) -> Component:
    is_stopping = job.progress.get("stopping")
    return ui.button(f"cancel_now:{job.id}", "Stop now") if is_stopping else ui.button(f"cancel:{job.id}", "Stop")


def job_actions(job: Job) -> str:
    return joined([link("Log", f"job/{job.id}"), cancel_action(job)])


def log_view(log: str) -> str:
    lines = (html('<div data-key="{}">{}\n</div>', crc32(line.encode()), line) for line in log.splitlines())
    return html('<div class="growing log" tabindex="0"><div class="code">{}</div></div>', joined(lines))


class JobActionsMixin(Page):
    """Adds the handlers that cancel a job to a page."""

    def on_cancel(self, job_id: str) -> None:
        self.studio.jobs.cancel(int(job_id))

    def on_cancel_now(self, job_id: str) -> None:
        def cancel() -> None:
            if self.studio.jobs.get(int(job_id)).active:  # It may have stopped while the dialog was open.
                self.studio.jobs.cancel(int(job_id), now=True)

        warning = "It is ended without saving. Resuming goes on from its last checkpoint."
        self.confirm(f"Stop job {int(job_id)} now?", warning, "Stop now", cancel)
