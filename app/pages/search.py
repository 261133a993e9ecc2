"""The page of a search: the winner beside the default settings, the scores' plots, and the trials."""

from h2o_wave import FormCard, ui

from llm_studio.records.search import MEASURES, SearchState, Trial
from llm_studio.reports.figures import IntervalRow
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.settings.search import Range
from llm_studio.studio.descriptions import Experiment, Job
from llm_studio.studio.permissions import may_change
from llm_studio.utils.wording import format_exact, truncate

from ..formatting import display_status, format_status
from ..widgets.charts import COLOURS, scatter_chart
from ..widgets.html import (
    action,
    button_row,
    card,
    heading,
    html,
    joined,
    link,
    markup,
    pager,
    stacking_table,
    status_tag,
    tag,
    title,
    verdict,
    wide_table,
    with_caption,
)
from ..widgets.jobs import JobActionsMixin, job_status, stop_button
from ..widgets.marks import interval_plot
from ..widgets.page import Cards, PageContext
from ..widgets.setting_labels import LABELS, link_settings

_PAGE_SIZE = 25
_ZONES = ("row1", "row1", "row2", "row2", "row2")  # Any further chart gets a row of its own.
_COLOURS = {
    "Complete": COLOURS[0],
    "Pruned": COLOURS[7],
    "Harmed": COLOURS[3],
    "Default": COLOURS[1],
    "Winner": COLOURS[2],
}
_VERDICTS = {
    "better": "Better than the default settings",
    "worse": "Worse than the default settings",
    "no_evidence": "No better than the default settings",
    "too_few_examples": "Too few prompts to tell",
}
_TONES = {"running": "running", "complete": "finished", "pruned": "same", "failed": "failed"}
_TRIALS = (
    "The winner was chosen by these scores, so its own is optimistic. A pruned trial's is from a third of its steps."
)


class SearchPage(JobActionsMixin):
    nav_item = "experiments"

    def __init__(self, context: PageContext, search_id: str) -> None:
        super().__init__(context)
        self.id, self.folder = int(search_id), self.studio.searches.folder(int(search_id))
        self.plan = self.folder.plan(self.studio.home)
        self.title = self.plan.name

    def render(self) -> Cards:
        job, state = self.studio.jobs.get(self.id), self.folder.state()
        self.poll_seconds = 1.0 if job.active else 3.0
        status = verdict(*_get_verdict(state)) if job.status == "finished" else job_status(job)
        return {
            "header": self._header(job, state),
            "state": card("top", markup(status, name="status"), *self._winner_beside_default(state)),
            **self._charts(state),
            "trials": self._trials_card(state) if state.trials else None,
        }

    def on_resume(self) -> None:
        self.studio.searches.resume(self.id)

    def on_delete(self) -> None:
        def delete() -> None:
            self.studio.jobs.delete(self.id)
            self.redirect = "experiments"

        self.confirm(
            f"Delete search {self.id}?", "It goes to the trash with its trials. A winner stays.", "Delete", delete
        )

    def _header(self, job: Job, state: SearchState) -> FormCard:
        search, is_own = self.plan.search, may_change(job.owner)
        deadline = search.deadline(state.started_at)
        budget = [
            f"until {deadline.astimezone():%d %b %H:%M}" if deadline else "",
            f"at most {search.trials} trials" if search.trials else "",
        ]
        facts = [
            f"Search {self.id}",
            self.by(job.owner),
            link("its dataset", f"dataset/{self.plan.dataset_id}"),
            *budget,
        ]
        links = [link("Log", f"job/{self.id}"), action("Delete", "delete") if is_own else ""]
        subtitle = html("{} &nbsp; {}", joined(facts, ", "), joined(links))
        resume = ui.button("resume", "Resume") if job.status in ("stopped", "failed") else None
        buttons = button_row(stop_button(job) if job.active else resume) if is_own else None
        return card("top", title(html("{} {}", self.title, status_tag(job.status)), subtitle), buttons)

    def _winner_beside_default(self, state: SearchState) -> list[str]:
        if not (state.best_trial and (result := state.confirmation)):
            return []
        trials = {"Winner": state.trials[state.best_trial - 1], "Default settings": state.trials[0]}
        measure = MEASURES[state.measure]
        is_head_to_head = state.measure == "win_rate" and result.verdict
        confirmed = (html("<b>{}</b>", _format_score(score)) for score in (result.best, result.default))
        rows: list[list[str]] = [
            [
                html(
                    "<b>{}{}, on {} unused prompts</b>",
                    measure,
                    " over the other" if is_head_to_head else "",
                    result.prompts,
                ),
                *confirmed,
            ],
            [
                f"{measure}, on the {self.plan.selection_prompts} prompts of the trials",
                *(_format_score(t.score) for t in trials.values()),
            ],
            *([LABELS[key], *(_format_setting(t, key) for t in trials.values())] for key in self.plan.space.dimensions),
            ["Experiment", *map(_experiment_link, trials.values())],
        ]
        answers = link("Read the answers side by side", f"evaluation/{state.evaluation_id}")
        row = IntervalRow("The winner against the default", result.win_rate, result.win_rate_interval)
        plot = interval_plot([row], "Prompts on which its answer is better") if result.win_rate_interval else ""
        return [plot, stacking_table(["", *trials], rows), html("<p>{}</p>", answers)]

    def _charts(self, state: SearchState) -> Cards:
        scored = [
            (trial, score, _get_series(trial, state))
            for trial in state.trials
            if (score := _get_score(trial)) is not None
        ]
        measure = f"{MEASURES[state.measure]} (%)"
        over_time = [
            (round(t.seconds / 60, 2), round(100 * score, 1), series) for t, score, series in scored if t.seconds
        ]
        charts: Cards = {"over_time": scatter_chart(_ZONES[0], f"{measure} over time, in minutes", over_time, _COLOURS)}
        for index, (key, dimension) in enumerate(self.plan.space.dimensions.items(), 1):
            is_range = isinstance(dimension, Range)
            values = [(t, score, series) for t, score, series in scored if t.settings.get(key) is not None]
            rows = [
                (float(str(t.settings[key])) if is_range else _format_setting(t, key), round(100 * score, 1), series)
                for t, score, series in values
            ]
            is_log = isinstance(dimension, Range) and dimension.log and all(row[0] for row in rows)
            zone, name = _ZONES[index] if index < len(_ZONES) else "bottom", f"{measure} by {LABELS[key]}"
            charts[f"by_{key.replace('.', '_')}"] = scatter_chart(
                zone, name, rows, _COLOURS, "log" if is_log else "linear"
            )
        return charts

    def _trials_card(self, state: SearchState) -> FormCard:
        keys, experiments = list(self.plan.space.dimensions), self.studio.trials.of_search(self.id)
        rows = (
            [
                joined([_experiment_link(trial, f"Trial {trial.number}"), _role_tag(trial, state)], " "),
                *(_format_setting(trial, key) for key in keys),
                _format_score(_get_score(trial)),
                _status_cell(trial, experiments.get(trial.experiment_id or 0)),
            ]
            for trial in self.paginate(state.trials, _PAGE_SIZE)
        )
        header = ["Trial", *(LABELS[key] for key in keys), MEASURES[state.measure], "State"]
        footer = pager(self.offset, _PAGE_SIZE, len(state.trials))
        return card("bottom", heading("Trials", _TRIALS), wide_table(header, rows), footer)


