"""The page that adds a Slurm cluster, or changes one."""

from h2o_wave import Component, ui

from llm_studio.errors import InputError
from llm_studio.settings.clusters import ClusterSettings

from ..widgets.fields import HALF, QUARTER, get_blank_meaning
from ..widgets.html import card, muted, small, title
from ..widgets.page import Cards, Page, PageContext

_FIELDS, _SEND_TOKEN = ClusterSettings.model_fields, "send_hub_token"
_SUBTITLE = "It is reached with your own OpenSSH: its config, its agent and its known hosts."
_SETUP_EXAMPLE = "module load python\nsource ~/venvs/preference-studio/bin/activate"


class ClusterPage(Page):
    nav_item = "settings"

    def __init__(self, context: PageContext, name: str | None) -> None:
        super().__init__(context)
        self.name, self.title = name, f"The cluster {name}" if name else "Add a cluster"
        settings = self.studio.clusters.load().get(name).settings if name else ClusterSettings(name="any")
        self.state |= settings.model_dump() | {"name": name or ""}
        self.state.transient.add("setup")  # A key that is pasted there is refused, and must not stay in a draft.

    def render(self) -> Cards:
        token = _FIELDS[_SEND_TOKEN]
        return {
            "cluster": card(
                "top",
                title(self.title, _SUBTITLE),
                ui.inline([self._box("name", HALF, disabled=bool(self.name)), self._box("host", HALF)]),
                ui.inline([self._box(key, QUARTER) for key in ("partition", "account", "time_limit", "cards")]),
                ui.inline([self._box("folder", HALF), self._box("options", HALF)]),
                self._box("setup", "100%", multiline=True, placeholder=_SETUP_EXAMPLE),
                ui.checkbox(_SEND_TOKEN, token.title, value=bool(self.state[_SEND_TOKEN])),
                small(muted(token.description)),
                ui.buttons([ui.button("save", "Save and test", primary=True), ui.button("#settings", "Cancel")]),
            )
        }

    def on_save(self) -> None:
        values = {key: self.get_text(key).strip() for key in _FIELDS if key != _SEND_TOKEN}
        if (name := self.name or values["name"]) != self.name and name in self.studio.clusters.load().clusters:
            raise InputError(f"A cluster has the name {name} already. Edit that one, or choose another name.")
        given = {key: text for key, text in values.items() if text and key != "name"}
        self.studio.clusters.add(name, **given, send_hub_token=bool(self.state[_SEND_TOKEN]))
        self.studio.clusters.test(name)
        self.state.mark_submitted()
        self.redirect = "settings"

    def _box(self, key: str, width: str, placeholder: str = "", **options: bool) -> Component:
        field = _FIELDS[key]
        placeholder = placeholder or get_blank_meaning(field) or ("" if field.is_required() else field.default)
        return self.textbox(
            key, field.title, placeholder, width=width, tooltip=field.description, spellcheck=False, **options
        )
