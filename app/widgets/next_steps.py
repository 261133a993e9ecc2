"""What a run's result suggests doing next."""

from contextlib import suppress

from llm_studio.errors import NotFoundError
from llm_studio.export.scaled_run import why_not_scalable
from llm_studio.records.results import Report
from llm_studio.reports.next_run import suggest_next_run
from llm_studio.settings.config import with_overrides

from ..formatting import format_winner
from .experiment_page import ExperimentPage
from .html import action, banner, html, joined, link

_AS_A_JUDGE = "Wherever a judge is asked for, choose A reward model, and then this one."
_LOWER_STRENGTH = "A lower strength often cures a harm, and takes no training."
_OWN_ANSWERS = "Or let the model's own answers be the rejected ones, so that it learns against what it really writes."


class NextStepsMixin(ExperimentPage):
    def next_steps(self, report: Report) -> str:
        """Returns the first remedy as a banner, and any others under it."""
        remedies, is_trained = [], not self.experiment.source_id
        if report.harms and self.run.weights_folder() and not why_not_scalable(self.run):
            remedies.append((_LOWER_STRENGTH, "Try other strengths", "try_strengths"))
        if is_trained and (next_run := suggest_next_run(report, self.run.config())):
            remedies.append((next_run.why, next_run.action, "remedy"))
        if is_trained and report.conclusion == "learnt" and report.answers:
            remedies.append((_OWN_ANSWERS, "Make those pairs, and train again", "own_answers"))
        parts = [banner(why, action(label, name, "button")) for why, label, name in remedies[:1]]
        parts += [html("<p>{} &nbsp; {}</p>", why, action(label, name)) for why, label, name in remedies[1:]]
        if report.answers and report.answers.changed:
            parts.append(html("<p>{}</p>", link("Judge the answers, or ask a judge", f"experiment/{self.id}/judges")))
        if report.reward_model and self.experiment.status == "finished":
            parts.append(html("<p>{} {}</p>", _AS_A_JUDGE, link("Choose prompts to make pairs of", "datasets")))
        return joined([*parts, self._sweep_summary()])

    def on_remedy(self) -> None:
        experiments, report = self.studio.experiments, self.run.report()
        if report and (next_run := suggest_next_run(report, self.run.config())):
            settings = with_overrides(experiments.config(self.id), next_run.changes)
            self.start_experiments(self.studio.submissions.plan(settings, self.experiment.dataset_id, {}))

    def on_own_answers(self) -> None:
        self.start_pairs(self.studio.rounds.plan_own_answers(self.id))

    def _sweep_summary(self) -> str:
        runs = []
        for experiment_id in self.run.metadata().sweep:
            with suppress(NotFoundError):
                runs.append(self.studio.experiments.get(experiment_id))
        if len(runs := [run for run in runs if not run.problem]) < 2:
            return ""
        ids, outcome = [run.id for run in runs], ""
        if not any(run.active for run in runs):
            winner = self.studio.results.comparison(ids).winner
            outcome = format_winner(winner, next((run.name for run in runs if run.id == winner), ""))
        compare = link("Compare them", f"compare/{','.join(map(str, ids))}")
        return html("<p>This is one of a sweep of {} runs. {} {}</p>", len(runs), outcome, compare)
