"""States and quantities in words, for the pages and the command line alike."""

from typing import TYPE_CHECKING, Any

from llm_studio.records.progress import IDLE, PHASES

if TYPE_CHECKING:
    from llm_studio.studio.descriptions import Experiment, Job

VERDICTS = {"better": "Better", "worse": "Worse", "no_evidence": "No evidence", "too_few_examples": "Too few examples"}


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def size(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit].rstrip() + "…"


def progress_text(progress: dict[str, Any]) -> str:
    phase = progress.get("phase", "")
    if progress.get("interrupted"):
        return "Interrupted. It goes on when the studio starts, or with 'llm-studio resume'"
    if progress.get("stopping"):
        return "Stopping" if phase == IDLE else "Stopping: saving a checkpoint and the weights"
    if phase == "training":
        text = f"Step {progress['step']:,} of {progress['steps']:,}"
    else:
        text = PHASES.get(phase, "Starting")
    if phase in ("reference", "sampling"):
        text += f": {progress['share']:.0%}"
    left = progress.get("seconds_left")
    return f"{text}, about {duration(left)} left" if left and phase not in ("saving", "verifying") else text


def progress_share(progress: dict[str, Any]) -> float | None:
    if "step" in progress:
        return progress["step"] / progress["steps"]
    return progress["share"] if progress.get("phase") == "reference" else None


def status_text(work: "Experiment | Job") -> str:
    if work.status == "queued":
        return "Interrupted, and waiting to resume" if work.restarts else "Waiting for a free device"
    return progress_text(work.progress) if work.status == "running" else work.message


def result_text(experiment: "Experiment") -> str:
    if experiment.verdict is None or experiment.active:
        return ""
    return f"{VERDICTS[experiment.verdict]} ({experiment.reward_accuracy:.0%})"
