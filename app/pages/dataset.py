"""A dataset's header, its audit and its conversations."""

from typing import Any

from h2o_wave import ui

from llm_studio.data.examples import KIND_NAMES, Example, text_of
from llm_studio.data.findings import Finding
from llm_studio.data.mapping import SHAPES
from llm_studio.errors import counted
from llm_studio.studio.records import Dataset

from ..parts.charts import histogram
from ..parts.html import (
    action,
    block,
    card,
    conversation,
    empty,
    html,
    joined,
    link,
    muted,
    notice,
    pager,
    rows_label,
    stats,
    tabs,
    tag,
    title,
)
from ..parts.page import Cards, Context, Page

_TABS = {"audit": "Audit", "conversations": "Conversations", "tokens": "Tokens"}
_PAGE = 10


def finding_notice(finding: Finding, *, fixable: bool = False) -> Any:
    """The fix calls the page's `on_fix`, or `on_fix_validation`."""
    handler = "fix" if finding.file == "training" else "fix_validation"
    fix = action(finding.fix, f"{handler}:{finding.kind}") if fixable and finding.fix else ""
    rows = muted(rows_label(finding.rows)) if finding.rows else ""
    body = html(
        "<b>{} ({:,})</b> &nbsp;{}<br>{} &nbsp; {}", finding.title, finding.count, finding.explanation, rows, fix
    )
    return notice(body, finding.severity)


class DatasetPage(Page):
    place, tab = "datasets", ""

    def __init__(self, context: Context, key: str) -> None:
        super().__init__(context)
        self.dataset = self.studio.datasets.get(int(key))
        self.version = self.studio.uploads.version(self.dataset.id)
        self.title = self.dataset.title

    def fixed(self, kind: str, file: str) -> Dataset:
        return self.studio.datasets.fix(self.dataset.id, kind, file=file)

    def on_fix(self, kind: str, file: str = "training") -> None:
        self.destination = f"dataset/{self.fixed(kind, file).id}"

    def on_fix_validation(self, kind: str) -> None:
        self.on_fix(kind, "validation")

    def header(self) -> Any:
        dataset, route = self.dataset, f"datasets/{self.dataset.id}/download?format="
        origin = (
            html(" · {} {}", dataset.change, link("(earlier version)", f"dataset/{dataset.parent_id}"))
            if dataset.parent_id
            else ""
        )
        buttons = [
            ui.button(f"#new/{dataset.id}", "New experiment", primary=True),
            ui.button(f"#remap/{dataset.id}", "Change columns"),
            self.download("Download JSON Lines", route + "jsonl", "download_jsonl"),
            self.download("Download Excel", route + "xlsx", "download_xlsx"),
        ]
        subtitle = html(
            "{:,} {} from {}{}", dataset.examples, KIND_NAMES[dataset.kind], counted(dataset.rows, "row"), origin
        )
        return card(
            "top", title(dataset.title, subtitle), ui.buttons(buttons), tabs(f"dataset/{dataset.id}", _TABS, self.tab)
        )


class AuditPage(DatasetPage):
    tab = "audit"

    def cards(self) -> Cards:
        summary, examples = self.version.summary(), self.version.examples()
        figures = {
            "Shape": SHAPES[summary["shape"]].title if summary["shape"] in SHAPES else None,
            "Validation examples": summary["validation_examples"],
            "Longer answer wins": None if summary["longer_wins"] is None else f"{summary['longer_wins']:.0%}",
            "Labels": summary["labels"] and "{good:,} good, {bad:,} bad".format(**summary["labels"]),
        }
        findings = [finding_notice(finding, fixable=True) for finding in self.version.findings()]
        footnote = muted(
            f"Row numbers are {summary['numbering']}. A fix makes a new version, and this one stays as it is."
        )
        body = (
            [*findings, footnote]
            if findings
            else [notice("No problems were found. The Tokens tab checks the data against a model.", "good")]
        )
        lengths = {
            "Prompts": [sum(len(text_of(message)) for message in example.prompt) for example in examples],
            "Answers": [len(text_of(example.answer)) for example in examples],
            "Rejected answers": [len(text_of(example.rejected)) for example in examples if example.rejected],
        }
        charts = {
            f"lengths_{n}": histogram("row1", f"{name}: characters", values)
            for n, (name, values) in enumerate(lengths.items())
            if values
        }
        return {
            "header": self.header(),
            "audit": card("top", stats(figures), joined([*map(notice, summary["notes"]), *body])),
            **charts,
        }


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
