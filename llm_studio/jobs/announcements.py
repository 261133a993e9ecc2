"""Which ended jobs the webhook hears of."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.records.specs import WebhookSpec
from llm_studio.records.webhook import EndedJob, Webhook
from llm_studio.store.tables import ExperimentRow, JobRow
from llm_studio.store.workspace import Workspace


def plan_announcement(workspace: Workspace, session: Session, job: JobRow) -> WebhookSpec | None:
    """Returns None for a short job, and for a trial: its search is announced."""
    spec, webhook = workspace.spec(job), Webhook.load(workspace.home)
    if not (webhook and job.started_at and job.ended_at and spec.is_announced) or spec.gives_way:
        return None
    if (seconds := (job.ended_at - job.started_at).total_seconds()) < 60 * webhook.minutes:
        return None
    name = session.scalar(select(ExperimentRow.name).where(ExperimentRow.job_id == job.id))
    ended = EndedJob(
        id=job.id,
        kind=spec.kind,
        title=f"Experiment #{job.experiment_id} {name}" if name else spec.title,
        status=job.status,
        message=job.message,
        owner=job.owner,
        experiment_id=job.experiment_id,
        seconds=round(seconds),
    )
    return WebhookSpec(ended=ended, folder=str(workspace.job_folder(job).path))
