"""Keys for the studio's own OpenAI-compatible endpoint. They can do nothing else."""

import builtins
import secrets
from datetime import UTC, datetime
from typing import Any

from llm_studio.errors import NotFoundError
from llm_studio.records.record import FrozenStruct, WorkspaceRecord
from llm_studio.store.names import validate_name
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import hash_secret


class ApiKey(FrozenStruct):
    id: str
    name: str
    created_at: datetime
    alias: str | None = None  # The only model that it may call.
    hash: str  # The key itself is kept nowhere.

    def to_public_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"hash"})


class _ApiKeyFile(WorkspaceRecord):
    file_name = "api_keys.json"

    format: int = 2  # An earlier release would let a key that is held to an alias call any model.
    keys: list[ApiKey] = []


class ApiKeys(StudioResource):
    def add(self, name: str, *, alias: str | None = None) -> dict[str, Any]:
        """Returns its `id`, `name`, `alias` and `created_at`, and the `key` itself, which is given only now."""
        if alias is not None:
            self._studio.aliases.load().get(alias)
        secret = f"ps-{secrets.token_urlsafe(32)}"
        key = ApiKey(
            id=secrets.token_hex(4),
            name=validate_name(name),
            created_at=datetime.now(UTC),
            alias=alias,
            hash=hash_secret(secret),
        )
        with _ApiKeyFile.editing(self._workspace.home) as file:
            file.keys.append(key)
        self._log(f"made the key {key.name}")
        return key.to_public_dict() | {"key": secret}

    def list(self) -> builtins.list[dict[str, Any]]:
        return [key.to_public_dict() for key in self.load()]

    def revoke(self, key_id: str) -> None:
        with _ApiKeyFile.editing(self._workspace.home) as file:
            if (key := next((each for each in file.keys if each.id == key_id), None)) is None:
                raise NotFoundError(f"There is no key with the id '{key_id[:40]}'.")
            file.keys.remove(key)
        self._log(f"revoked the key {key.name}")

    def revoke_for_alias(self, alias: str) -> None:
        for key in self.load():
            if key.alias == alias:
                self.revoke(key.id)

    def find(self, key: str) -> ApiKey | None:
        return next((stored for stored in self.load() if secrets.compare_digest(stored.hash, hash_secret(key))), None)

    def load(self) -> builtins.list[ApiKey]:
        return _ApiKeyFile.load(self._workspace.home).keys
