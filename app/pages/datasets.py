"""The page that lists the datasets."""

from functools import partial

from h2o_wave import ui

from llm_studio.data.examples import KIND_NAMES
from llm_studio.studio.descriptions import Dataset
from llm_studio.studio.permissions import may_change

from ..formatting import KEPT_IN_TRASH
from ..widgets.dataset_page import get_next_step
from ..widgets.html import (
    action,
    card,
    empty_state,
    html,
    joined,
    link,
    list_table,
    nowrap,
    pager,
    tag,
    timestamp,
    title,
    with_caption,
)
from ..widgets.owners import OwnerFilterMixin
from ..widgets.page import Cards

_PAGE_SIZE = 25


class DatasetsPage(OwnerFilterMixin):
    nav_item, title = "datasets", "Datasets"

    def render(self) -> Cards:
        owners, datasets = self.owner_filter(), self.studio.datasets.list(owner=self.owner)
        if not datasets:
            body = empty_state("No datasets yet", link("Upload a table, or take the example", "add"))
        else:
            rows = (_row(dataset, self.by(dataset.owner)) for dataset in self.paginate(datasets, _PAGE_SIZE))
            body = list_table(["Name", "Examples", "Audit", "Added", ""], rows)
            body += pager(self.offset, _PAGE_SIZE, len(datasets))
        add = ui.buttons([ui.button("#add", "Add a dataset", primary=True)]) if datasets else None
        return {"controls": card("top", title("Datasets"), add), "datasets": card("top", owners, body)}

    def on_rename(self, dataset_id: str) -> None:
        dataset = self.studio.datasets.get(int(dataset_id))
        self.prompt_for_name(f"dataset #{dataset.id}", dataset.name, partial(self.studio.datasets.rename, dataset.id))

    def on_clone(self, dataset_id: str) -> None:
        clone = self.studio.datasets.clone(int(dataset_id))
        self.show_toast(f"The copy is dataset #{clone.id}, at the top of the list.")

    def on_delete(self, dataset_id: str) -> None:
        dataset = self.studio.datasets.get(int(dataset_id))
        body = html("<b>{}</b> will be deleted. {}", dataset.title, KEPT_IN_TRASH)
        self.confirm(f"Delete dataset #{dataset.id}?", body, "Delete", lambda: self.studio.datasets.delete(dataset.id))


def _audit_tag(dataset: Dataset) -> str:
    if dataset.problem:
        return tag("Files missing", "error")
    return tag(f"{dataset.findings} to review", "warning") if dataset.findings else tag("Clean", "good")


def _row(dataset: Dataset, by: str) -> list[str]:
    verbs = ("Rename", "Clone", "Delete") if may_change(dataset.owner) else ("Clone",)
    actions = (action(verb, f"{verb.lower()}:{dataset.id}") for verb in verbs)
    caption = joined([f"#{dataset.id}", by, dataset.problem or dataset.change], " · ")
    return [
        with_caption(link(dataset.title, f"dataset/{dataset.id}"), caption),
        f"{dataset.examples:,} {KIND_NAMES[dataset.kind]}",
        _audit_tag(dataset),
        timestamp(dataset.created_at),
        nowrap(joined([link(*get_next_step(dataset)), *actions])),
    ]
