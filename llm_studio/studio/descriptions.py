"""The frozen descriptions of datasets, experiments and jobs that Studio returns."""

import dataclasses
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from llm_studio.records.progress import JobProgress
from llm_studio.records.users import FIRST_ADMIN
from llm_studio.store.tables import ACTIVE_STATUSES, DatasetRow, JobRow
from llm_studio.store.workspace import Workspace

T = TypeVar("T", "Dataset", "Experiment", "Job")


@dataclass(frozen=True)
class Dataset:
    id: int
    name: str
    version: int
    parent_id: int | None
    change: str
    kind: str  # pairs, labelled, answers or prompts.
    rows: int
    examples: int
    findings: int
    created_at: datetime
    problem: str | None = None  # Which of its files are missing.
    owner: str = FIRST_ADMIN

    @property
    def title(self) -> str:
        return self.name + (f" (v{self.version})" if self.version > 1 else "")


@dataclass(frozen=True)
class Experiment:
    id: int
    name: str
    dataset_id: int
    model: str
    objective: str
    status: str  # queued, running, finished, stopped or failed.
    message: str
    position: int
    restarts: int
    verdict: str | None
    reward_accuracy: float | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    folder: Path
    progress: JobProgress
    job_id: int = 0  # Its training.
    problem: str | None = None  # Which of its files are missing or cannot be read.
    conclusion: str | None = None
    owner: str = FIRST_ADMIN
    notes: str = ""
    search_id: int | None = None  # The search of which it is a trial, unless it has won.
    source_id: int | None = None  # The experiment whose adapter it has, at another strength.

    @property
    def title(self) -> str:
        return f"#{self.id} {self.name}"

    @property
    def active(self) -> bool:
        return self.status in ACTIVE_STATUSES


@dataclass(frozen=True)
class Job:
    id: int
    kind: str
    title: str
    experiment_id: int | None
    status: str  # As an experiment's.
    message: str
    place: int | None  # While it is queued; 1 is next.
    restarts: int
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    progress: JobProgress
    owner: str = FIRST_ADMIN

    @property
    def active(self) -> bool:
        return self.status in ACTIVE_STATUSES


def describe(kind: type[T], /, *rows: Any, **given: Any) -> T:
    """Returns a description. Each field that is not `given` comes from the first row that has it."""
    for field in dataclasses.fields(kind):
        if field.name not in given:
            value = getattr(next(row for row in rows if hasattr(row, field.name)), field.name)
            given[field.name] = value.replace(tzinfo=UTC) if isinstance(value, datetime) else value
    return kind(**given)


def describe_dataset(workspace: Workspace, row: DatasetRow) -> Dataset:
    return describe(Dataset, row, problem=workspace.dataset_folder(row.id).describe_missing_file())


def get_progress(workspace: Workspace, job: JobRow) -> JobProgress:
    if job.status != "running":
        return {}
    folder = workspace.job_folder(job)
    flags: JobProgress = {"stopping": folder.stop_requested(), "interrupted": folder.was_interrupted()}
    return folder.progress().known_fields() | flags
