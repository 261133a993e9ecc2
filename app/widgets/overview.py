"""The home page's overview: the next step, the running jobs and the latest conclusions."""

from itertools import islice
from typing import NamedTuple

from llm_studio.records.progress import IDLE
from llm_studio.records.run_folder import RunFolder
from llm_studio.reports.sentences import evidence_text
from llm_studio.studio import Studio
from llm_studio.studio.descriptions import Dataset, Experiment, Job
from llm_studio.utils.wording import pluralize, truncate, upper_first

from ..formatting import format_conclusion
from .dataset_page import get_next_step
from .html import button_link, card, html, joined, link, list_item, muted, small, status_tag, tag, title
from .jobs import job_progress
from .page import Cards
from .setting_labels import link_settings

_MAX_ITEMS = 4
_HERO = '<div class="hero split"><div><span class="label">Next step</span>{}</div>{}</div>'
# By a run's status or conclusion: the reason, the button's label, and the tab that it opens.
_AFTER_A_RUN = {
    "queued": ("It waits for a free device.", "Open it", "charts"),
    "running": ("It is training.", "Watch it", "charts"),
    "failed": ("It failed.", "See why", "log"),
    "stopped": ("It was stopped, and can go on.", "Open it", "charts"),
    "better": ("Its answers are better.", "Export the model", "export"),
    "closer": ("No judge has found its answers better yet.", "Judge the answers", "judges"),
    "learnt": ("Its reward accuracy rose, but its answers show no gain.", "See what to try", "results"),
    "worse": ("Its answers became worse.", "Read the results", "results"),
    "too_few_examples": ("Too little was held out to conclude anything.", "See what to try", "results"),
    "harmed": ("Training harmed its answers.", "See what to try", "results"),
}
_AFTER_OTHERS = ("It has finished.", "Read the results", "results")
_AFTER_PAIRS = {
    "finished": "Read these pairs, label them, or train on them.",
    "stopped": "Making these pairs was stopped, and can go on.",
    "failed": "Making these pairs failed.",
}
_LOCATIONS = {"pairs": "pairs/{}", "evaluate": "evaluation/{}", "search": "search/{}"}


class _SuggestedStep(NamedTuple):
    subject: str
    reason: str
    label: str
    location: str


def overview_cards(studio: Studio) -> Cards:
    """Returns the overview's cards, or none if the workspace is empty."""
    experiments = [run for run in studio.experiments.list(limit=20) if not run.problem]
    datasets = [dataset for dataset in studio.datasets.list() if not dataset.problem]
    pairs = [studio.jobs.get(job_id) for job_id in list(studio.pairs.specs())[:1]]
    own_runs = (run for run in experiments if not RunFolder(run.folder).metadata().search_id)  # Its search leads.
    latest: list[Experiment | Dataset | Job] = [
        *islice(own_runs, 1),
        *datasets[:1],
        *pairs,
        *studio.searches.list()[:1],
    ]
    if not latest:
        return {}
    step = _suggest_step(max(latest, key=lambda item: item.created_at))
    ended = [run for run in experiments if run.conclusion][:_MAX_ITEMS]
    return {
        "next_step": card("top", html(_HERO, title(step.subject, step.reason), button_link(step.label, step.location))),
        "running": card("row1", _heading("Running", link("The queue", "queue")), _running_jobs(studio)),
        "recent": card(
            "row1",
            _heading("Latest conclusions", link("All experiments", "experiments")),
            joined(map(_conclusion_item, ended)) or muted("None yet. An experiment with held-out data ends with one."),
        ),
    }


def _heading(name: str, more_link: str) -> str:
    return html('<div class="split"><h2>{}</h2>{}</div>', name, more_link)


def _suggest_step(latest: Experiment | Dataset | Job) -> _SuggestedStep:
    if isinstance(latest, Dataset):
        reason = "It is your newest dataset, and nothing has been made of it yet."
        return _SuggestedStep(latest.title, reason, *get_next_step(latest))
    if isinstance(latest, Job) and latest.kind == "search":
        return _SuggestedStep(
            latest.title, link_settings(latest.message or "Its trials are running."), "Open it", f"search/{latest.id}"
        )
    if isinstance(latest, Job):
        reason = _AFTER_PAIRS.get(latest.status, "These pairs are being made.")
        return _SuggestedStep(latest.title, reason, "Open the pairs", f"pairs/{latest.id}")
    reason, label, tab = _AFTER_A_RUN.get(latest.status) or _AFTER_A_RUN.get(latest.conclusion or "", _AFTER_OTHERS)
    return _SuggestedStep(latest.title, reason, label, f"experiment/{latest.id}/{tab}")


def _running_jobs(studio: Studio) -> str:
    jobs = studio.jobs.list()
    running = [job for job in jobs if job.status == "running" and job.progress.get("phase") != IDLE]
    waiting = sum(job.status == "queued" for job in jobs)
    rows = [list_item(_job_link(studio, job), job_progress(job), key=job.id) for job in running[:_MAX_ITEMS]]
    rest = muted(f"{pluralize(waiting, 'job')} waiting.") if waiting else ""
    return joined([*rows, rest]) or muted("Nothing is running.")


def _job_link(studio: Studio, job: Job) -> str:
    if job.kind == "train" and job.experiment_id:
        return link(studio.experiments.get(job.experiment_id).title, f"experiment/{job.experiment_id}/charts")
    return link(job.title, _LOCATIONS.get(job.kind, "job/{}").format(job.id))


def _conclusion_item(experiment: Experiment) -> str:
    report, result = RunFolder(experiment.folder).report(), format_conclusion(experiment)
    summary = evidence_text(report, with_rubric=False) if report else ""
    stopped = status_tag(experiment.status) if experiment.status != "finished" else ""
    name = link(experiment.title, f"experiment/{experiment.id}")
    return list_item(
        joined([name, tag(result, str(experiment.conclusion)), stopped], " "),
        small(muted(truncate(upper_first(summary), 200))),
        key=experiment.id,
    )
