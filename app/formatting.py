"""Formats statuses and quantities as text, for the pages and the command line alike."""

from typing import TYPE_CHECKING

from llm_studio.records.progress import IDLE, PENDING, PHASES, JobProgress
from llm_studio.records.results import CONCLUSIONS, Agreement
from llm_studio.records.trash import TRASH_DAYS
from llm_studio.utils.wording import pluralize

if TYPE_CHECKING:
    from llm_studio.data.parts import DatasetPart
    from llm_studio.studio.descriptions import Experiment, Job

KEPT_IN_TRASH = f"The trash keeps it for {TRASH_DAYS} days."
AFTER_TRAINING = ("answering_start", "answering_tuned", "checking", "judging")
_PHASES_WITH_A_FRACTION = ("reference", "sampling", "writing", "searching", *AFTER_TRAINING)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def format_bytes(num_bytes: float) -> str:
    return f"{num_bytes / 2**30:,.1f} GiB" if num_bytes >= 2**30 else f"{num_bytes / 2**20:,.1f} MiB"


def format_progress(progress: JobProgress) -> str:
    cluster_status = progress.get("cluster_status")
    if progress.get("interrupted"):
        state = "The cluster keeps running it. It is followed again" if cluster_status else "Interrupted. It goes on"
        return f"{state} when the studio starts, or with 'llm-studio resume'"
    if cluster_status and progress.get("phase") == PENDING:
        return f"Stopping. {cluster_status}" if progress.get("stopping") else cluster_status
    return f"{_format_phase(progress)}. {cluster_status}" if cluster_status else _format_phase(progress)


def _format_phase(progress: JobProgress) -> str:
    phase = progress.get("phase", "")
    if progress.get("stopping") and phase == "writing":
        return "Stopping: keeping the answers that are on their way"
    if progress.get("stopping"):
        return "Stopping" if phase in (IDLE, *AFTER_TRAINING) else "Stopping: saving a checkpoint and the weights"
    if phase == "training":
        text = f"Step {progress['step']:,} of {progress['steps']:,}"
    else:
        text = PHASES.get(phase, "Starting")
    if phase in _PHASES_WITH_A_FRACTION:
        text += f": {progress['share']:.0%}"
    if progress.get("seconds_left") and phase not in ("saving", "verifying"):
        text += f", about {format_duration(progress['seconds_left'])} of training left"
    return text


def progress_fraction(progress: JobProgress) -> float | None:
    if (phase := progress.get("phase")) in _PHASES_WITH_A_FRACTION and phase != "sampling":  # It comes between steps.
        return progress["share"]
    return progress["step"] / progress["steps"] if "step" in progress else None


def format_status(job: "Experiment | Job") -> str:
    if job.status == "queued":
        return "Interrupted, and waiting to resume" if job.restarts else "Waiting for a free device"
    return format_progress(job.progress) if job.status == "running" else job.message


def display_status(job: "Experiment | Job") -> str:
    """Returns the status to show. A job that waits in a cluster's queue has a running worker, which only watches."""
    return "queued" if job.progress.get("phase") == PENDING else job.status


def format_conclusion(experiment: "Experiment") -> str:
    return CONCLUSIONS[experiment.conclusion] if experiment.conclusion else ""


def format_winner(experiment_id: int | None, name: str) -> str:
    if experiment_id is None:
        return "No winner can be named."
    return (
        f"The best run is #{experiment_id}, {name}. The best of several has an optimistic score, so confirm it on "
        "new prompts."
    )


def format_agreement(agreement: Agreement) -> str:
    low, high = agreement.interval
    return f"{agreement.share:.0%} ({low:.0%} to {high:.0%}) of {pluralize(agreement.pairs, 'pair')}"


def format_judge_agreement(agreement: Agreement) -> str:
    return (
        f"The judge agrees with people on {format_agreement(agreement)} where both took a side. Its least sure pairs "
        "come first, so it may do better on the rest."
    )


def format_read_options(part: "DatasetPart") -> str:
    details = [f"sheet '{part.sheet}'"] if part.sheet else []
    if part.header_row is not None:
        details.append(f"header in row {part.header_row}" if part.header_row else "no header")
    return ", ".join([*details, part.encoding] if part.encoding else details)


def format_meaning(meaning: str | None) -> str:
    """Returns the label for what a value of the winner or label column means."""
    if meaning and len(meaning) == 1:
        return f"Answer {meaning.upper()} wins"
    return {"tie": "Neither: skip the row", None: "Choose…"}.get(meaning, str(meaning).capitalize())
