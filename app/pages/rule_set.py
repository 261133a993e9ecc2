"""The page that edits a rule set, drafts it from a guide, and tries it on a few answers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from h2o_wave import Component, FormCard, ui

from llm_studio.errors import InputError
from llm_studio.rules.drafting import draft_rules
from llm_studio.settings.loading import load_rules
from llm_studio.settings.rules import CHECKS, MAX_RULES, Rule

from ..widgets.fields import dropdown_choices
from ..widgets.html import action, card, heading, html, joined, markup, muted, small, tag, title
from ..widgets.page import Cards, PageContext
from ..widgets.rule_questions import RuleQuestionsMixin

_SAMPLES = ("sample.0", "sample.1", "sample.2")
_GUIDE_HINT = 'Never say "we will refund".\nKeep answers under 60 words.\nBe warm.'
_GUIDE_HELP = (
    "Each point becomes a rule. One that is more than plain words, a length or JSON becomes a question for an LLM."
)
_MARKS = {True: ("Pass", "better"), False: ("Fail", "harm"), None: ("Not checked", "unjudged")}


class RuleSetPage(RuleQuestionsMixin):
    """A rule's fields are named `rule.N.name` and so on, and `rows` in the form state lists each N."""

    nav_item, title, renders_on_input = "rules", "Rule set", True

    def __init__(self, context: PageContext, rule_set_id: str | None) -> None:
        super().__init__(context)
        self.id = rule_set_id
        saved = self.studio.rule_sets.get(rule_set_id) if rule_set_id else None
        self.state |= {"name": saved.name if saved else "", "guide": saved.guide if saved else "", "rows": []}
        for rule in saved.rules if saved else []:
            self._add_row(rule.model_dump())

    def render(self) -> Cards:
        has_question = any(self.state.get(f"rule.{row}.check") == "ask" for row in self.state["rows"])
        questions = self.questions_card("To try the rules that are questions.") if has_question else None
        samples = [
            self.textbox(name, f"Answer {n}", multiline=True, width="calc(33% - 6px)")
            for n, name in enumerate(_SAMPLES, 1)
        ]
        return {
            "guide_card": card(
                "top",
                title(self.get_text("name") if self.id else "New rule set", _GUIDE_HELP),
                self.textbox("guide", "Style guide or policy", _GUIDE_HINT, multiline=True, height="120px"),
                ui.buttons([ui.button("draft", "Draft rules from it", primary=not self.state["rows"])]),
            ),
            "rules": self._rules_card(),
            "samples": card(
                "top",
                heading("Try them", "Type or paste a few answers. Each rule shows its verdicts as you type."),
                self.textbox("sample_prompt", "Their prompt, for the LLM") if has_question else None,
                ui.inline(samples, align="start"),
            ),
            "questions": questions,
            "launch": card(
                "bottom",
                ui.inline(
                    [
                        self.textbox("name", placeholder="A name for the set", width="320px"),
                        ui.button("save", "Save", primary=True),
                    ]
                ),
            ),
        }

    def get_questions(self) -> tuple[list[Rule], list[str], str]:
        return self._get_rules(), self._get_samples(), self.get_text("sample_prompt").strip()

    def on_draft(self) -> None:
        """Adds the guide's points that no rule checks yet, so that no edit is lost."""
        known: set[str] = set()
        for row in self.state["rows"]:
            with suppress(InputError):
                known |= {(rule := self._get_rule(row)).id, rule.name}
        if not (
            new := [rule for rule in draft_rules(self.get_text("guide")) if known.isdisjoint({rule.id, rule.name})]
        ):
            self.show_toast("Each point of the guide has its rule already.")
        for rule in new:
            self._add_row(rule.model_dump())

    def on_add_rule(self) -> None:
        self._add_row({"name": "", "never_contains": ""})

    def on_remove_rule(self, row: str) -> None:
        self.state["rows"] = [each for each in self.state["rows"] if each != row]

    def on_save(self) -> None:
        guide = self.get_text("guide").strip()
        self.studio.rule_sets.save(self.get_text("name"), self._get_rules(), guide=guide, rule_set_id=self.id)
        self.state.mark_submitted()
        self.redirect = "rules"

    def _add_row(self, rule: Mapping[str, Any]) -> None:
        row = str(1 + max((int(key.split(".")[1]) for key in self.state if key.startswith("rule.")), default=-1))
        check = next(name for name in CHECKS if name in rule)
        value = "" if check == "valid_json" else str(rule[check])
        fields = {"name": rule["name"], "check": check, "value": value, "required": rule.get("required", False)}
        self.state |= {f"rule.{row}.{name}": each for name, each in fields.items()} | {
            "rows": [*self.state["rows"], row]
        }

    def _get_rule(self, row: str) -> Rule:
        name, check, value = (self.get_text(f"rule.{row}.{field}") for field in ("name", "check", "value"))
        if not (name.strip() and (value.strip() or check == "valid_json")):
            raise InputError(f"Rule {self.state['rows'].index(row) + 1} needs a name, and something to check for.")
        if check.endswith("_words") and not (value.strip().isdecimal() and int(value[:9])):
            raise InputError(f"The rule '{name}' needs a whole number of words, such as 40.")
        is_required = bool(self.state.get(f"rule.{row}.required"))
        return load_rules([{"name": name, check: check == "valid_json" or value, "required": is_required}])[0]

    def _get_rules(self) -> list[Rule]:
        return load_rules(list(map(self._get_rule, self.state["rows"])))

    def _get_samples(self) -> list[str]:
        return [text for text in map(self.get_text, _SAMPLES) if text.strip()]

    def _rules_card(self) -> FormCard:
        items = [item for row in self.state["rows"] for item in (self._fields(row), self._verdicts(row))]
        subtitle = "One answer that breaks a required rule keeps a result from being called better."
        add = action("Add a rule", "add_rule") if len(self.state["rows"]) < MAX_RULES else None
        return card("top", heading("Rules", subtitle), *items, add)

    def _fields(self, row: str) -> Component:
        check, required = self.get_text(f"rule.{row}.check"), f"rule.{row}.required"
        choices = dropdown_choices({name: str(Rule.model_fields[name].title) for name in CHECKS})
        hint = Rule.model_fields[check].description
        self.state.free_text.add(value := f"rule.{row}.value")
        return ui.inline(
            [
                self.textbox(f"rule.{row}.name", placeholder="Name", width="24%"),
                ui.dropdown(f"rule.{row}.check", value=check, choices=choices, trigger=True, width="20%"),
                self.textbox(value, placeholder=hint, width="36%", spellcheck=False, disabled=check == "valid_json"),
                ui.checkbox(required, "Required", bool(self.state.get(required))),
                markup(action("Remove", f"remove_rule:{row}")),
            ]
        )

    def _verdicts(self, row: str) -> str:
        """Returns what is wrong with a rule, or else its verdict on each sample answer."""
        try:
            (result,) = self.studio.rule_checks.try_on(
                [self._get_rule(row)], self._get_samples(), self.get_text("sample_prompt").strip()
            )
        except InputError as error:
            return small(html('<span class="fault">{}</span>', str(error)))
        numbers = [number for number, name in enumerate(_SAMPLES, 1) if self.get_text(name).strip()]
        marks = (
            tag(f"{n}: {_MARKS[each][0]}", _MARKS[each][1]) for n, each in zip(numbers, result["passes"], strict=True)
        )
        return joined([*marks, muted(result["problem"]) if result["problem"] else ""], " ")