def _get_verdict(state: SearchState) -> tuple[str, str, str]:
    if state.confirmation is None:
        return "No winner", state.summary, "harmed"
    if outcome := state.confirmation.verdict:
        return _VERDICTS[outcome], state.summary, outcome
    return (
        "The default settings won" if state.best_trial == 1 else "Not compared with the default",
        state.summary,
        "same",
    )


def _get_score(trial: Trial) -> float | None:
    return score.value if (score := trial.result or trial.at_pause) and trial.state != "running" else None


def _get_series(trial: Trial, state: SearchState) -> str:
    if (score := trial.result or trial.at_pause) and score.is_harmed:
        return "Harmed"
    roles = {1: "Default", state.best_trial: "Winner"}
    return roles.get(trial.number, "Complete" if trial.result else "Pruned")


def _role_tag(trial: Trial, state: SearchState) -> str:
    default, winner = trial.number == 1, trial.number == state.best_trial
    return joined([tag("Default", "warning") if default else "", tag("Winner", "good") if winner else ""], " ")


def _status_cell(trial: Trial, experiment: Experiment | None) -> str:
    if trial.state == "running" and experiment:
        return with_caption(status_tag(display_status(experiment)), format_status(experiment))
    score = trial.result or trial.at_pause
    faults = (
        [
            tag("Harmed", "harmed") if score.is_harmed else "",
            tag("Breaks a rule", "warning") if score.breaks_rules else "",
        ]
        if score
        else []
    )
    return with_caption(
        joined([tag(trial.state.capitalize(), _TONES[trial.state]), *faults], " "),
        link_settings(truncate(trial.message, 200)),
    )


def _experiment_link(trial: Trial, label: str = "") -> str:
    label = label or f"#{trial.experiment_id}, trial {trial.number}"
    return link(label, f"experiment/{trial.experiment_id}") if trial.experiment_id else f"Trial {trial.number}"


def _format_score(score: float | None) -> str:
    return "–" if score is None else f"{score:.1%}"


def _format_setting(trial: Trial, key: str) -> str:
    if (value := trial.settings.get(key)) is None:
        return "–"
    if key == "objective.name":
        return OBJECTIVES[str(value)].label
    return format_exact(value) if isinstance(value, float) else str(value)
