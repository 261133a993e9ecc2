"""Announces the end of a job to the webhook."""

import time
from contextlib import suppress
from pathlib import Path

from llm_studio.errors import InputError, RunError
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.records.specs import WebhookSpec
from llm_studio.records.webhook import Webhook
from llm_studio.utils.files import default_home
from llm_studio.utils.webhooks import post_to_webhook

_RETRY_SECONDS = (1, 10, 60)


def run(spec: WebhookSpec, folder: JobFolder) -> Outcome:
    for seconds in _RETRY_SECONDS:
        with suppress(RunError):
            return _announce(spec)
        time.sleep(seconds)
    return _announce(spec)


def _announce(spec: WebhookSpec) -> Outcome:
    if (webhook := Webhook.load(default_home())) is None:
        return Outcome(status="stopped", message="The webhook was removed.")
    job, conclusion = spec.ended, None
    with suppress(InputError):
        conclusion = report.conclusion if (report := ResultsFolder(Path(spec.folder)).report()) else None
    parts = [
        f"{job.title} ({job.owner}): {job.status}.",
        f"Conclusion: {conclusion}." if conclusion else "",
        job.message,
    ]
    post_to_webhook(webhook.url, " ".join(filter(None, parts)), job=job.to_dict() | {"conclusion": conclusion})
    return Outcome(status="finished")
