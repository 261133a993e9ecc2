"""The records of a job's progress and of its outcome."""

from typing import Literal, cast

from typing_extensions import TypedDict  # Before Python 3.12, pydantic refuses that of `typing`.

from llm_studio.records.record import Record

IDLE = "idle"  # The phase of a job that holds its device in case it is needed again.
PENDING = "pending"  # That of a job that waits in a cluster's queue.
PHASES = {
    "copying": "Copying the data to the cluster",
    "fetching": "Downloading the model on the login node",
    PENDING: "Waiting in the cluster's queue",
    "collecting": "Copying the results from the cluster",
    "loading": "Loading the data and the model (the first use of a model downloads it)",
    "preparing": "Checking the model and its memory",
    "reference": "Scoring with the reference model",
    "evaluating": "Evaluating on held-out data",
    "sampling": "Writing sample answers",
    "saving": "Saving the weights",
    "scaling": "Scaling the adapter",
    "searching": "Running trials",
    "confirming": "Comparing the winner with the default settings",
    "verifying": "Verifying the export",
    "answering_start": "Writing the answers to compare with",
    "answering_tuned": "Writing the new answers",
    "writing": "Writing answers",
    "checking": "Looking for harms",
    "tasks": "Running the harness tasks",
    "judging": "The judge reads the answers",
    "exporting": "Writing the model, and verifying the result",
    "uploading": "Uploading to the Hub",
    "loading_model": "Loading the model",
    "answering": "Answering",
    IDLE: "Idle. Other work does not wait for it",
}


class JobProgress(TypedDict, total=False):
    """The known fields of a running job's `Progress`, and its two flags. Any other job's is empty."""

    phase: str
    step: int
    steps: int
    share: float
    seconds_left: float
    tokens_per_second: float
    work_saved: float
    cluster_status: str
    stopping: bool
    interrupted: bool


class Progress(Record):
    phase: str = ""
    step: int | None = None
    steps: int | None = None
    share: float | None = None  # The share of the phase that is done.
    seconds_left: float | None = None
    tokens_per_second: float | None = None
    work_saved: float | None = None
    cluster_status: str | None = None  # What Slurm says of the job, or why the cluster cannot be reached.

    def known_fields(self) -> JobProgress:
        return cast(JobProgress, self.model_dump(exclude={"format"}, exclude_defaults=True))


class Outcome(Record):
    status: Literal["finished", "stopped", "failed"]
    message: str = ""
    input_error: bool = False
    is_paused: bool = False  # A run that has stopped at training.pause_at, and was evaluated there.
