"""The filter by owner, which every list has once there are several users."""

from .html import chip, joined, muted
from .page import Page


class OwnerFilterMixin(Page):
    owner: str | None = None  # None: everyone.

    def owner_filter(self) -> str:
        if len(users := self.studio.users.load()) < 2:
            self.owner = None
            return ""
        chips = (chip(user.name, f"owner:{user.name}", user.name == self.owner) for user in users)
        return joined([muted("By"), chip("Everyone", "owner", self.owner is None), *chips], " ")

    def is_shown(self, owner: str) -> bool:
        return self.owner in (None, owner)

    def on_owner(self, name: str | None = None) -> None:
        self.owner, self.offset = name, 0
