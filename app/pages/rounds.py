"""An experiment's Rounds tab: each round's win rate against the first model, and the form that starts another."""

from h2o_wave import FormCard, ui

from llm_studio.records.results import CONCLUSIONS
from llm_studio.reports.sentences import percent_range
from llm_studio.studio.rounds import TrainingRound

from ..widgets.charts import round_chart
from ..widgets.experiment_page import NO_WEIGHTS, ExperimentPage
from ..widgets.html import card, heading, link, muted, notice, nowrap, table, tag
from ..widgets.jobs import job_status
from ..widgets.judge_form import JudgeFormMixin
from ..widgets.page import Cards

_DESCRIPTION = (
    "This model answers the first round's training prompts, the judge ranks the answers, and training goes on from "
    "these weights. The held-out prompts stay out of every round."
)
_JUDGE_BIAS = "This judge also made the training labels, so it is biased toward later rounds. Read the answers."


class RoundsPage(JudgeFormMixin, ExperimentPage):
    tab = "rounds"

    def render_tab(self) -> Cards:
        rounds = self.studio.rounds.containing(self.id)
        win_rates = {entry.round: entry.win_rate for entry in rounds if entry.win_rate is not None}
        header = ["Round", "Win rate against the first model", "Length-controlled", "Conclusion against it"]
        items = [table(header, map(self._row, rounds)), notice(_JUDGE_BIAS, "warning") if win_rates else ""]
        return {
            "round_chart": round_chart("row1", "Win rate against the first model, in %, by round", win_rates),
            "rounds": card("bottom", *items) if len(rounds) > 1 else None,
            "another": self._next_round_card(),
        }

    def on_another_round(self) -> None:
        judge = self.get_judge_settings()
        planned = self.studio.rounds.plan_round(self.id, {"judge": judge})
        self.start_pairs(planned, lambda: self.save_judge_key(judge), self.state.mark_submitted)

    def _next_round_card(self) -> FormCard:
        if self.experiment.active or not self.run.weights_folder():
            return card("bottom", self.empty_tab("No other round", *NO_WEIGHTS))
        self.prefill_last_judge(lambda: self.studio.rounds.default_judge(self.id))
        start = ui.buttons([ui.button("another_round", "Start another round", primary=True)])
        return card("bottom", heading("Another round", _DESCRIPTION), self.judge_chips(), *self.judge_fields(), start)

    def _row(self, entry: TrainingRound) -> list[str]:
        experiment = self.studio.experiments.get(entry.experiment_id)
        name = link(f"{entry.round}. {experiment.name}", f"experiment/{experiment.id}")
        if entry.evaluation_id is None:
            return [name, muted("It is compared once the last round has finished."), "", ""]
        answers = link("Read the answers", f"evaluation/{entry.evaluation_id}")
        if entry.conclusion is None:
            return [name, job_status(self.studio.jobs.get(entry.evaluation_id)), "", answers]
        controlled = "" if entry.length_controlled_win_rate is None else f"{entry.length_controlled_win_rate:.0%}"
        conclusion = tag(CONCLUSIONS[entry.conclusion], entry.conclusion) + " " + answers
        return [name, nowrap(percent_range(entry.win_rate, entry.win_rate_interval)), controlled, conclusion]
