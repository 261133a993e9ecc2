"""An alias's Settings tab: whether it is live and keeps traffic, its keys, how to call it, and its history."""

from h2o_wave import Component, FormCard, ui

from llm_studio.records.aliases import Alias
from llm_studio.settings.aliases import AliasSettings
from llm_studio.settings.loading import validate_settings
from llm_studio.studio.permissions import has_role

from ..widgets.alias_page import AliasPage, experiment_link
from ..widgets.api_keys import ApiKeysMixin
from ..widgets.fields import QUARTER
from ..widgets.html import card, heading, muted, small, snippet, table, timestamp, with_caption
from ..widgets.page import Cards, PageContext
from ..widgets.serving import client_snippet

_FIELDS = AliasSettings.model_fields
_SWITCHES, _NUMBERS = ("live", "keep_traffic"), ("keep_days", "keep_mib")
_FEEDBACK = "\n\nclient.post('/feedback', cast_to=object, body={'id': reply.id, 'good': False, 'better_answer': 'Hi!'})"
_ACTIONS = {"promote": "Promoted", "rollback": "Rolled back to"}


class AliasSettingsPage(AliasPage, ApiKeysMixin):
    tab = "settings"

    def __init__(self, context: PageContext, name: str) -> None:
        super().__init__(context, name)
        settings = self.studio.aliases.load().get(name).settings.model_dump()
        self.state |= settings | {key: str(settings[key]) for key in _NUMBERS}
        self.state.transient |= set(settings)  # A draft would show a setting that is not in force.

    def render(self) -> Cards:
        items: list[Component | str] = []
        for key in _SWITCHES:
            items += [
                ui.checkbox(key, _FIELDS[key].title, bool(self.state[key])),
                small(muted(_FIELDS[key].description)),
            ]
        boxes = [
            self.textbox(key, _FIELDS[key].title, width=QUARTER, tooltip=_FIELDS[key].description) for key in _NUMBERS
        ]
        call = snippet(client_snippet(self.context, self.name) + _FEEDBACK)
        return {
            "header": self.header(),
            "settings": card("top", *items, ui.inline(boxes), ui.buttons([ui.button("save", "Save", primary=True)])),
            "api_keys": self.api_keys_card(self.name) if has_role("admin") else None,
            "call": card(
                "top", heading("Call it, and send feedback", "Feedback is taken for kept conversations."), call
            ),
            "history": self._history_card(self.studio.aliases.load().get(self.name)),
        }

    def on_save(self) -> None:
        def save() -> None:
            self.set_alias(self.name, None, **settings.model_dump())

        values = {key: bool(self.state[key]) for key in _SWITCHES} | {
            key: self.get_text(key).strip() for key in _NUMBERS
        }
        if self.studio.traffic.exceeds(self.name, settings := validate_settings(AliasSettings, values)):
            body = "More is kept than these limits allow. The oldest conversations go at once, with their feedback."
            self.confirm("Lower the limits?", body, "Save and delete", save)
        else:
            save()

    def after_saving(self, name: str) -> None:
        self.show_toast("The settings are saved.")

    def _history_card(self, alias: Alias) -> FormCard:
        rows = (
            [
                timestamp(move.time),
                with_caption(_ACTIONS[move.action], self.by(move.user)),
                with_caption(experiment_link(self.studio, move.experiment_id), " ".join(move.overruled)),
            ]
            for move in reversed(alias.history)
        )
        return card("top", heading("History"), table(["When", "", "Experiment"], rows))
