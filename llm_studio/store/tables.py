"""The database's tables. Files live in the workspace's folders, which are named after these ids."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, ForeignKey, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

ACTIVE = ("queued", "running")
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}  # An old link must not lead to something new.


def now() -> datetime:
    """SQLite keeps no time zone; times are UTC."""
    return datetime.now(UTC).replace(tzinfo=None)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {dict[str, Any]: JSON, list[Any]: JSON}

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)


class DatasetRow(Base):
    __tablename__ = "datasets"
    __table_args__ = _NEVER_REUSE_IDS

    name: Mapped[str]
    version: Mapped[int]
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("datasets.id", ondelete="SET NULL"))
    change: Mapped[str]  # How it differs from its parent.
    content_hash: Mapped[str]
    kind: Mapped[str]
    rows: Mapped[int]
    examples: Mapped[int]
    findings: Mapped[int]


class Job(Base):
    """What the queue needs of anything that it runs."""

    __abstract__ = True

    status: Mapped[str] = mapped_column(default="queued", index=True)  # Or running, finished, stopped, failed.
    message: Mapped[str] = mapped_column(default="")
    needs: Mapped[dict[str, Any]]
    devices: Mapped[list[Any]] = mapped_column(default=list)
    restarts: Mapped[int] = mapped_column(default=0)
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]


class ExperimentRow(Job):
    __tablename__ = "experiments"
    __table_args__ = _NEVER_REUSE_IDS

    name: Mapped[str]
    dataset_id: Mapped[int] = mapped_column(ForeignKey("datasets.id"), index=True)
    position: Mapped[int]
    model: Mapped[str]
    objective: Mapped[str]
    verdict: Mapped[str | None]  # Copied from the report, so that a list opens no files.
    reward_accuracy: Mapped[float | None]


class TaskRow(Job):
    """A merge, a push or a chat of one experiment."""

    __tablename__ = "tasks"
    __table_args__ = (UniqueConstraint("experiment_id", "kind"), _NEVER_REUSE_IDS)

    experiment_id: Mapped[int] = mapped_column(ForeignKey("experiments.id", ondelete="CASCADE"))
    kind: Mapped[str]


class VoteRow(Base):
    __tablename__ = "votes"
    __table_args__ = _NEVER_REUSE_IDS

    experiment_id: Mapped[int] = mapped_column(ForeignKey("experiments.id", ondelete="CASCADE"), index=True)
    prompt: Mapped[list[Any]]
    start_answer: Mapped[str]
    tuned_answer: Mapped[str]
    winner: Mapped[str]  # start, tuned or tie.
