"""The base class of an experiment's tabs, with their header and the run's status."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from h2o_wave import FormCard, ui

from llm_studio.errors import ONLY_SCORES, MissingFilesError, NotFoundError
from llm_studio.records.lineage import load_lineage
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import Verification, describe_verification, load_verification
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.studio.permissions import has_role, may_change
from llm_studio.studio.strengths import DEFAULT_STRENGTHS

from ..formatting import display_status, format_status, progress_fraction
from .experiment_actions import ExperimentActionsMixin
from .html import (
    action,
    banner,
    button_link,
    card,
    conclusion_tag,
    empty_state,
    html,
    joined,
    link,
    markup,
    muted,
    notice,
    progress_bar,
    status_tag,
    tabs,
    text,
    title,
)
from .page import Cards, PageContext
from .settings_form import RUN_SETTINGS

_TABS = {  # Each with its views, of which it opens the first.
    "Results": {"results": "Summary", "judges": "Judges", "held-out": "Held-out examples"},
    "Training": {"charts": "Charts", "log": "Log", "config": "Config"},
    "Chat": {"chat": "Chat"},
    "Improve": {"strengths": "Strength", "rounds": "Rounds"},
    "Export": {"export": "Export"},
}
_ANSWER_TABS = ("judges", "rounds", "strengths", "chat")  # A reward model writes no answers, so it has none of these.
NOT_EVALUATED = ("They appear after the first evaluation.", "This run ended with no evaluation on held-out data.")
NO_WEIGHTS = ("This opens once the experiment has finished, or was stopped after a step.", "This run saved no weights.")
_IMPORTED = "This run was imported. Its results and its verification are as its folder stated them."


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

    def tab_status(self) -> str:
        """Returns what this tab adds to the run's status."""
        return ""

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

    def can_reveal(self, key: str) -> bool:
        return key in RUN_SETTINGS and has_role("member")

    def on_setting(self, key: str) -> None:
        self.redirect, self.setting_for_next_page = f"clone/{self.id}", key

    def _next_stage(self) -> str:
        links = [link(run.title, f"experiment/{run.id}") for run in self.studio.experiments.next_stage(self.id)]
        if links:
            return notice(html("This is the SFT stage. It went on to {}.", joined(links, ", ")))
        if self.experiment.status != "finished":
            return notice(
                "This is the SFT stage. When it has finished, the preference stage is queued from its weights."
            )
        return notice(html("This is the SFT stage. {} says what became of the next.", link("The queue", "queue")))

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
            return html("<br>It won {}, so its results here are optimistic. That page has its confirmation.", search)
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
        conclusion = conclusion_tag(experiment.conclusion) if experiment.conclusion and not experiment.active else ""
        return card(
            "top",
            title(
                joined(
                    [muted(f"#{self.id}"), experiment.name, status_tag(display_status(experiment)), conclusion], " "
                ),
                subtitle,
            ),
            text(experiment.notes) if experiment.notes else None,
            ui.buttons([*buttons, ui.button(f"#clone/{self.id}", "Clone")]),
            self._tabs(),
        )

    def _tabs(self) -> str:
        offered = {
            name: {view: label for view, label in views.items() if self.generates or view not in _ANSWER_TABS}
            for name, views in _TABS.items()
        }
        base, views = f"experiment/{self.id}", next(views for views in offered.values() if self.tab in views)
        first_views = {next(iter(each)): name for name, each in offered.items() if each}
        return joined(
            [tabs(base, first_views, next(iter(views))), tabs(base, views, self.tab, "views") if len(views) > 1 else ""]
        )

    def _status(self, weights: Path | None, check: Verification | None) -> str:
        """Returns what every tab must say: the progress, and what is wrong with the weights. A tab adds its own."""
        experiment, metadata = self.experiment, self.run.metadata()
        parts: list[str] = []
        if display_status(experiment) == "queued":
            parts.append(html("<b>{}</b> &nbsp; {}", format_status(experiment), link("See the queue", "queue")))
        elif experiment.active:
            parts.append(html("<b>{}</b>", format_status(experiment)))
            parts.append(progress_bar(progress_fraction(experiment.progress)))
        elif self.tab in ("results", *_TABS["Training"]):
            parts.append(self._outcome())
        if metadata.is_imported and self.tab != "chat":
            parts.append(notice(_IMPORTED))
        if weights and not (check and check.passed):
            parts.append(notice(f"{describe_verification(check)} The files are in {weights}.", "error"))
        if metadata.trained_steps and not (weights or experiment.active or metadata.strength):
            parts.append(notice(f"The trained weights are missing from {self.run.path}.", "error"))
        if experiment.status == "failed" and weights and (step := metadata.trained_steps):
            parts.append(notice(f"The download and the chat use the weights saved after step {step:,}."))
        if metadata.next_stage and self.tab in ("results", "charts"):
            parts.append(self._next_stage())
        return joined([*parts, self.tab_status()])

    def _outcome(self) -> str:
        message, has_failed = self.experiment.message, self.experiment.status == "failed"
        if has_failed and not self.run.metadata().is_imported:
            return banner(message, button_link("Clone, to change a setting", f"clone/{self.id}"), "error")
        return message and notice(message, "error" if has_failed else "info")
