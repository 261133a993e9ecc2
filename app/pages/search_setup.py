"""The page that sets up a search. It is the experiment form, whose settings are then the default to beat."""

from typing import Any

from h2o_wave import Component, ui

from llm_studio.errors import InputError
from llm_studio.settings.objectives import OBJECTIVES, comparable_objectives
from llm_studio.settings.search import DEFAULT_HOURS, SearchConfig

from ..widgets.advanced_settings import AdvancedSettings
from ..widgets.fields import GROUP_BY, HALF, QUARTER, dropdown_choices, setting_box
from ..widgets.html import card, chip, html, joined, link, markup, muted, title
from ..widgets.page import Cards, PageContext
from ..widgets.run_on import KEYS as RUN_ON_KEYS
from ..widgets.setting_labels import QUANTIZATION
from ..widgets.settings_form import OBJECTIVE
from .experiment_setup import ExperimentSetupPage

_BUDGET = {
    "hours": f"{DEFAULT_HOURS:g}, with no other budget",
    "finish_by": "07:30",
    "trials": "no limit",
    "parallel": "one a GPU",
}
_RANGES = {"training.learning_rate": "Learning rate", "objective.beta": "Beta", "training.epochs": "Epochs"}
_OWN_RANGES, _OBJECTIVES, _HELD_OUT = "has_own_ranges", "search.objectives", "data.validation_fraction"
_SUBTITLE = "On {}. Trials vary the objective, the learning rate, beta and the epochs, and give way to other work."
_MEASURE = "Trials are compared by the judge's win rate if Advanced names one, else by the rules, else by chrF."


class SearchSetupPage(ExperimentSetupPage):
    title = "Find good settings"

    def __init__(self, context: PageContext, dataset_id: str) -> None:
        super().__init__(context, "new", dataset_id)
        self.state[_HELD_OUT] = ""  # A search holds out more than one run does.
        self.advanced = AdvancedSettings(self.form, ("name", "model.name", QUANTIZATION, GROUP_BY, *RUN_ON_KEYS))

    def render(self) -> Cards:
        form, has_own_ranges = self.form, bool(self.state.get(_OWN_RANGES))
        budget = [
            setting_box(SearchConfig, f"search.{n}", self.get_text(f"search.{n}"), hint=h) for n, h in _BUDGET.items()
        ]
        basics = card(
            "top",
            title(self.title, html(_SUBTITLE, link(self.dataset.title, f"dataset/{self.dataset.id}"))),
            ui.inline(budget),
            self.model_controls(),
            html(
                '<div class="columns small"><div>{}</div>{}</div>',
                self.model_suggestions(),
                muted("The first trial has this objective and these settings. It is the default to beat."),
            ),
            ui.inline([*self.run_on.controls(), form.control("name", HALF)]),
            ui.inline(self.answer_controls()),
            html('<p class="small">{}</p>', muted(_MEASURE)),
            *(self._range_controls() if has_own_ranges else [None] * (len(_RANGES) + 1)),
            joined(
                [chip("Advanced", "advanced", self.shows_advanced), chip("My own ranges", "own_ranges", has_own_ranges)]
            ),
        )
        model_card, cost = self.render_model_info()
        outlook = markup(joined([muted("The first trial:"), cost], " "), name="outlook")
        start = ui.buttons([ui.button("search", "Start the search", primary=True)])
        return {
            "basics": basics,
            "advanced_settings": self.advanced.render() if self.shows_advanced else None,
            "launch": card("top", ui.inline([start, outlook], justify="between")),
            "model_facts": model_card,
        }

    def on_own_ranges(self) -> None:
        self.state[_OWN_RANGES] = not self.state.get(_OWN_RANGES)

    def on_search(self) -> None:
        if self.run_on.cards is not None:
            raise InputError("The studio cannot start a search on other hardware. Change Run on.")
        budget = {name: text for name in _BUDGET if (text := self.get_text(f"search.{name}").strip())}
        settings = self.get_settings()[0] | {"search": budget | {"space": self._get_space()}}
        planned = self.studio.searches.plan(settings, self.dataset)

        def start() -> None:
            self.redirect = f"search/{self.studio.searches.submit(planned)}"
            self.state.mark_submitted()

        self.confirm_start(planned.warnings, start)

    def _range_controls(self) -> list[Component]:
        choices = dropdown_choices({name: OBJECTIVES[name].label for name in comparable_objectives(self.dataset.kind)})
        values = self.state.get(_OBJECTIVES) or []
        objectives = ui.dropdown(_OBJECTIVES, "Objectives", "Not searched", values=values, choices=choices, width=HALF)
        boxes = (
            [
                self.textbox(f"search.{key}.{end}", f"{label}, {end}est", "not searched", width=QUARTER)
                for end in ("low", "high")
            ]
            for key, label in _RANGES.items()
        )
        return [ui.inline([objectives]), *map(ui.inline, boxes)]

    def _get_space(self) -> dict[str, Any]:
        if not self.state.get(_OWN_RANGES):
            return {}
        space: dict[str, Any] = {OBJECTIVE: names} if (names := self.state.get(_OBJECTIVES)) else {}
        for key, label in _RANGES.items():
            low, high = (self.get_text(f"search.{key}.{end}").strip() for end in ("low", "high"))
            if bool(low) != bool(high):
                raise InputError(f"{label} needs both ends of its range, or neither.")
            space |= {key: {"low": low, "high": high, "log": True}} if low else {}
        if not space:
            raise InputError("Give a range or some objectives, or turn off My own ranges.")
        return space
