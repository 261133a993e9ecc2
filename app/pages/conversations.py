"""A dataset's Conversations tab, for reading and searching its examples."""

from typing import Self

from h2o_wave import ui

from llm_studio.data import dataset_queries
from llm_studio.data.dataset_queries import Side

from ..widgets.dataset_page import DatasetPage
from ..widgets.html import button_row, card, chip, empty_state, joined, markup, pager
from ..widgets.page import Cards

_PAGE_SIZE = 10
_SIDES: dict[Side, str] = {
    "any": "Anywhere",
    "prompt": "In prompts",
    "chosen": "In chosen answers",
    "rejected": "In rejected answers",
}


class ConversationsPage(DatasetPage):
    tab = "conversations"
    side: Side = "any"
    _shown_query = ""  # What the hits on the page were found by. The box may have been typed in since.

    def return_to(self, earlier: Self) -> None:
        super().return_to(earlier)
        self.side, self.state["search"] = earlier.side, earlier.get_text("search")

    def render(self) -> Cards:
        query = self._shown_query = self.get_text("search")
        total, found = dataset_queries.search(self.version, query, self.offset, _PAGE_SIZE, self.side)
        if self.offset and not found:  # The last page's only example was deleted.
            self.offset = max(0, total - 1) // _PAGE_SIZE * _PAGE_SIZE
            total, found = dataset_queries.search(self.version, query, self.offset, _PAGE_SIZE, self.side)
        # A row that was skipped, or is an earlier round, has no example of its own.
        named_rows = (
            set() if self.offset or self.side != "any" else dataset_queries.parse_row_query(self.version, query)
        )
        without_example = named_rows.difference(*(item.example.rows for item in found if item.file == "training"))
        items = [
            *map(self.render_example, dataset_queries.iter_imported_rows(self.version, without_example, "training")),
            *map(self.render_example, found),
        ]
        page_links = pager(self.offset, _PAGE_SIZE, total)
        no_match = empty_state("Nothing matches", "Search for other words, or for a row number.")
        has_labels = self.dataset.kind in ("pairs", "labelled")
        sides = joined(
            chip(label, f"side:{name}", name == self.side)
            for name, label in _SIDES.items()
            if has_labels or name != "rejected"
        )
        edits = button_row(
            ui.button("edit_hits:drop", f"Drop all {total:,}"),
            ui.button("edit_hits:flip", f"Flip all {total:,}") if has_labels else None,
        )
        return {
            "header": self.header(),
            "search_box": card(
                "top",
                self.search_box("Words, or a row number"),
                sides if self.dataset.kind != "prompts" else None,
                edits if total and query.strip() else None,
            ),
            "conversations": card("top", markup(page_links, *items, page_links) if items else no_match),
        }

    def on_side(self, side: Side) -> None:
        self.side, self.offset = side, 0

    def on_edit_hits(self, verb: str) -> None:
        keys = dataset_queries.search_keys(self.version, self._shown_query, self.side)
        dropped, flipped = ([], keys) if verb == "flip" else (keys, [])
        self.redirect = f"dataset/{self.studio.datasets.edit(self.dataset.id, drop=dropped, flip=flipped).id}"
