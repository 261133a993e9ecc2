"""The page that lists the saved rule sets."""

from h2o_wave import ui

from llm_studio.utils.wording import comma_list, truncate

from ..formatting import KEPT_IN_TRASH
from ..widgets.html import action, card, empty_state, html, link, list_table, muted, title, with_caption
from ..widgets.page import Cards, Page

_SUBTITLE = "The points of a style guide or a policy, checked on the data before training and on the model after it."


class RuleSetsPage(Page):
    nav_item, title = "rules", "Rules"

    def render(self) -> Cards:
        rows = [
            [
                with_caption(
                    link(each.name, f"rules/{each.id}"), truncate(comma_list(r.name for r in each.rules), 160)
                ),
                muted(self.by(each.owner)),
                action("Delete", f"delete:{each.id}"),
            ]
            for each in self.studio.rule_sets.load()
        ]
        empty = empty_state("No rules yet", "Paste a guide, and get it back as a list of rules to edit.")
        return {
            "controls": card(
                "top", title("Rules", _SUBTITLE), ui.buttons([ui.button("#rules/new", "New rule set", primary=True)])
            ),
            "rule_sets": card("top", list_table(["Rule set", "", ""], rows) if rows else empty),
        }

    def on_delete(self, rule_set_id: str) -> None:
        name = self.studio.rule_sets.get(rule_set_id).name
        body = html(
            "<b>{}</b> and its guide will be deleted. Runs keep their own copy of the rules. {}", name, KEPT_IN_TRASH
        )
        self.confirm("Delete this rule set?", body, "Delete", lambda: self.studio.rule_sets.delete(rule_set_id))
