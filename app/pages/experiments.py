"""The list of experiments."""

from typing import Any

from h2o_wave import ui

from llm_studio.errors import InputError
from llm_studio.studio.records import Experiment

from ..parts.experiment_list import ManagingPage, experiment_table
from ..parts.html import (
    action,
    card,
    checkbox,
    chip,
    empty,
    html,
    joined,
    link,
    muted,
    pager,
    title,
)
from ..parts.page import Cards, Context

_PAGE = 20
_STATUSES = ("all", "running", "queued", "finished", "stopped", "failed")


class ExperimentsPage(ManagingPage):
    title, refresh = "Experiments", 1.0

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.status = "all"
        self.selected: set[int] = set()

    def cards(self) -> Cards:
        experiments = self.studio.experiments
        if not experiments.count():
            datasets = self.studio.datasets.list()
            start = (
                link("Set up the first one", f"new/{datasets[0].id}")
                if datasets
                else link("Start with a table, or the example", "home")
            )
            return {"experiments": card("top", title("Experiments"), empty("No experiments yet", start))}
        where: dict[str, Any] = {
            "search": self.typed("search").strip(),
            "status": None if self.status == "all" else self.status,
        }
        total = experiments.count(**where)
        self.offset = min(self.offset, max(0, total - 1) // _PAGE * _PAGE)
        queue = [each.id for each in sorted(experiments.list(status="queued"), key=lambda each: each.position)]
        shown = experiment_table(
            experiments.list(**where, offset=self.offset, limit=_PAGE),
            lambda each: checkbox(f"Select {each.id}", f"select:{each.id}", each.id in self.selected),
            lambda each: _actions(each, queue),
        )
        compare = ui.button("compare", "Compare selected", primary=len(self.selected) > 1)
        filters = joined(chip(status.capitalize(), f"status:{status}", status == self.status) for status in _STATUSES)
        body = (
            shown + pager(self.offset, _PAGE, total)
            if total
            else empty("Nothing matches", "Change the search or the filter.")
        )
        return {
            "controls": card(
                "top", title("Experiments"), ui.inline([self.search_box("Name"), compare], justify="between")
            ),
            "experiments": card("top", filters, body),
        }

    def on_status(self, status: str) -> None:
        self.status, self.offset = status, 0

    def on_select(self, key: str) -> None:
        self.selected ^= {int(key)}

    def on_compare(self) -> None:
        if len(self.selected) < 2:
            raise InputError("Tick two experiments or more to compare them.")
        self.destination = f"compare/{','.join(map(str, sorted(self.selected)))}"

    def on_move(self, argument: str) -> None:
        self.studio.experiments.move(*map(int, argument.split(",")))

    def delete(self, experiment_id: int) -> None:
        super().delete(experiment_id)
        self.selected.discard(experiment_id)


def _actions(experiment: Experiment, queue: list[int]) -> Any:
    key = experiment.id
    place = queue.index(key) + 1 if key in queue else 0
    moves = [
        muted(f"Place {place} in the queue"),
        *([action("Up", f"move:{key},{place - 1}"), action("Run next", f"move:{key},1")] if place > 1 else []),
    ]
    state = "Stop" if experiment.active else "Resume" if experiment.status != "finished" else None
    verbs = [action(verb, f"{verb.lower()}:{key}") for verb in (state, "Rename", "Delete") if verb]
    return joined(
        [link("Clone", f"clone/{key}"), *verbs, html('<div class="small">{}</div>', joined(moves)) if place else ""]
    )
