"""The base class of a dataset's tabs, with their header, and the notice that shows a finding."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Self

from h2o_wave import FormCard, ui

from llm_studio.data.dataset_queries import ImportedRow, StoredExample
from llm_studio.data.examples import KIND_NAMES
from llm_studio.data.findings import Finding
from llm_studio.data.parts import row_origin
from llm_studio.data.table import as_text
from llm_studio.studio.descriptions import Dataset
from llm_studio.studio.rule_checks import RuleAudit
from llm_studio.utils.wording import pluralize, truncate

from .example_matches import fix_labels
from .html import action, button_row, card, html, joined, link, list_item, muted, notice, tabs, tag, text, title
from .messages import example_view, message_row, rows_caption, rows_label
from .page import BasePage, Page, PageContext

_TABS = {"audit": "Audit", "conversations": "Conversations", "tokens": "Tokens"}


def finding_notice(finding: Finding, *, fixable: bool = False, dataset_id: int | None = None) -> str:
    """Returns a finding's notice. Its fix calls `on_fix` or `on_fix_validation`; a `dataset_id` links to its rows."""
    handler = "fix" if finding.file == "training" else "fix_validation"
    fix = action(finding.fix, f"{handler}:{finding.kind}") if fixable and finding.fix else ""
    rows = muted(rows_label(finding.rows)) if finding.rows else ""
    location = f"dataset/{dataset_id}/finding/{finding.kind}/{finding.file}"
    links = joined([rows, link("See them all", location) if rows and dataset_id else "", fix], " &nbsp; ")
    count = f" ({finding.count:,})" if finding.rows or finding.count > 1 else ""
    body = html("<b>{}{}</b> &nbsp;{}", finding.title, count, finding.explanation)
    return notice(joined([body, links], "<br>"), finding.severity)


def rule_notice(audit: RuleAudit, dataset_id: int | None = None) -> str:
    """Returns a rule's notice. With a `dataset_id`, it links to its rows, and its fixes call `on_fix_rule`."""
    rule, matches, problem = audit
    kept = "" if problem else "Every chosen answer keeps it."
    broken = f"Broken by {pluralize(len(matches.keys), 'chosen answer')}." if matches.keys else kept
    unchecked = f"{matches.unchecked:,} could not be checked. {problem}" if problem else ""
    links = [muted(rows_label(sorted(matches.rows))) if matches.keys else ""]
    if dataset_id and (matches.keys or (rule.ask and problem)):
        links.append(
            link(
                "See them all" if matches.keys else "Ask an LLM",
                f"dataset/{dataset_id}/rule/{rule.name.encode().hex()}",
            )
        )
        links += [action(label, f"fix_rule:{verb}:{rule.name}") for verb, label in fix_labels(matches).items()]
    body = html("<b>{}</b>{} &nbsp;{} {}", rule.name, " (required)" if rule.required else "", broken, unchecked)
    tone = ("error" if rule.required else "warning") if matches.keys else "same" if problem else "good"
    return notice(joined([body, joined(links, " &nbsp; ")], "<br>"), tone)


def table_row(row: ImportedRow, caption: str = "") -> str:
    """Returns a row's cells as they were imported."""
    cells = (message_row(truncate(name, 24), text(as_text(cell))) for name, cell in islice(row.cells.items(), 40))
    return list_item(
        rows_caption([row.number], caption),
        notice(row.reason, "warning") if row.reason else "",
        html('<div class="cells">{}</div>', joined(cells)),
    )


def filter_trainable(datasets: list[Dataset]) -> list[Dataset]:
    return [dataset for dataset in datasets if dataset.kind != "prompts" and not dataset.problem]


def dataset_labels(datasets: Sequence[Dataset]) -> dict[str, str]:
    """Returns the datasets' titles by their ids, for a dropdown. Those that share a title show their ids too."""
    titles = Counter(dataset.title for dataset in datasets)
    return {str(each.id): f"#{each.id} {each.title}" if titles[each.title] > 1 else each.title for each in datasets}


def get_next_step(dataset: Dataset) -> tuple[str, str]:
    """Returns the label and the location of what to do next with a dataset."""
    if dataset.kind == "prompts":
        return "Make pairs", f"dataset/{dataset.id}/make-pairs"
    return "Train", f"new/{dataset.id}"


