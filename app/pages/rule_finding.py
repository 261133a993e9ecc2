"""The page that lists a dataset's examples whose chosen answer breaks one rule."""

from functools import cached_property

from llm_studio.errors import NotFoundError
from llm_studio.settings.rules import Rule
from llm_studio.studio.rule_checks import RuleAudit

from ..widgets.dataset_page import DatasetPage, rule_notice
from ..widgets.example_matches import fix_buttons, matches_list
from ..widgets.html import card
from ..widgets.page import Cards, PageContext
from ..widgets.rule_questions import RuleQuestionsMixin


class RuleFindingPage(RuleQuestionsMixin, DatasetPage):
    tab = "audit"

    def __init__(self, context: PageContext, dataset_id: str, name_in_hex: str) -> None:
        super().__init__(context, dataset_id)
        self.name, rule_set = (
            bytes.fromhex(name_in_hex).decode(errors="replace"),
            self.studio.rule_sets.for_dataset(self.dataset.id),
        )
        self.rules = rule_set.rules if rule_set else []
        if all(rule.name != self.name for rule in self.rules):
            raise NotFoundError("This dataset's rule set has no such rule. It may have been renamed.")

    @cached_property
    def audit(self) -> RuleAudit:
        audits = self.studio.rule_checks.audit_dataset(self.dataset.id, self.rules)
        return next(each for each in audits if each.rule.name == self.name)

    def render(self) -> Cards:
        is_unasked = self.audit.rule.ask and self.audit.matches.unchecked
        questions = self.questions_card("It reads each answer of this dataset.") if is_unasked else None
        rows = matches_list(self, self.version, self.audit.matches, self.render_example)
        return {
            "header": self.header(),
            "finding": card("top", rule_notice(self.audit), fix_buttons(self.audit.matches)),
            "questions": questions if self.audit.matches.unchecked else None,
            "rows": card("bottom", rows) if rows else None,
        }

    def get_questions(self) -> tuple[list[Rule], int, str]:
        return self.rules, self.dataset.id, ""

    def refresh_checks(self) -> None:
        del self.audit

    def on_mend(self, verb: str) -> None:
        fixed = self.studio.rule_checks.fix(self.dataset.id, self.rules, self.name, flip=verb == "flip")
        self.redirect = f"dataset/{fixed.id}"
