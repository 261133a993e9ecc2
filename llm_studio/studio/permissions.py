"""Every decision on what a user may do, for the pages, their socket and the API alike.

The server names the least role for each route and action in `app/access.py`. What depends on a call's arguments, such
as whose experiment it is, is asked by the method of Studio that makes the change, so that no front end can miss it.
"""

from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from llm_studio.errors import ForbiddenError
from llm_studio.records.saved_endpoints import SavedEndpoints
from llm_studio.records.users import Role, current_user
from llm_studio.settings.answers import is_task_file
from llm_studio.settings.config import BUILT_IN_TEMPLATES, flatten_config

_ROLES = get_args(Role)
_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2")


def has_role(least: Role) -> bool:
    return _ROLES.index(current_user().role) >= _ROLES.index(least)


def require_role(least: Role, action: str = "do that") -> None:
    if not has_role(least):
        user, allowed = current_user(), "an admin" if least == "admin" else "a member or an admin"
        raise ForbiddenError(f"Only {allowed} may {action}, and {user.name} is a {user.role}.")


def may_change(owner: str) -> bool:
    return has_role("admin") or (has_role("member") and owner.casefold() == current_user().name.casefold())


def require_owner(owner: str, subject: str) -> None:
    if not may_change(owner):
        raise ForbiddenError(f"{subject} belongs to {owner}. Only its owner or an admin may change it.")


def require_allowed_settings(config: BaseModel, home: Path) -> None:
    """Refuses a member the settings of any job that would run code, read any file, or send a key anywhere."""
    settings = flatten_config(config.model_dump())
    require_allowed_model(settings.get("model.trust_remote_code", False), settings.get("model.chat_template"))
    if any(map(is_task_file, settings.get("evaluation.tasks", ()))):
        require_role("admin", "run a task's YAML file, which can name code")
    require_allowed_endpoint(settings.get("judge.url"), home)


def require_allowed_model(trust_remote_code: bool, chat_template: str | None = None) -> None:
    if trust_remote_code:
        require_role("admin", "turn on trust_remote_code")
    # A token preview shows the template's text, which could otherwise be that of the login token's file.
    if chat_template and chat_template not in BUILT_IN_TEMPLATES and not chat_template.endswith(_TEMPLATE_SUFFIXES):
        require_role("admin", "use a chat template whose name does not end in .jinja")


def require_allowed_endpoint(url: str | None, home: Path) -> None:
    if url and all(endpoint.url != url for endpoint in SavedEndpoints.load(home).endpoints):
        require_role("admin", "use an endpoint that is not saved in Settings")