class DatasetPage(Page):
    nav_item, tab = "datasets", ""
    opened_from: "DatasetPage | None" = None  # On the page of one example, the list that it was opened from.

    def __init__(self, context: PageContext, dataset_id: str) -> None:
        super().__init__(context)
        self.dataset = self.studio.datasets.get(int(dataset_id))
        self.version = self.studio.dataset_folder(self.dataset.id)
        self.title, self.parts = self.dataset.title, self.version.parts()

    def follow(self, previous: BasePage) -> None:
        if isinstance(previous, DatasetPage) and isinstance(previous.opened_from, type(self)):
            self.return_to(previous.opened_from)

    def return_to(self, earlier: Self) -> None:
        self.offset = earlier.offset

    def apply_fix(self, kind: str, file: str) -> Dataset:
        return self.studio.datasets.fix(self.dataset.id, kind, file=file)

    def on_fix(self, kind: str, file: str = "training") -> None:
        self.redirect = f"dataset/{self.apply_fix(kind, file).id}"

    def on_fix_validation(self, kind: str) -> None:
        self.on_fix(kind, "validation")

    def render_example(self, item: StoredExample | ImportedRow) -> str:
        """Renders an example or a row, with the file that it came from and a link to edit it."""
        if isinstance(item, ImportedRow):
            return table_row(item, muted(row_origin(self.parts, item.number)))
        example = item.example
        caption = [
            tag("Model-written prompt", "info") if example.is_model_written else "",
            muted(source) if (source := row_origin(self.parts, example.rows[0])) else "",
            tag("Validation", "info") if item.file == "validation" else "",
            link("Open and edit", f"dataset/{self.dataset.id}/example/{example.key.encode().hex()}"),
        ]
        return example_view(example, joined(caption, " &nbsp; "))

    def header(self) -> FormCard:
        dataset, route = self.dataset, f"datasets/{self.dataset.id}/download?format="
        history = [dataset.change, link("Earlier version", f"dataset/{dataset.parent_id}") if dataset.parent_id else ""]
        jsonl_format = "jsonl" if self.version.validation_file() is None else "zip"
        is_trainable = dataset.kind != "prompts"
        buttons = [
            ui.button(f"#new/{dataset.id}", "New experiment", primary=True) if is_trainable else None,
            ui.button(f"#dataset/{dataset.id}/search", "Find good settings") if is_trainable else None,
            ui.button(f"#dataset/{dataset.id}/make-pairs", "Make pairs", primary=not is_trainable),
            ui.button(f"#dataset/{dataset.id}/append", "Append"),
            ui.button(f"#dataset/{dataset.id}/mix", "Mix"),
            ui.button(f"#remap/{dataset.id}", "Change columns") if len(self.parts) == 1 else None,
            self.download_button("Download JSON Lines", route + jsonl_format, "download_jsonl"),
            self.download_button("Download Excel", route + "xlsx", "download_xlsx"),
        ]
        size = f"{dataset.examples:,} {KIND_NAMES[dataset.kind]} from {pluralize(dataset.rows, 'row')}"
        subtitle = joined([size, self.by(dataset.owner), *history], " · ")
        labels = {name: label for name, label in _TABS.items() if is_trainable or name != "tokens"}
        tab_bar = tabs(f"dataset/{dataset.id}", labels, self.tab)
        return card("top", title(dataset.title, subtitle), self._later_versions(), button_row(*buttons), tab_bar)

    def _later_versions(self) -> str | None:
        if not (latest := self.studio.datasets.latest_versions(self.dataset.id)):
            return None
        names = [f"v{each.version}" if each.name == self.dataset.name else each.title for each in latest]
        if len(latest) == 1:
            later = link(f"The latest is {names[0]}", f"dataset/{latest[0].id}")
        else:
            links = (link(name, f"dataset/{each.id}") for name, each in zip(names, latest, strict=True))
            later = html("Its branches lead to {}", joined(links, ", "))
        return notice(html("{}. A change made here starts a branch, without the later changes.", later))
