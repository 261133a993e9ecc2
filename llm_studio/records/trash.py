"""What the trash records of deleted work, beside its folders."""

from datetime import datetime, timedelta
from typing import Any

from llm_studio.records.record import FrozenStruct, Record

TRASH_DAYS = 7


class JobState(FrozenStruct):
    """What only the database knows of a job."""

    status: str
    message: str
    restarts: int
    started_at: datetime | None
    ended_at: datetime | None


class TrashItem(Record):
    id: str  # Such as experiment-3. It names the item's folder.
    title: str
    owner: str
    deleted_by: str
    deleted_at: datetime
    needs: list[str] = []  # The items that must come back first, if they are in the trash.
    jobs: dict[int, JobState] = {}
    later_versions: list[int] = []  # The datasets whose parent it was.
    rule_set: dict[str, Any] | None = None

    @property
    def expires_at(self) -> datetime:
        return self.deleted_at + timedelta(days=TRASH_DAYS)
