"""The routes of users, the activity log, the trash and the webhook."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from llm_studio.records.users import Role, current_user
from llm_studio.records.webhook import DEFAULT_MINUTES

from .routing import RequestBody, StudioDep, router


class RoleChange(RequestBody):
    role: Role


class NewUser(RequestBody):
    name: str
    role: Role = "member"


class NewWebhook(RequestBody):
    url: str
    minutes: float = Field(DEFAULT_MINUTES, description="A shorter job is not announced.")


@router.get("/users")
def list_users(studio: StudioDep) -> list[dict[str, Any]]:
    return studio.users.list()


@router.get("/users/me")
def get_own_user() -> dict[str, str]:
    return {"name": current_user().name, "role": current_user().role}


@router.post("/users", status_code=201)
def add_user(studio: StudioDep, user: NewUser) -> dict[str, Any]:
    """Their `token` is given only now."""
    return studio.users.add(user.name, user.role)


@router.put("/users/{name}")
def set_role(studio: StudioDep, name: str, change: RoleChange) -> dict[str, Any]:
    return studio.users.set_role(name, change.role)


@router.post("/users/{name}/token")
def renew_token(studio: StudioDep, name: str) -> dict[str, Any]:
    """Revokes their token, and gives a new one."""
    return studio.users.renew(name)


@router.delete("/users/{name}", status_code=204)
def remove_user(studio: StudioDep, name: str) -> None:
    """What they made stays."""
    studio.users.remove(name)


@router.get("/activity")
def list_activity(
    studio: StudioDep,
    user: str | None = None,
    offset: Annotated[int, Query(ge=0, lt=2**62)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> list[dict[str, Any]]:
    """Who did what, newest first."""
    return studio.activity.list(user=user, offset=offset, limit=limit)


@router.get("/trash")
def list_trash(studio: StudioDep) -> list[dict[str, Any]]:
    return studio.trash.list()


@router.post("/trash/{item_id}/restore", status_code=204)
def restore_from_trash(studio: StudioDep, item_id: str) -> None:
    studio.trash.restore(item_id)


@router.delete("/trash/{item_id}", status_code=204)
def delete_from_trash(studio: StudioDep, item_id: str) -> None:
    """This cannot be undone."""
    studio.trash.delete(item_id)


@router.get("/webhook")
def get_webhook(studio: StudioDep) -> dict[str, Any] | None:
    """Its host, and never its whole address."""
    return studio.webhook.get()


@router.put("/webhook", status_code=204)
def set_webhook(studio: StudioDep, webhook: NewWebhook) -> None:
    studio.webhook.set(webhook.url, minutes=webhook.minutes)


@router.post("/webhook/test", status_code=204)
def post_test_message(studio: StudioDep) -> None:
    studio.webhook.test()


@router.delete("/webhook", status_code=204)
def remove_webhook(studio: StudioDep) -> None:
    studio.webhook.remove()
