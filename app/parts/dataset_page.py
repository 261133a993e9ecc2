"""The header that a dataset's tabs share, and its findings."""

from typing import Any

from h2o_wave import ui

from llm_studio.data.examples import KIND_NAMES
from llm_studio.data.findings import Finding
from llm_studio.studio.descriptions import Dataset
from llm_studio.wording import counted

from .html import (
    action,
    card,
    html,
    link,
    muted,
    notice,
    rows_label,
    tabs,
    title,
)
from .page import Context, Page

_TABS = {"audit": "Audit", "conversations": "Conversations", "tokens": "Tokens"}


def finding_notice(finding: Finding, *, fixable: bool = False) -> Any:
    """The fix calls the page's `on_fix`, or `on_fix_validation`."""
    handler = "fix" if finding.file == "training" else "fix_validation"
    fix = action(finding.fix, f"{handler}:{finding.kind}") if fixable and finding.fix else ""
    rows = muted(rows_label(finding.rows)) if finding.rows else ""
    body = html(
        "<b>{} ({:,})</b> &nbsp;{}<br>{} &nbsp; {}", finding.title, finding.count, finding.explanation, rows, fix
    )
    return notice(body, finding.severity)


def next_step(dataset: Dataset) -> tuple[str, str]:
    """Its name and its location."""
    if dataset.kind == "prompts":
        return "Make pairs", f"dataset/{dataset.id}/make-pairs"
    return "Train", f"new/{dataset.id}"


class DatasetPage(Page):
    place, tab = "datasets", ""

    def __init__(self, context: Context, key: str) -> None:
        super().__init__(context)
        self.dataset = self.studio.datasets.get(int(key))
        self.version = self.studio.dataset_folder(self.dataset.id)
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
        is_trainable = dataset.kind != "prompts"
        buttons = [
            *[ui.button(f"#new/{dataset.id}", "New experiment", primary=True)] * is_trainable,
            ui.button(f"#dataset/{dataset.id}/make-pairs", "Make pairs", primary=not is_trainable),
            ui.button(f"#remap/{dataset.id}", "Change columns"),
            self.download("Download JSON Lines", route + "jsonl", "download_jsonl"),
            self.download("Download Excel", route + "xlsx", "download_xlsx"),
        ]
        subtitle = html(
            "{:,} {} from {}{}", dataset.examples, KIND_NAMES[dataset.kind], counted(dataset.rows, "row"), origin
        )
        labels = {key: label for key, label in _TABS.items() if is_trainable or key != "tokens"}
        return card(
            "top", title(dataset.title, subtitle), ui.buttons(buttons), tabs(f"dataset/{dataset.id}", labels, self.tab)
        )
