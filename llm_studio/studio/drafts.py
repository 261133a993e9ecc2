"""Each user's form entries and chats, which outlive a reload or a restart by a month after their last change."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from llm_studio.records.users import FIRST_ADMIN, current_user
from llm_studio.store.workspace import Workspace
from llm_studio.utils.files import hash_secret, read_json, write_json

_TTL_SECONDS = 30 * 24 * 3600


class Drafts:
    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.home / "drafts"

    def get(self, name: str) -> dict[str, Any]:
        return read_json(self._file(name)) or {}

    def save(self, name: str, values: dict[str, Any]) -> None:
        if not values:
            self._file(name).unlink(missing_ok=True)
            return
        with suppress(OSError):  # On a full disk the page must still work.
            self._folder.mkdir(exist_ok=True)
            write_json(self._file(name), values, durable=False)

    def clear_old(self) -> None:
        for file in self._folder.glob("*.json"):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime <= time.time() - _TTL_SECONDS:
                    file.unlink()

    def _file(self, name: str) -> Path:
        own_name = name if (user := current_user().name) == FIRST_ADMIN else f"user {user} {name}"
        return self._folder / f"{hash_secret(own_name)[:32]}.json"
