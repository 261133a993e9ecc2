"""The users that an admin adds. Each signs in with a token of their own, or through a company's proxy."""

import builtins
import re
import secrets
from datetime import UTC, datetime
from typing import Any, get_args

from llm_studio.errors import InputError, NotFoundError
from llm_studio.records.users import FIRST_ADMIN, FIRST_ADMIN_USER, Role, SavedUsers, StoredUser, User
from llm_studio.records.votes import YOU
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import hash_secret


def session_cookie(token: str) -> str:
    """Returns what a browser keeps in the token's place. Browsers send a host's cookies to all of its ports."""
    return hash_secret(f"session {token}")


class Users(StudioResource):
    def add(self, name: str, role: Role = "member") -> dict[str, Any]:
        """Returns their `name` and `role`, and their `token`, which is given only now."""
        if not re.fullmatch(r"\w[\w.@+-]{0,99}", name, re.ASCII):
            raise InputError("A user's name has up to 100 letters, digits, dots and dashes, or is an e-mail address.")
        token = secrets.token_urlsafe(24)
        user = StoredUser(
            name=name, role=_validate_role(role), created_at=datetime.now(UTC), session_hash=_hash_session(token)
        )
        with SavedUsers.editing(self._workspace.home) as saved:
            if name.casefold() in (FIRST_ADMIN, YOU, *saved.users):
                raise InputError(f"The name {name} is taken. Choose another.")
            saved.users[name.casefold()] = user
        self._log(f"added the user {name}, as {role}")
        return _describe(user) | {"token": token}

    def list(self) -> builtins.list[dict[str, Any]]:
        """Returns each one's `name` and `role`, with the first admin first."""
        return [_describe(user) for user in self.load()]

    def set_role(self, name: str, role: Role) -> dict[str, Any]:
        user = self._change(name, role=_validate_role(role))
        self._log(f"changed the role of {user.name} to {role}")
        return _describe(user)

    def renew(self, name: str) -> dict[str, Any]:
        """Revokes their token and ends their logins. Returns what `add` does, with a new token."""
        user = self._change(name, session_hash=_hash_session(token := secrets.token_urlsafe(24)))
        self._log(f"replaced the link of {user.name}")
        return _describe(user) | {"token": token}

    def remove(self, name: str) -> None:
        """Revokes their token and ends their logins. What they made stays, under their name."""
        with SavedUsers.editing(self._workspace.home) as saved:
            user = saved.users.pop(_get_key(saved, name))
        self._log(f"removed the user {user.name}")

    def load(self) -> builtins.list[User]:
        return [FIRST_ADMIN_USER, *SavedUsers.load(self._workspace.home).users.values()]

    def are_several(self) -> bool:
        return len(self.load()) > 1

    def find_by_name(self, name: str) -> User | None:
        """Never returns the first admin, so that nobody at a company becomes that by having the same name."""
        return SavedUsers.load(self._workspace.home).users.get(name.lower()) if name.isascii() else None

    def find_by_session(self, cookie: str) -> User | None:
        users, wanted = SavedUsers.load(self._workspace.home).users.values(), hash_secret(cookie)
        return next((user for user in users if secrets.compare_digest(user.session_hash, wanted)), None)

    def _change(self, name: str, **changes: object) -> StoredUser:
        with SavedUsers.editing(self._workspace.home) as saved:
            key = _get_key(saved, name)
            saved.users[key] = saved.users[key].with_changes(**changes)
        return saved.users[key]


def _get_key(saved: SavedUsers, name: str) -> str:
    if (key := name.casefold()) == FIRST_ADMIN:
        raise InputError("The first admin cannot be changed. To replace their token, delete login_token.secret.")
    if key not in saved.users:
        raise NotFoundError(f"There is no user '{name[:100]}'.")
    return key


def _validate_role(role: Role) -> Role:
    if role not in get_args(Role):
        raise InputError(f"'{role[:40]}' is no role. Choose admin, member or viewer.")
    return role


def _hash_session(token: str) -> str:
    return hash_secret(session_cookie(token))


def _describe(user: User) -> dict[str, Any]:
    return {"name": user.name, "role": user.role}
