"""The page that shows who did what."""

from datetime import datetime
from typing import Any

from ..widgets.html import card, empty_state, link, list_table, pager, timestamp, title
from ..widgets.owners import OwnerFilterMixin
from ..widgets.page import Cards

_PAGE_SIZE = 50


class ActivityPage(OwnerFilterMixin):
    nav_item, title, poll_seconds = "activity", "Activity", 5.0

    def render(self) -> Cards:
        owners, entries = self.owner_filter(), self.studio.activity.list(user=self.owner)
        rows = list_table(["When", "Who", "What"], map(_row, self.paginate(entries, _PAGE_SIZE)))
        empty = empty_state("Nothing yet", "What users make, change and delete is listed here.")
        body = rows + pager(self.offset, _PAGE_SIZE, len(entries)) if entries else empty
        return {"controls": card("top", title("Activity")), "activity": card("top", owners, body)}


def _row(entry: dict[str, Any]) -> list[str]:
    what = link(entry["action"], entry["page"]) if entry["page"] else entry["action"]
    return [timestamp(datetime.fromisoformat(entry["time"])), entry["user"], what]
