"""The base class of an experiment's tabs, with their header and the run's status."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from h2o_wave import FormCard, ui

from llm_studio.errors import ONLY_SCORES, MissingFilesError, NotFoundError
from llm_studio.export.scaled_run import why_not_scalable
from llm_studio.records.lineage import load_lineage
from llm_studio.records.results import Report
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import Verification, describe_verification, load_verification
from llm_studio.reports.next_run import suggest_next_run
from llm_studio.settings.config import with_overrides
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.studio.permissions import may_change
from llm_studio.studio.strengths import DEFAULT_STRENGTHS

from ..formatting import display_status, format_bytes, format_duration, format_status, format_winner, progress_fraction
from .experiment_actions import ExperimentActionsMixin
from .html import (
    action,
    card,
    empty_state,
    html,
    joined,
    link,
    markup,
    muted,
    notice,
    progress_bar,
    stats,
    status_tag,
    tabs,
    text,
    title,
)
from .page import Cards, PageContext
from .results import conclusion_notice

_TABS = {
    "results": "Results",
    "judges": "Judges",
    "rounds": "Rounds",
    "charts": "Charts",
    "held-out": "Held-out examples",
    "strengths": "Strength",
    "chat": "Chat",
    "export": "Export",
    "log": "Log",
    "config": "Config",
}
_ANSWER_TABS = ("judges", "rounds", "strengths", "chat")  # A reward model writes no answers, so it has none of these.
NOT_EVALUATED = ("They appear after the first evaluation.", "This run ended with no evaluation on held-out data.")
NO_WEIGHTS = ("This opens once the experiment has finished, or was stopped after a step.", "This run saved no weights.")
_IMPORTED = "This run was imported. Its results and its verification are as its folder stated them."
_AS_A_JUDGE = "Wherever a judge is asked for, choose A reward model, and then this one."
_LOWER_STRENGTH = "A lower strength often cures a harm, and takes no training."
_OWN_ANSWERS = "Or let the model's own answers be the rejected ones, so that it learns against what it really writes."


class ExperimentPage(ExperimentActionsMixin):
    tab = ""
    idle_poll_seconds = 2.0  # Another tab or the command line may resume it.

    def __init__(self, context: PageContext, experiment_id: str) -> None:
        super().__init__(context)
        self.experiment = self.studio.experiments.get(int(experiment_id))
        self.id, self.run = self.experiment.id, RunFolder(self.experiment.folder)
        self.generates = OBJECTIVES[self.experiment.objective].generates
        if self.tab in _ANSWER_TABS and not self.generates:
            raise NotFoundError(ONLY_SCORES.format(self.experiment.title))

    def render_tab(self) -> Cards:
        raise NotImplementedError

    def render(self) -> Cards:
        self.experiment = self.studio.experiments.get(self.id)
        self.title = self.experiment.title
        self.poll_seconds = 0.5 if self.experiment.active else self.idle_poll_seconds
        if problem := self.experiment.problem:
            remedy = ui.buttons([ui.button(f"delete:{self.id}", "Delete this experiment")])
            return {"header": card("top", title(self.experiment.name), notice(problem, "error"), remedy)}
        weights = None if self.experiment.active else self.run.weights_folder()
        check = load_verification(weights) if weights else None
        return {
            "header": self._header(weights, check),
            "state": card("top", markup(status, name="status")) if (status := self._status(weights, check)) else None,
            **self._render_tab_or_error(),
        }

    def empty_tab(self, headline: str, while_active: str, once_ended: str) -> str:
        """Returns the empty state of a tab, which promises more only while the experiment is active."""
        if self.experiment.active:
            return empty_state(f"{headline} yet", while_active)
        return empty_state(headline, once_ended)

    def delete(self, experiment_id: int) -> None:
        super().delete(experiment_id)
        self.redirect = "experiments"

    def on_remedy(self) -> None:
        experiments, report = self.studio.experiments, self.run.report()
        if report and (next_run := suggest_next_run(report, self.run.config())):
            settings = with_overrides(experiments.config(self.id), next_run.changes)
            self.start_experiments(self.studio.submissions.plan(settings, self.experiment.dataset_id, {}))

    def on_own_answers(self) -> None:
        self.start_pairs(self.studio.rounds.plan_own_answers(self.id))

    def on_try_strengths(self) -> None:
        self.start_strengths(DEFAULT_STRENGTHS)

    def on_notes(self) -> None:
        def save() -> None:
            self.studio.experiments.set_notes(self.id, self.get_text("notes_text"))

        self.state.transient.add("notes_text")
        self.state["notes_text"] = self.experiment.notes
        box = partial(self.textbox, "notes_text", "Notes", multiline=True, height="160px")
        self.prompt(f"Notes on experiment #{self.id}", box, "Save", save)

    def start_strengths(self, strengths: Sequence[float]) -> None:
        def start() -> None:
            self.studio.strengths.start(self.id, strengths)
            self.redirect = None if self.tab == "strengths" else f"experiment/{self.id}/strengths"

        self.confirm_start(self.studio.strengths.check(self.id, strengths), start)

    def _next_steps(self, report: Report) -> str:
        parts: list[str] = []
        if report.harms and self.tab != "strengths" and self.run.weights_folder() and not why_not_scalable(self.run):
            parts.append(html("<p>{} &nbsp; {}</p>", _LOWER_STRENGTH, action("Try other strengths", "try_strengths")))
        if not self.experiment.source_id and (next_run := suggest_next_run(report, self.run.config())):
            parts.append(html("<p>{} &nbsp; {}</p>", next_run.why, action(next_run.action, "remedy")))
        if report.conclusion == "learnt" and report.answers and not self.experiment.source_id:
            retrain = action("Make those pairs, and train again", "own_answers")
            parts.append(html("<p>{} &nbsp; {}</p>", _OWN_ANSWERS, retrain))
        links = [link("Read the answers", f"experiment/{self.id}/results")] if self.tab == "charts" else []
        if report.answers and report.answers.changed and self.tab != "judges":
            links.append(link("Judge them yourself, or ask a judge", f"experiment/{self.id}/judges"))
        if report.answers and links:
            parts.append(html("<p>{}</p>", joined(links, " · ")))
        if report.reward_model and self.experiment.status == "finished":
            parts.append(html("<p>{} {}</p>", _AS_A_JUDGE, link("Choose prompts to make pairs of", "datasets")))
        if self.tab in ("results", "charts"):
            parts.append(self._sweep_summary())
        return joined(parts)

    def _next_stage(self) -> str:
        links = [link(run.title, f"experiment/{run.id}") for run in self.studio.experiments.next_stage(self.id)]
        if links:
            return notice(html("This is the SFT stage. It went on to {}.", joined(links, ", ")))
        if self.experiment.status != "finished":
            return notice(
                "This is the SFT stage. When it has finished, the preference stage is queued from its weights."
            )
        return notice(html("This is the SFT stage. {} says what became of the next.", link("The queue", "queue")))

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

    def _render_tab_or_error(self) -> Cards:
        try:
            return self.render_tab()
        except MissingFilesError as error:
            return {"missing": card("bottom", notice(str(error), "error"))}

    def _dataset_link(self) -> str:
        try:
            dataset = self.studio.datasets.get(self.experiment.dataset_id)
        except NotFoundError:
            return "a deleted dataset" if self.experiment.dataset_id else "data that is not in this studio"
        return link(dataset.title, f"dataset/{dataset.id}")

    def _parent_link(self) -> str:
        if not (ancestors := load_lineage(self.run)):
            return ""
        name, parent_id = ancestors[-1].name, ancestors[-1].experiment
        parent = link(f"#{parent_id} {name}", f"experiment/{parent_id}") if parent_id else name
        return html(", continued from {}", parent)

    def _origin(self) -> str:
        metadata, source_id = self.run.metadata(), self.experiment.source_id
        if source_id:
            source = link(f"experiment #{source_id}", f"experiment/{source_id}/strengths")
            return html("<br>It is {} at strength {:g}, with no further training.", source, metadata.strength or 1)
        if not metadata.search_id:
            return ""
        search = link(f"search {metadata.search_id}", f"search/{metadata.search_id}")
        if not self.experiment.search_id:
            return html("<br>It won {}, so its results here flatter it. That page has its confirmation.", search)
        return html("<br>It is a trial of {}, which keeps only the weights of the best and of the default.", search)

    def _header(self, weights: Path | None, check: Verification | None) -> FormCard:
        experiment, is_own = self.experiment, may_change(self.experiment.owner)
        subtitle = html(
            "{} on {} with {}{}{}{} &nbsp; {}",
            OBJECTIVES[experiment.objective].label,
            self._dataset_link(),
            experiment.model,
            self._parent_link(),
            f", on the cluster {cluster}" if (cluster := self.run.config().hardware.cluster) else "",
            f", {by}" if (by := self.by(experiment.owner)) else "",
            joined(
                [action("Notes", "notes"), action("Rename", f"rename:{self.id}"), action("Delete", f"delete:{self.id}")]
            )
            if is_own
            else "",
        )
        subtitle += self._origin()
        aliases = [link(each.name, f"alias/{each.name}") for each in self.studio.aliases.load().pointing_to(self.id)]
        subtitle += html("<br>It is served as {}.", joined(aliases, ", ")) if aliases else ""
        buttons = []
        if experiment.progress.get("stopping") and is_own:
            buttons.append(ui.button(f"cancel_now:{experiment.job_id}", "Stop now"))
        elif experiment.active and is_own:
            buttons.append(ui.button(f"stop:{self.id}", "Stop"))
        if weights:
            route = f"experiments/{self.id}"
            if check and check.passed:
                label = f"Download {weights.name}"
                buttons.append(self.download_button(label, f"{route}/download", "download", primary=True))
            if self.run.report_file.exists():
                buttons.append(self.download_button("Download the report", f"{route}/report.html", "download_report"))
            if self.generates:
                buttons.append(ui.button(f"#evaluate/{self.id}", "Evaluate"))
            buttons.append(ui.button(f"#continue/{self.id}", "Continue from this experiment"))
        if experiment.status in ("stopped", "failed") and is_own and not self.run.metadata().is_imported:
            buttons.append(ui.button(f"resume:{self.id}", "Resume"))
        labels = {tab: label for tab, label in _TABS.items() if self.generates or tab not in _ANSWER_TABS}
        return card(
            "top",
            title(
                html("{} {} {}", muted(f"#{self.id}"), experiment.name, status_tag(display_status(experiment))),
                subtitle,
            ),
            text(experiment.notes) if experiment.notes else None,
            ui.buttons([*buttons, ui.button(f"#clone/{self.id}", "Clone")]),
            tabs(f"experiment/{self.id}", labels, self.tab),
        )

    def _status(self, weights: Path | None, check: Verification | None) -> str:
        experiment, metadata, report = self.experiment, self.run.metadata(), self.run.report()
        progress = self.run.progress()
        parts: list[str] = []
        if display_status(experiment) == "queued":
            parts.append(html("<b>{}</b> &nbsp; {}", format_status(experiment), link("See the queue", "queue")))
        elif experiment.active:
            parts.append(html("<b>{}</b>", format_status(experiment)))
            parts.append(progress_bar(progress_fraction(experiment.progress)))
        elif experiment.message:
            parts.append(notice(experiment.message, "error" if experiment.status == "failed" else "info"))
        if metadata.is_imported:
            parts.append(html("<p>{}</p>", muted(_IMPORTED)))
        elif experiment.status == "failed":
            parts.append(html("<p>{}</p>", muted("Resume tries again as it is. To change a setting, press Clone.")))
        if report:
            step_prefix = "" if experiment.status == "finished" else f"At step {report.step:,}. "
            parts += [conclusion_notice(report, step_prefix), "" if experiment.active else self._next_steps(report)]
        elif experiment.status == "finished":
            parts.append(notice("Finished, with no held-out data to judge it by."))
        parts.append(self._next_stage() if metadata.next_stage else "")
        if weights and not (check and check.passed):
            parts.append(notice(f"{describe_verification(check)} The files are in {weights}.", "error"))
        if metadata.trained_steps and not (weights or experiment.active or metadata.strength):
            parts.append(notice(f"The trained weights are missing from {self.run.path}.", "error"))
        if experiment.status == "failed" and weights and metadata.trained_steps:
            step = metadata.trained_steps
            parts.append(notice(f"The download and the chat use the weights saved after step {step:,}."))
        if metadata.layout and self.tab == "charts":
            seconds = self.run.training_seconds() if weights else None
            sharded = ", sharded" if metadata.is_sharded else ""
            examples = metadata.used_examples or metadata.train_examples
            figures = {
                "Examples": f"{examples:,} + {metadata.held_out_examples:,} held out",
                "Device": f"{metadata.processes} × {str(metadata.device).upper()}, {metadata.precision}{sharded}",
                "Expected memory": format_bytes(metadata.expected_memory) if metadata.expected_memory else None,
                "Tokens a second": f"{progress.tokens_per_second:,.0f}" if progress.tokens_per_second else None,
                "Work saved by sharing": f"{progress.work_saved:.0%}" if progress.work_saved is not None else None,
                "Training took": format_duration(seconds) if seconds else None,
            }
            parts.append(stats(figures))
        return joined(parts)
