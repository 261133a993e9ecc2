"""The page that mixes other datasets into one, in stated shares."""

from h2o_wave import Component, ui

from llm_studio.data.cell_values import as_number
from llm_studio.data.examples import KIND_NAMES
from llm_studio.data.mixing import mix_counts
from llm_studio.errors import InputError
from llm_studio.studio.datasets import count_in_mix, is_labelled_mix
from llm_studio.studio.descriptions import Dataset

from ..widgets.dataset_page import DatasetPage, dataset_labels
from ..widgets.fields import HALF, QUARTER, in_rows
from ..widgets.html import card, empty_state, heading, link, notice, table
from ..widgets.page import Cards, PageContext

_AS_LABELLED = "Each pair becomes a good and a bad answer, so the mix holds labelled answers, for KTO."
_DESCRIPTION = (
    "The mix is as large as the shares allow with no example repeated. One that several datasets have counts for the "
    "smallest. Each prompt keeps its side of the held-out split, and all validation examples are kept."
)


class MixPage(DatasetPage):
    renders_on_input = True

    def __init__(self, context: PageContext, dataset_id: str) -> None:
        super().__init__(context, dataset_id)
        datasets = (other for other in self.studio.datasets.list() if not other.problem and other.id != self.dataset.id)
        self.others = [
            source for source in datasets if source.kind == self.dataset.kind or is_labelled_mix([source, self.dataset])
        ]
        self.labels = dataset_labels([self.dataset, *self.others])
        self._sizes: dict[tuple[Dataset, ...], list[int]] = {}  # Without repeats, by the selection.
        self.state |= {"others": [], "name": self.dataset.name}
        self.state |= {f"share.{source.id}": "50" for source in (self.dataset, *self.others)}

    def sync_with_state(self) -> None:
        self.state["others"] = [str(source.id) for source in self._selected()[1:]]

    def render(self) -> Cards:
        if not self.others:
            advice = link(f"Add another dataset of {KIND_NAMES[self.dataset.kind]}", "add")
            return {"header": self.header(), "mix": card("top", empty_state("There is nothing to mix it with", advice))}
        choices = [
            ui.choice(str(source.id), f"{self.labels[str(source.id)]} ({source.examples:,})") for source in self.others
        ]
        others = self.state["others"]
        picker = ui.dropdown("others", "Mix it with", values=others, choices=choices, trigger=True, width=HALF)
        name = self.textbox("name", "Name of the mix", width=HALF)
        boxes = [
            self.textbox(f"share.{source.id}", f"Share of {self.labels[str(source.id)]}", width=QUARTER)
            for source in self._selected()
        ]
        return {
            "header": self.header(),
            "mix": card("top", heading("Mix datasets", _DESCRIPTION), ui.inline([picker, name], align="start")),
            "shares": card("top", *in_rows(boxes, "end")) if others else None,
            "outcome": card("top", *self._mix_preview()) if others else None,
        }

    def on_mix(self) -> None:
        self.redirect = f"dataset/{self.studio.datasets.mix(self._shares(), self.get_text('name')).id}"
        self.state.mark_submitted()

    def _selected(self) -> list[Dataset]:
        return [self.dataset, *(source for source in self.others if str(source.id) in self.state["others"])]

    def _shares(self) -> dict[int, float]:
        texts = {source.id: self.get_text(f"share.{source.id}") for source in self._selected()}
        return {key: as_number(text.strip().removesuffix("%")) or 0 for key, text in texts.items()}

    def _mix_preview(self) -> list[Component | str]:
        selected = tuple(self._selected())
        try:
            if selected not in self._sizes:
                self._sizes[selected] = [len(v.audit.examples) for v in self.studio.datasets.versions_to_mix(selected)]
            counts = mix_counts(self._sizes[selected], list(self._shares().values()))
        except InputError as error:
            return [notice(str(error), "error")]
        rows = (
            [
                self.labels[str(source.id)],
                f"{count / sum(counts):.0%}",
                f"{count:,} of {count_in_mix(source, selected):,}",
                f"{count_in_mix(source, selected) - size:,}",
            ]
            for source, count, size in zip(selected, counts, self._sizes[selected], strict=True)
        )
        button = ui.button("mix", f"Make the mix of {sum(counts):,}", primary=True)
        note = notice(_AS_LABELLED) if is_labelled_mix(selected) else ""
        return [note, table(["Dataset", "Share", "Examples taken", "Repeats left out"], rows), ui.buttons([button])]
