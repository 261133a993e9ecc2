"""The page that lists deleted work, and restores it."""

from functools import partial

from llm_studio.records.trash import TRASH_DAYS, TrashItem
from llm_studio.studio.permissions import may_change

from ..widgets.html import action, card, empty_state, joined, list_table, nowrap, pager, timestamp, title, with_caption
from ..widgets.owners import OwnerFilterMixin
from ..widgets.page import Cards

_PAGE_SIZE = 25
_SUBTITLE = f"Deleted work stays here for {TRASH_DAYS} days, or until Free is pressed in Settings."


class TrashPage(OwnerFilterMixin):
    nav_item, title, poll_seconds = "trash", "Trash", 5.0

    def render(self) -> Cards:
        owners, items = self.owner_filter(), [item for item in self.studio.trash.load() if self.is_shown(item.owner)]
        page = self.paginate(items, _PAGE_SIZE)
        rows = list_table(["Item", "Deleted", "Kept until", ""], map(self._row, page), [item.id for item in page])
        body = rows + pager(self.offset, _PAGE_SIZE, len(items)) if items else empty_state("The trash is empty", "")
        return {"controls": card("top", title("Trash", _SUBTITLE)), "trash": card("top", owners, body)}

    def on_restore(self, item_id: str) -> None:
        self.studio.trash.restore(item_id)
        self.show_toast("It is restored.")

    def on_purge(self, item_id: str) -> None:
        self.confirm(
            "Delete it for good?", "This cannot be undone.", "Delete", partial(self.studio.trash.delete, item_id)
        )

    def _row(self, item: TrashItem) -> list[str]:
        actions = [action("Restore", f"restore:{item.id}"), action("Delete for good", f"purge:{item.id}")]
        return [
            with_caption(item.title, self.by(item.owner)),
            with_caption(timestamp(item.deleted_at), self.by(item.deleted_by)),
            timestamp(item.expires_at),
            nowrap(joined(actions)) if may_change(item.owner) else "",
        ]
