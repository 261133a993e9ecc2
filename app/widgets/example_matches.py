"""The list of the examples that break a rule or taught a habit, with the buttons that drop or flip them all."""

from collections.abc import Callable

from h2o_wave import Component, ui

from llm_studio.data import dataset_queries
from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.data.dataset_queries import StoredExample
from llm_studio.rules.examples import ExampleMatches

from .html import empty_state, joined, pager
from .page import BasePage

_PAGE_SIZE = 10


def matches_list(
    page: BasePage, dataset: DatasetFolder, matches: ExampleMatches, render: Callable[[StoredExample], str]
) -> str:
    if not (keys := page.paginate(matches.keys, _PAGE_SIZE)):
        return "" if matches.unchecked else empty_state("No example has it", "")
    found = dataset_queries.get_examples(dataset, set(keys))
    return joined([*(render(found[key]) for key in keys), pager(page.offset, _PAGE_SIZE, len(matches.keys))])


def fix_labels(matches: ExampleMatches) -> dict[str, str]:
    """Returns the label of `drop`, and that of `flip` if a flip mends any of them."""
    dropped, flipped = map(len, matches.edits(flip=True))
    flip = f"Flip {flipped:,}, drop {dropped:,}" if dropped else f"Flip all {flipped:,}"
    return ({"drop": f"Drop all {dropped + flipped:,}"} if matches.keys else {}) | ({"flip": flip} if flipped else {})


def fix_buttons(matches: ExampleMatches, suffix: str = "") -> Component | None:
    buttons = [
        ui.button(f"mend:{verb}", label + suffix, primary=verb == "drop") for verb, label in fix_labels(matches).items()
    ]
    return ui.buttons(buttons) if buttons else None
