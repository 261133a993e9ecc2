"""A dataset's Audit tab."""

from functools import partial

from h2o_wave import FormCard

from llm_studio.data import dataset_queries
from llm_studio.data.column_mapping import SHAPES
from llm_studio.data.split import MIN_PROMPTS, fraction_for_a_conclusion
from llm_studio.settings.config import DataSettings
from llm_studio.studio.rule_checks import RuleAudit
from llm_studio.utils.wording import comma_list, pluralize

from ..formatting import format_meaning, format_read_options
from ..widgets.charts import histogram
from ..widgets.dataset_page import DatasetPage, finding_notice, rule_notice
from ..widgets.html import (
    action,
    banner,
    card,
    heading,
    html,
    joined,
    link,
    muted,
    notice,
    nowrap,
    stats,
    table,
    with_caption,
)
from ..widgets.page import Cards, draft_name
from ..widgets.rule_picker import NO_RULES, rule_set_chips

_FRACTION = DataSettings.model_fields["validation_fraction"].default


class AuditPage(DatasetPage):
    tab = "audit"

    def render(self) -> Cards:
        summary = self.studio.datasets.audit(self.dataset.id)
        figures = {
            "Shape": SHAPES[summary["shape"]].title if summary["shape"] in SHAPES else None,
            "Validation examples": summary["validation_examples"],
            "Longer answer wins": None if summary["longer_wins"] is None else f"{summary['longer_wins']:.0%}",
            "Labels": "{good:,} good, {bad:,} bad".format(**summary["labels"]) if summary["labels"] else None,
        }
        fixable_notice = partial(finding_notice, fixable=True, dataset_id=self.dataset.id)
        findings = list(map(fixable_notice, self.version.findings()))
        footnote = f"Row numbers are {summary['numbering']}. A fix makes a new version, and this one stays as it is."
        has_answers = self.dataset.kind != "prompts"
        tokens_hint = "The Tokens tab checks the data against a model." if has_answers else ""
        rule_set = self.studio.rule_sets.for_dataset(self.dataset.id)
        audits = (
            self.studio.rule_checks.audit_dataset(self.dataset.id, rule_set.rules) if rule_set and has_answers else []
        )
        is_clean = not any(each.matches.keys for each in audits)
        no_problems = [notice(f"No problems were found in the rows. {tokens_hint}", "good")] if is_clean else []
        body = [*findings, muted(footnote)] if findings else no_problems
        charts = {
            f"lengths_{n}": histogram("row1", f"{name}: characters", values)
            for n, (name, values) in enumerate(dataset_queries.text_lengths(self.version).items())
        }
        return {
            "header": self.header(),
            "audit": card(
                "top", stats(figures), joined([*map(notice, summary["notes"]), self._too_few_notice(), *body])
            ),
            "rules": self._rules_card(rule_set.id if rule_set else None, audits),
            **charts,
            "sources": card("bottom", heading("Where it came from"), self._sources(summary["validation_examples"])),
        }

    def on_attach(self, rule_set_id: str) -> None:
        self.studio.rule_sets.attach(self.dataset.id, None if rule_set_id == NO_RULES else rule_set_id)

    def on_fix_rule(self, argument: str) -> None:
        verb, name = argument.split(":", 1)
        rules = rule_set.rules if (rule_set := self.studio.rule_sets.for_dataset(self.dataset.id)) else []
        self.redirect = f"dataset/{self.studio.rule_checks.fix(self.dataset.id, rules, name, flip=verb == 'flip').id}"

    def on_hold_out(self, fraction: str) -> None:
        self.redirect = f"new/{self.dataset.id}"
        drafts, name = self.studio.drafts, draft_name(self.redirect)
        drafts.save(name, drafts.get(name) | {"data.validation_fraction": fraction})

    def _too_few_notice(self) -> str:
        if (held_out := self.studio.datasets.count_held_out_prompts(self.dataset.id, MIN_PROMPTS)) >= MIN_PROMPTS:
            return ""
        fixes = [link("Have a model write more prompts", f"dataset/{self.dataset.id}/more-prompts")]
        can_train = self.dataset.kind != "prompts" and not self.version.validation_file()
        if can_train and (fraction := fraction_for_a_conclusion(held_out, _FRACTION)):
            fixes.insert(0, action(f"Train with {fraction:.0%} held out", f"hold_out:{fraction}"))
        problem = f"A run holds out {pluralize(held_out, 'prompt')} of these, and a conclusion needs {MIN_PROMPTS}."
        return banner(html("<b>Too few prompts.</b> {}", problem), joined(fixes))

    def _rules_card(self, rule_set_id: str | None, audits: list[RuleAudit]) -> FormCard:
        chips = rule_set_chips(self.studio, "attach", rule_set_id, offers_none=bool(rule_set_id))
        return card("top", heading("Rules", chips), joined(rule_notice(each, self.dataset.id) for each in audits))

    def _sources(self, validation_examples: int | None) -> str:
        rows = []
        for index, part in enumerate(self.parts):
            meanings = (f"{text[:40]}: {format_meaning(meaning)}" for text, meaning in (part.values or {}).items())
            validation = part.validation or ("a separate table" if validation_examples and not self.parts[1:] else "")
            details = [format_read_options(part), comma_list(meanings), validation and f"Validation: {validation}"]
            numbers = f"{part.offset + 1:,} to {part.last_row:,}" if self.parts[1:] and part.last_row else ""
            remap = link("Change columns", f"remap/{self.dataset.id}/{index}") if part.tables else ""
            name = with_caption(part.name or self.dataset.name, joined(details, "<br>"))
            rows.append([name, f"{part.rows:,}", numbers, nowrap(remap)])
        return table(["Source", "Rows", "Numbered here" if self.parts[1:] else "", ""], rows)
