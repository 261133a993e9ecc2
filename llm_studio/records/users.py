"""The workspace's users, and the one on whose behalf the current call is made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Literal

from llm_studio.records.record import FrozenStruct, WorkspaceRecord

Role = Literal["viewer", "member", "admin"]  # Each may do all that those before it may.
FIRST_ADMIN = "admin"  # The holder of the login token, and anyone who has the workspace's files.


class User(FrozenStruct):
    name: str
    role: Role


class StoredUser(User):
    created_at: datetime
    session_hash: str  # Of the cookie that is derived from their token. Neither of the two is kept.


class SavedUsers(WorkspaceRecord):
    """Everyone but the first admin."""

    file_name = "users.json"

    users: dict[str, StoredUser] = {}  # By the case-folded name.


FIRST_ADMIN_USER = User(name=FIRST_ADMIN, role="admin")
_current_user: ContextVar[User] = ContextVar("current_user", default=FIRST_ADMIN_USER)


def current_user() -> User:
    return _current_user.get()


@contextmanager
def acting_as(user: User) -> Iterator[None]:
    """Makes the calls inside on the user's behalf. A thread that is started there must be given the context."""
    token = _current_user.set(user)
    try:
        yield
    finally:
        _current_user.reset(token)
