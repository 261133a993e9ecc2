"""Keys for the studio's own OpenAI-compatible endpoint. They can do nothing else."""

import builtins
import secrets
from datetime import UTC, datetime
from typing import Any

from filelock import FileLock

from llm_studio.errors import NotFoundError
from llm_studio.records.aliases import SavedAliases
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.store.names import validate_name
from llm_studio.store.workspace import Workspace
from llm_studio.utils.files import hash_secret


class ApiKey(FrozenStruct):
    id: str
    name: str
    created_at: datetime
    alias: str | None = None  # The only model that it may call.
    hash: str  # The key itself is kept nowhere.

    def to_public_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"hash"})


class _ApiKeyFile(Record):
    format: int = 2  # An earlier release would let a key that is held to an alias call any model.
    keys: list[ApiKey] = []


class ApiKeys:
    def __init__(self, workspace: Workspace) -> None:
        self._home = workspace.home
        self._file = workspace.home / "api_keys.json"
        self._lock = FileLock(workspace.home / "api_keys.lock")

    def add(self, name: str, *, alias: str | None = None) -> dict[str, Any]:
        """Returns its `id`, `name`, `alias` and `created_at`, and the `key` itself, which is given only now."""
        if alias is not None:
            SavedAliases.load(self._home).get(alias)
        secret = f"ps-{secrets.token_urlsafe(32)}"
        key = ApiKey(
            id=secrets.token_hex(4),
            name=validate_name(name),
            created_at=datetime.now(UTC),
            alias=alias,
            hash=hash_secret(secret),
        )
        with self._lock:
            _ApiKeyFile(keys=[*self.load(), key]).write(self._file)
        return key.to_public_dict() | {"key": secret}

    def list(self) -> builtins.list[dict[str, Any]]:
        return [key.to_public_dict() for key in self.load()]

    def revoke(self, key_id: str) -> None:
        with self._lock:
            keys = self.load()
            if (others := [key for key in keys if key.id != key_id]) == keys:
                raise NotFoundError(f"There is no key with the id '{key_id[:40]}'.")
            _ApiKeyFile(keys=others).write(self._file)

    def revoke_for_alias(self, alias: str) -> None:
        for key in self.load():
            if key.alias == alias:
                self.revoke(key.id)

    def find(self, key: str) -> ApiKey | None:
        return next((stored for stored in self.load() if secrets.compare_digest(stored.hash, hash_secret(key))), None)

    def load(self) -> builtins.list[ApiKey]:
        return (_ApiKeyFile.read(self._file) or _ApiKeyFile()).keys
