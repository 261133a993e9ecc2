"""An experiment's Held-out tab: which examples training fixed or broke, and which are probably mislabelled."""

from collections import Counter
from itertools import starmap

from h2o_wave import ui
from scipy.special import expit

from llm_studio.data.examples import Example
from llm_studio.records.results import HeldOutResult
from llm_studio.utils.wording import pluralize

from ..widgets.experiment_page import NOT_EVALUATED, ExperimentPage
from ..widgets.html import card, chip, empty_state, html, joined, muted, pager, tag
from ..widgets.messages import example_view
from ..widgets.page import Cards, PageContext

_PAGE_SIZE = 10
_STATUSES = {"all": "All", "suspect": "Probably mislabelled", "broken": "Broken", "fixed": "Fixed", "same": "Unchanged"}
_PAIRS_LEGEND = (
    "Fixed and broken pairs changed places in the ranking by likelihood. An example is probably mislabelled when "
    "training moved against its label and the tuned model prefers the other answer; after a short run, many such "
    "labels are right. Change only those that you judge wrong: agreeing with the model would bias the next result."
)
_REWARD_LEGEND = (
    "A pair is probably mislabelled when the reward model is 75% sure of the other answer. It may as well be the model "
    "that is wrong. Change only those that you judge wrong: agreeing with it would bias the next result."
)
_UNPAIRED_LEGEND = (
    "Those that moved furthest away from their label come first. Training often moves good and bad answers the same "
    "way, so that alone does not make a label wrong. Change only those that you judge wrong."
)


def _is_pair(result: HeldOutResult) -> bool:
    return len(result.tokens) == 2


class HeldOutPage(ExperimentPage):
    tab = "held-out"

    def __init__(self, context: PageContext, experiment_id: str) -> None:
        super().__init__(context, experiment_id)
        self.status = "all"
        self.state["edits"] = {}
        self._results: tuple[int | None, list[tuple[HeldOutResult, Example]]] = (None, [])

    @property
    def edits(self) -> dict[str, str]:
        """Returns the pending edit of each example, by its key: flip or drop."""
        return self.state["edits"]

    def render_tab(self) -> Cards:
        step = report.step if (report := self.run.report()) else None
        if step != self._results[0]:
            self._results = (step, self.studio.results.held_out_examples(self.id))
        if not (results := self._results[1]):
            return {"held_out": card("bottom", self.empty_tab("No held-out results", *NOT_EVALUATED))}
        counts = Counter(result.status for result, _ in results) + Counter(all=len(results))
        matching = [(result, example) for result, example in results if self.status in ("all", result.status)]
        filters = joined(
            chip(f"{label} ({counts[name]:,})", f"status:{name}", name == self.status)
            for name, label in _STATUSES.items()
            if self.generates or name in ("all", "suspect")
        )
        is_paired, pairs_legend = _is_pair(results[0][0]), _PAIRS_LEGEND if self.generates else _REWARD_LEGEND
        legend = html("<p>{}</p>{}", muted(pairs_legend), filters) if is_paired else muted(_UNPAIRED_LEGEND)
        buttons = [
            ui.button("rerun", f"Apply {pluralize(len(self.edits), 'change')} and rerun", primary=True),
            ui.button("apply", "Only make the new dataset version"),
            ui.button("start_afresh", "Clear the marks"),
        ]
        items = joined(starmap(self._render_example, matching[self.offset : self.offset + _PAGE_SIZE]))
        page_links = pager(self.offset, _PAGE_SIZE, len(matching))
        return {
            "held_out": card("bottom", legend, items or empty_state("None of this kind", ""), page_links),
            "edits": card("bottom", ui.buttons(buttons)) if self.edits else None,
        }

    def _render_example(self, result: HeldOutResult, example: Example) -> str:
        key = result.key
        verbs = ("flip", "drop") if _is_pair(result) or result.label is not None else ("drop",)
        has_status = _is_pair(result) and (self.generates or result.status == "suspect")
        moved = f"moved {abs(result.margin):.1f} {'toward' if result.margin >= 0 else 'away from'} its label"
        caption = [
            tag(_STATUSES[result.status], result.status) if has_status else "",
            muted(moved if self.generates else f"it gives the chosen answer a chance of {expit(result.margin):.0%}"),
            joined(chip(verb.capitalize(), f"{verb}:{key}", self.edits.get(key) == verb) for verb in verbs),
        ]
        return example_view(example, joined(caption, " &nbsp; "))

    def on_status(self, status: str) -> None:
        self.status, self.offset = status, 0

    def on_flip(self, key: str) -> None:
        self._toggle_edit(key, "flip")

    def on_drop(self, key: str) -> None:
        self._toggle_edit(key, "drop")

    def on_apply(self) -> None:
        self.redirect = f"dataset/{self._save_new_version()}"
        self.state.reset()

    def on_rerun(self) -> None:
        experiments = self.studio.experiments
        self.redirect = f"experiment/{experiments.submit(experiments.config(self.id), self._save_new_version()).id}"
        self.state.reset()

    def _toggle_edit(self, key: str, verb: str) -> None:
        if self.edits.pop(key, None) != verb:
            self.edits[key] = verb

    def _save_new_version(self) -> int:
        keys = {verb: [key for key, edit in self.edits.items() if edit == verb] for verb in ("flip", "drop")}
        return self.studio.datasets.edit(self.experiment.dataset_id, drop=keys["drop"], flip=keys["flip"]).id
