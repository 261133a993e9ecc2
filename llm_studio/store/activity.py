"""The activity log: who did what, one line for each change that succeeded."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from llm_studio.records.record import FrozenStruct
from llm_studio.records.users import current_user
from llm_studio.utils.files import read_json_lines


class ActivityEntry(FrozenStruct):
    user: str
    action: str  # It ends a sentence that the user's name begins.
    time: datetime
    page: str | None = None  # The address, after the #, of what it concerns.


class ActivityLog:
    def __init__(self, home: Path) -> None:
        self._file = home / "activity.jsonl"

    def list(self, *, user: str | None = None, offset: int = 0, limit: int | None = None) -> list[dict[str, Any]]:
        """Returns each entry's `user`, `action`, `time` and `page`, newest first."""
        entries = [entry for entry in reversed(read_json_lines(self._file)) if user in (None, entry["user"])]
        return entries[offset:][:limit]

    def add(self, action: str, page: str | None = None) -> None:
        """Records the current user's action. On a full disk it is left out, since Stop and Delete must still work."""
        with suppress(OSError), FileLock(self._file.with_suffix(".lock")):
            entry = ActivityEntry(user=current_user().name, action=action, time=datetime.now(UTC), page=page)
            ActivityEntry.append_jsonl(self._file, [entry])
