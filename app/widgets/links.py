"""The card that creates and revokes colleagues' links."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from h2o_wave import FormCard, ui

from llm_studio.records.votes import YOU
from llm_studio.studio.links import Link
from llm_studio.studio.votes import LinkTarget

from ..middleware import SHARED_PREFIX
from .html import action, card, heading, html, joined, link, muted, notice, snippet, table, timestamp
from .page import Page

_MAY_LABEL = "A link lets one person label these pairs under their name, and do nothing else. Several can work at once."
_MAY_READ = "A link lets one person read this report, with its prompts and answers, and do nothing else."
_LOCAL = "This address works on this machine alone. Put in the name by which they reach it, and serve with --host."
_LABELLING_PERMISSIONS = {"pairs": "Label pairs", "votes": "Label the chat of experiment"}


class LinksMixin(Page):
    _target: LinkTarget
    _new_link: tuple[str, str] | None = None  # The colleague's name and the URL.

    def links_card(self, zone: str, target: LinkTarget) -> FormCard:
        self._target, is_for_labelling = target, target.kind in _LABELLING_PERMISSIONS
        box = self.textbox("colleague", placeholder="Their name", width="280px")
        return card(
            zone,
            heading("A colleague can help", _MAY_LABEL) if is_for_labelling else heading("Share the report", _MAY_READ),
            notice(secret_link(*self._new_link)) if self._new_link else None,
            ui.inline([box, ui.button("colleague_go", "Make a link")]),
            self.links_table([shared for shared in self.studio.links.all() if shared.subject == target]),
        )

    def links_table(self, links: Sequence[Link]) -> str | None:
        return table(["Colleague", "May", "Made", ""], map(_link_row, links)) if links else None

    def on_colleague_go(self) -> None:
        name = " ".join(self.get_text("colleague").split())

        def add() -> None:
            secret = self.studio.links.add(self._target, name)
            self._new_link = name, f"{self.context.origin}{self.context.base}{SHARED_PREFIX}{secret}/"
            self.state["colleague"] = ""

        if self._has_votes_of_a_revoked_link(name):
            warning = html("{} has voted here before. The new link goes on from those votes, and can undo them.", name)
            self.confirm("Is this the same person?", warning, "Make the link", add)
        else:
            add()

    def on_revoke(self, link_id: str) -> None:
        def revoke() -> None:
            self.studio.links.revoke(link_id)
            self._new_link = None

        if shared := next((each for each in self.studio.links.all() if each.id == link_id), None):
            body = html("The link of <b>{}</b> stops working, and cannot be brought back. Any votes stay.", shared.name)
            self.confirm("Revoke this link?", body, "Revoke", revoke)

    def _has_votes_of_a_revoked_link(self, name: str) -> bool:
        if self._target.kind not in _LABELLING_PERMISSIONS or name == YOU:
            return False
        has_link = any(each.subject == self._target and each.name == name for each in self.studio.links.all())
        return not has_link and bool(self.studio.votes.pool(self._target).votes.votes_by(name))


def secret_link(name: str, url: str) -> str:
    """Returns a link for someone else, with a Copy button."""
    is_local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
    body = html('Send this to {}. It is shown only now.<div class="secret">{}</div>', name, snippet(url))
    return joined([body, muted(_LOCAL) if is_local else ""])


def _link_row(shared: Link) -> list[str]:
    target = shared.subject
    permission = _LABELLING_PERMISSIONS.get(target.kind, f"Read the report of {target.kind}")
    target_link = link(f"{permission} {target.id}", f"{target.kind}/{target.id}")
    return [shared.name, target_link, timestamp(shared.created_at), action("Revoke", f"revoke:{shared.id}")]
