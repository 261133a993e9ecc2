"""The database's tables: an index of the workspace's folders, and the state of the queue."""

from datetime import UTC, datetime
from typing import Any, ClassVar, TypeVar

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from llm_studio.errors import NotFoundError
from llm_studio.records.users import current_user

ACTIVE_STATUSES = ("queued", "running")


def utc_now() -> datetime:
    """Returns the time in UTC with no time zone, since SQLite keeps none."""
    return datetime.now(UTC).replace(tzinfo=None)


class BaseRow(DeclarativeBase):
    __table_args__ = {"sqlite_autoincrement": True}  # No id is reused, so an old link never leads to something new.
    type_annotation_map: ClassVar = {dict[str, Any]: JSON, list[str]: JSON}
    noun: ClassVar[str]

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    owner: Mapped[str] = mapped_column(default=lambda: current_user().name)


class DatasetRow(BaseRow):
    __tablename__ = "datasets"
    noun = "dataset"

    name: Mapped[str]
    version: Mapped[int]
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("datasets.id", ondelete="SET NULL"))
    change: Mapped[str]  # How it differs from its parent.
    content_hash: Mapped[str]
    kind: Mapped[str]
    rows: Mapped[int]
    examples: Mapped[int]
    findings: Mapped[int]


class JobRow(BaseRow):
    __tablename__ = "jobs"
    noun = "job"

    spec: Mapped[dict[str, Any]]  # A stored JobSpec.
    folder: Mapped[str]  # Relative to the workspace.
    experiment_id: Mapped[int | None] = mapped_column(index=True)  # It ends and is deleted with this experiment.
    priority: Mapped[int]
    position: Mapped[int]
    status: Mapped[str] = mapped_column(default="queued", index=True)  # Or running, finished, stopped, failed.
    message: Mapped[str] = mapped_column(default="")
    devices: Mapped[list[str]] = mapped_column(default=list)
    restarts: Mapped[int] = mapped_column(default=0)
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]


class ExperimentRow(BaseRow):
    __tablename__ = "experiments"
    noun = "experiment"

    name: Mapped[str]
    model: Mapped[str]
    objective: Mapped[str]
    dataset_id: Mapped[int] = mapped_column(index=True)  # Not a foreign key: a run outlives a dataset that was lost.
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    job: Mapped[JobRow] = relationship(lazy="joined", innerjoin=True)  # Its training.
    notes: Mapped[str] = mapped_column(default="")
    # With either of these, it is shown on that work's page, and not in the list of experiments.
    search_id: Mapped[int | None]  # The search of which it is a trial, until it wins.
    source_id: Mapped[int | None]  # The experiment whose adapter it has, at another strength.


R = TypeVar("R", bound=BaseRow)


def get_row(session: Session, table: type[R], row_id: int) -> R:
    if not 0 <= row_id < 2**63 or (row := session.get(table, row_id)) is None:
        raise NotFoundError(f"There is no {table.noun} {row_id}. It may have been deleted.")
    return row
