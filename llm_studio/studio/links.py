"""Links for colleagues. Each lets one person label one set of pairs, or read one report, until it is revoked.

A link ends with what it points to.
"""

import secrets
from datetime import UTC, datetime

from filelock import FileLock

from llm_studio.errors import InputError
from llm_studio.records.provenance import OWNER
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.records.votes import YOU
from llm_studio.store.names import validate_name
from llm_studio.store.tables import ExperimentRow, JobRow
from llm_studio.store.workspace import Workspace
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


class _LinkFile(Record):
    links: list[Link] = []


class Links:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._file = workspace, workspace.home / "links.json"
        self._lock = FileLock(workspace.home / "links.lock")

    def add(self, subject: LinkTarget, name: str) -> str:
        """Returns the new link's secret."""
        if not name.strip():
            raise InputError("Type your colleague's name first.")
        if (name := validate_name(name)).casefold() in (YOU, OWNER):
            raise InputError(f"Your own votes go by the name '{name}'. Type your colleague's.")
        secret = secrets.token_urlsafe(24)
        link = Link(id=hash_secret(secret), subject=subject, name=name, created_at=datetime.now(UTC))
        with self._lock:
            names = {each.name.casefold() for each in self.all() if each.subject == subject}
            if link.is_for_labelling and name.casefold() in names:
                raise InputError(
                    f"{name} has a link to these pairs already, and two links with one name would share their votes. "
                    "Type another name, or revoke that link first."
                )
            _LinkFile(links=[*self.all(), link]).write(self._file)
        return secret

    def all(self) -> list[Link]:
        return self._with_targets(self._load())

    def find(self, secret: str) -> Link | None:
        return next(iter(self._with_targets([link for link in self._load() if link.id == hash_secret(secret)])), None)

    def revoke(self, link_id: str) -> None:
        """Deletes the link. The votes that were made through it stay."""
        with self._lock:
            _LinkFile(links=[link for link in self.all() if link.id != link_id]).write(self._file)

    def _load(self) -> list[Link]:
        return (_LinkFile.read(self._file) or _LinkFile()).links

    def _with_targets(self, links: list[Link]) -> list[Link]:
        """Returns the links whose target exists. One that is newer than its link has only been given the same id."""
        if not links:
            return []
        with self._workspace.read() as session:
            tables = (JobRow if link.subject.kind in ("pairs", "evaluation") else ExperimentRow for link in links)
            targets = [session.get(table, link.subject.id) for table, link in zip(tables, links, strict=True)]
        pairs = zip(links, targets, strict=True)
        return [link for link, row in pairs if row and row.created_at.replace(tzinfo=UTC) <= link.created_at]
