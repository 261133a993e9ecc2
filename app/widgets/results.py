"""The figures, the scorecard and the answers, which an experiment's results and an evaluation's share."""

from h2o_wave import FormCard

from llm_studio.records.results import AnyReport
from llm_studio.reports.metric_rows import metric_rows
from llm_studio.reports.sentences import summary_by_question
from llm_studio.rules.checker import NOT_ASKED

from .answer_list import AnswerListMixin
from .html import card, details, heading, html, joined, link, muted, notice, table
from .page import Cards
from .result_summary import harms_card, lengths_card, win_rate_card
from .rule_picker import NO_RULES, rule_set_chips
from .scorecard import groups_table, habits_table, scorecard_table

_GROUPS = "The tuned model on each value. A small group's interval is wide, and some of many differ by chance."
_HABITS = "Phrases that are in far more, or far fewer, of the answers than chance explains."


class ResultsMixin(AnswerListMixin):
    def results_cards(self, report: AnyReport, location: str) -> Cards:
        sentences = (html("<p><b>{}</b> {}</p>", *pair) for pair in summary_by_question(report).items())
        rows = (
            [name, html('<b class="nowrap">{}</b>', value), muted(help)] for name, value, help in metric_rows(report)
        )
        statistics = joined([muted("Ranges are 95% intervals."), table(["Measure", "Result", "Meaning"], rows)])
        run_location = location if self.judging.experiment_id else None
        folded = statistics if report.reward_model else details("The statistics", statistics)  # It has nothing else.
        offer = heading("Check these answers by rules", rule_set_chips(self.studio, "apply_rules"))
        return {
            "win_rates": win_rate_card(report),
            "scorecard": self._scorecard(report, location, run_location) if report.rules else None,
            "harms": harms_card(report) if report.answers else None,
            "lengths": lengths_card(report.answers, report) if report.answers else None,
            "groups": card("bottom", heading("By group", _GROUPS), groups_table(report)) if report.groups else None,
            "habits": card("bottom", heading("Habits", _HABITS), habits_table(report, run_location))
            if report.habits
            else None,
            "answers": self.answers_card(report) if report.answers else None,
            "measures": card("bottom", joined([*sentences, folded])),
            "no_rules": card("bottom", offer) if report.answers and not report.rules else None,
        }

    def on_apply_rules(self, rule_set_id: str) -> None:
        rules = [] if rule_set_id == NO_RULES else self.studio.rule_sets.get(rule_set_id).rules
        if current := self.judging.folder.rules().rules:
            names = joined((rule.name for rule in current), ", ")
            body = html("They take the place of {}, and the conclusion is drawn again.", names)
            self.confirm("Replace the rules?", body, "Replace", lambda: self.judging.set_rules(rules))
        else:
            self.judging.set_rules(rules)
            self.show_toast("The scorecard is near the top of this page.")

    def _scorecard(self, report: AnyReport, location: str, run_location: str | None) -> FormCard:
        is_unasked = any(rule.problem == NOT_ASKED for rule in report.rules)
        ask = html("Some rules are questions. {} to check them.", link("Ask an LLM judge", f"{location}/judges"))
        return card(
            "top",
            heading("Rules", "The share of answers that pass, with 95% intervals."),
            scorecard_table(report, run_location),
            notice(ask) if is_unasked else None,
            details("Apply other rules", rule_set_chips(self.studio, "apply_rules", offers_none=True)),
        )
