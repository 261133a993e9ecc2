"""A dataset's conversations, to read and search."""

from llm_studio.data.examples import Example, text_of

from ..parts.dataset_page import DatasetPage
from ..parts.html import (
    block,
    card,
    conversation,
    empty,
    pager,
    tag,
)
from ..parts.page import Cards

_PAGE = 10


class ConversationsPage(DatasetPage):
    tab = "conversations"

    def cards(self) -> Cards:
        wanted, held_out = self.typed("search").strip().casefold(), self.version.validation() or []
        found = [
            example for example in [*self.version.examples(), *held_out] if not wanted or _matches(example, wanted)
        ]
        keys = {example.key for example in held_out}
        shown = [
            conversation(e, tag("Validation", "info") if e.key in keys else "")
            for e in found[self.offset : self.offset + _PAGE]
        ]
        turner = pager(self.offset, _PAGE, len(found))
        body = (
            block(turner, *shown, turner)
            if found
            else empty("Nothing matches", "Search for other words, or for a row number.")
        )
        return {
            "header": self.header(),
            "search_box": card("top", self.search_box("Words, or a row number")),
            "conversations": card("top", body),
        }


def _matches(example: Example, wanted: str) -> bool:
    messages = (message for context, answer in example.sides for message in (*context, answer))
    return wanted in map(str, example.rows) or any(wanted in text_of(message).casefold() for message in messages)
