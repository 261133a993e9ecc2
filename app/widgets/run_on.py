"""The experiment form's choice of where to run: this machine, a cluster, or other hardware that gets a bundle."""

from h2o_wave import Component, ui

from llm_studio.models.hardware import Machine
from llm_studio.studio import Studio

from .fields import QUARTER, dropdown_choices, present
from .settings_form import CLUSTER, OTHER_HARDWARE, THIS_MACHINE, SettingsForm

KEYS = (CLUSTER, "hardware.nodes", "hardware.processes")
_CARDS, _DEFAULT_CARDS = "cards", "4x80"
_HELP = "Add clusters in Settings. Other hardware is planned for here, and trained on with a bundle."
_CARDS_HELP = "The number of one machine's cards, and the GB of each."


class RunOnPicker:
    def __init__(self, studio: Studio, form: SettingsForm) -> None:
        self._studio, self._form = studio, form
        form.state[_CARDS] = _DEFAULT_CARDS

    @property
    def cards(self) -> str | None:
        """Returns the cards that are planned for, if other hardware is chosen."""
        state = self._form.state
        return str(state.get(_CARDS) or "") if state[CLUSTER] == OTHER_HARDWARE else None

    def machine(self) -> Machine:
        if (cards := self.cards) is not None:
            return Machine.with_cards(cards)
        name = self._form.state[CLUSTER] if self._form.runs_elsewhere else None
        return self._studio.clusters.find_machine(name)

    def controls(self) -> list[Component]:
        form, chosen = self._form, self._form.state[CLUSTER] or THIS_MACHINE
        clusters = {name: name for name in self._studio.clusters.load().clusters}
        labels = {THIS_MACHINE: "This machine", **clusters, OTHER_HARDWARE: "Other hardware"}
        choices = dropdown_choices(labels | ({} if chosen in labels else {chosen: f"{chosen} (not in Settings)"}))
        cards = ui.textbox(_CARDS, "Cards", _DEFAULT_CARDS, self.cards, width=QUARTER, tooltip=_CARDS_HELP)
        return present(
            ui.dropdown(CLUSTER, "Run on", value=chosen, choices=choices, trigger=True, width=QUARTER, tooltip=_HELP),
            cards if self.cards is not None else None,
            form.control("hardware.nodes", QUARTER) if form.runs_elsewhere else None,
            form.control("hardware.processes", QUARTER),
        )
