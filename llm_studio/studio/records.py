"""What Studio returns: plain, frozen descriptions."""

import dataclasses
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from llm_studio.errors import InputError

MAX_NAME = 200
T = TypeVar("T", "Dataset", "Experiment")


@dataclass(frozen=True)
class Dataset:
    id: int
    name: str
    version: int
    parent_id: int | None
    change: str
    kind: str  # pairs, labelled or answers.
    rows: int
    examples: int
    findings: int
    created_at: datetime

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
    progress: dict[str, Any]  # While it runs: phase, step, steps, seconds_left, tokens_per_second, work_saved.

    @property
    def active(self) -> bool:
        return self.status in ("queued", "running")


def describe(kind: type[T], row: Any, **rest: Any) -> T:
    values = {field.name: getattr(row, field.name) for field in dataclasses.fields(kind) if field.name not in rest}
    times: dict[str, Any] = {
        name: value.replace(tzinfo=UTC) for name, value in values.items() if isinstance(value, datetime)
    }
    return kind(**values | times | rest)


def checked_name(name: str) -> str:
    if not (name := " ".join(name.split())) or len(name) > MAX_NAME:
        raise InputError(f"A name needs 1 to {MAX_NAME} characters.")
    return name
