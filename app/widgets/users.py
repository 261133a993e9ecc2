"""The Settings page's card of users."""

from typing import Any, cast, get_args

from h2o_wave import FormCard, ui

from llm_studio.records.users import FIRST_ADMIN, Role, User

from .fields import dropdown_choices
from .html import action, card, chip, heading, html, joined, list_table, muted, notice
from .links import secret_link
from .page import Page

_HINT = "Viewers read. Members make things, and change only their own. Admins do anything, and alone see this page."
_ROLES = {role: role.capitalize() for role in get_args(Role)}


class UsersMixin(Page):
    _new_user: dict[str, Any] | None = None  # With their token, which is shown only once.

    def users_card(self) -> FormCard:
        users, role = self.studio.users.load(), self.get_text("user_role") or "member"
        controls = [
            self.textbox("user_name", "Name", "ana, or ana@example.com", width="320px"),
            ui.dropdown("user_role", "Role", value=role, choices=dropdown_choices(_ROLES), width="160px"),
            ui.button("user_name_go", "Add the user"),
        ]
        new_link = self._new_user and f"{self.context.origin}{self.context.base}?token={self._new_user['token']}"
        return card(
            "top",
            heading("Users", _HINT),
            list_table(["User", "Role", ""], map(_row, users)) if users[1:] else None,
            notice(secret_link(self._new_user["name"], str(new_link))) if self._new_user else None,
            ui.inline(controls, align="end"),
        )

    def on_user_name_go(self) -> None:
        role = cast(Role, self.get_text("user_role") or "member")
        self._new_user = self.studio.users.add(self.get_text("user_name").strip(), role)
        self.state.reset("user_name", "user_role")

    def on_set_role(self, argument: str) -> None:
        role, _, name = argument.partition(",")
        self.studio.users.set_role(name, cast(Role, role))

    def on_renew_user(self, name: str) -> None:
        def renew() -> None:
            self._new_user = self.studio.users.renew(name)

        body = html("The present link of <b>{}</b> stops working, and they are signed out.", name)
        self.confirm("Make a new link?", body, "Make a new link", renew)

    def on_remove_user(self, name: str) -> None:
        def remove() -> None:
            self.studio.users.remove(name)
            self._new_user = None

        body = html("The link of <b>{}</b> stops working at once. What they made stays, under their name.", name)
        self.confirm("Remove this user?", body, "Remove", remove)


def _row(user: User) -> list[str]:
    if user.name == FIRST_ADMIN:
        return [user.name, "Admin", muted("Signs in with the link that the server prints")]
    roles = (chip(label, f"set_role:{role},{user.name}", role == user.role) for role, label in _ROLES.items())
    actions = [action("New link", f"renew_user:{user.name}"), action("Remove", f"remove_user:{user.name}")]
    return [user.name, joined(roles), joined(actions)]
