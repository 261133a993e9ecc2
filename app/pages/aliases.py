"""The page that lists the aliases, and makes one."""

from h2o_wave import FormCard, ui

from llm_studio.errors import InputError

from ..formatting import format_bytes
from ..widgets.alias_page import AliasActionsMixin, alias_tags, experiment_link, experiment_picker
from ..widgets.fields import HALF, QUARTER
from ..widgets.html import card, empty_state, heading, link, list_table, muted, title
from ..widgets.page import Cards, PageContext

_SUBTITLE = "An alias is a model's name at the endpoint. Clients keep it while you promote better experiments to it."


class AliasesPage(AliasActionsMixin):
    title = "Aliases"

    def __init__(self, context: PageContext, experiment_id: str | None) -> None:
        super().__init__(context)
        self.preselected = experiment_id
        self.state["experiment"] = experiment_id or ""

    def render(self) -> Cards:
        aliases, sizes = self.studio.aliases.load().aliases, self.studio.traffic.store.sizes()
        rows = [
            [
                link(name, f"alias/{name}"),
                experiment_link(self.studio, alias.experiment_id),
                alias_tags(alias.settings),
                format_bytes(sizes[name]) if name in sizes else muted("None"),
                link(f"Promote #{self.preselected}", f"alias/{name}/promote/{self.preselected}")
                if self.preselected
                else "",
            ]
            for name, alias in aliases.items()
        ]
        rows += (
            [link(name, f"alias/{name}/conversations"), muted("Requests with store: true"), "", format_bytes(size), ""]
            for name, size in sizes.items()
            if name not in aliases
        )
        listed = list_table(["Name", "Points to", "", "Kept traffic", ""], rows) if rows else None
        return {
            "controls": card("top", title("Aliases", _SUBTITLE)),
            "aliases": card("top", listed) if listed else None,
            "new_alias": self._new_alias_card(),
        }

    def on_make_alias(self) -> None:
        name, experiment_id = self.get_text("name").strip(), self.get_text("experiment")
        if not experiment_id:
            raise InputError("Choose the experiment that the alias points to.")
        if name in self.studio.aliases.load().aliases:
            raise InputError(f"There is an alias {name} already. Open it to promote another experiment.")
        self.set_alias(name, int(experiment_id))

    def _new_alias_card(self) -> FormCard:
        if not (experiments := self.studio.serving.experiments()):
            return card("top", empty_state("No model to serve yet", link("Train one first", "experiments")))
        controls = [
            self.textbox("name", "Name", "support", width=QUARTER),
            experiment_picker("experiment", "Points to", experiments, self.get_text("experiment"), HALF),
            ui.button("make_alias", "Make the alias", primary=True),
        ]
        return card("top", heading("A new alias"), ui.inline(controls, align="end"))
