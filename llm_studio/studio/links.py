"""Links for colleagues. Each lets one person label one set of pairs, or read one report, until it is revoked.

A link does not work while what it points to is deleted.
"""

import secrets
from datetime import UTC, datetime

from llm_studio.errors import InputError
from llm_studio.records.provenance import OWNER
from llm_studio.records.record import FrozenStruct, WorkspaceRecord
from llm_studio.records.votes import YOU
from llm_studio.store.names import validate_name
from llm_studio.store.tables import BaseRow, ExperimentRow, JobRow
from llm_studio.studio.resource import StudioResource, get_own_row
from llm_studio.studio.votes import LinkTarget
from llm_studio.utils.files import hash_secret


class Link(FrozenStruct):
    id: str  # The hash of its secret, which is itself kept nowhere.
    subject: LinkTarget
    name: str  # Of the colleague.
    created_at: datetime

    @property
    def is_for_labelling(self) -> bool:
        return self.subject.kind in ("pairs", "votes")


class _LinkFile(WorkspaceRecord):
    file_name = "links.json"

    links: list[Link] = []


class Links(StudioResource):
    def add(self, subject: LinkTarget, name: str) -> str:
        """Returns the new link's secret."""
        if not name.strip():
            raise InputError("Type your colleague's name first.")
        if (name := validate_name(name)).casefold() in (YOU, OWNER):
            raise InputError(f"Your own votes go by the name '{name}'. Type your colleague's.")
        self._require_owner(subject)
        secret = secrets.token_urlsafe(24)
        link = Link(id=hash_secret(secret), subject=subject, name=name, created_at=datetime.now(UTC))
        if link.is_for_labelling and self._studio.users.find_by_name(name):
            raise InputError(f"{name} is a user, and the link would vote under their name. Type another.")
        with _LinkFile.editing(self._workspace.home) as file:
            names = {each.name.casefold() for each in self.all() if each.subject == subject}
            if link.is_for_labelling and name.casefold() in names:
                raise InputError(
                    f"{name} has a link to these pairs already, and two links with one name would share their votes. "
                    "Type another name, or revoke that link first."
                )
            file.links.append(link)
        self._log(f"shared {subject.kind} #{subject.id} with {name}", f"{subject.kind}/{subject.id}")
        return secret

    def all(self) -> list[Link]:
        return self._with_targets(self._load())

    def find(self, secret: str) -> Link | None:
        return next(iter(self._with_targets([link for link in self._load() if link.id == hash_secret(secret)])), None)

    def revoke(self, link_id: str) -> None:
        """Deletes the link. The votes that were made through it stay."""
        for link in [link for link in self.all() if link.id == link_id]:
            self._require_owner(link.subject)
            with _LinkFile.editing(self._workspace.home) as file:
                file.links[:] = [other for other in file.links if other.id != link_id]
            self._log(f"revoked the link of {link.name} to {link.subject.kind} #{link.subject.id}")

    def _require_owner(self, subject: LinkTarget) -> None:
        with self._workspace.read() as session:
            get_own_row(session, _get_table(subject), subject.id)

    def _load(self) -> list[Link]:
        return _LinkFile.load(self._workspace.home).links

    def _with_targets(self, links: list[Link]) -> list[Link]:
        """Returns the links whose target exists. One that is newer than its link has only been given the same id."""
        if not links:
            return []
        with self._workspace.read() as session:
            targets = [session.get(_get_table(link.subject), link.subject.id) for link in links]
        pairs = zip(links, targets, strict=True)
        return [link for link, row in pairs if row and row.created_at.replace(tzinfo=UTC) <= link.created_at]


def _get_table(subject: LinkTarget) -> type[BaseRow]:
    return JobRow if subject.kind in ("pairs", "evaluation") else ExperimentRow
