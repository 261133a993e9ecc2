"""The page that compares several experiments: a leaderboard, overlaid charts and the settings that differ."""

from itertools import takewhile

from h2o_wave import FormCard, ui

from llm_studio.reports.ranking import winner
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.studio.descriptions import Experiment, Job
from llm_studio.studio.results import Leaderboard
from llm_studio.utils.wording import comma_list, format_exact, truncate

from ..formatting import format_winner
from ..widgets.charts import COLOURS, ChartSeries, SmoothingMixin, get_last_step, get_points, line_chart
from ..widgets.html import (
    action,
    banner,
    card,
    details,
    heading,
    html,
    joined,
    link,
    muted,
    notice,
    status_tag,
    title,
    wide_table,
)
from ..widgets.jobs import job_status
from ..widgets.leaderboard import Sorting, leaderboard, run_cell, unranked_table
from ..widgets.page import Cards, PageContext
from ..widgets.rule_picker import rule_set_chips
from ..widgets.setting_labels import LABELS

_LEGEND_LENGTH = 28
_ACCURACY_TITLE = "Held-out reward accuracy, by each objective's own reward"
_INTERVALS = "Ranges are 95% intervals. Runs whose intervals overlap widely may differ by chance alone."
_SCALES = "Losses of different objectives are on different scales. The table above measures all alike."
_CHARTS = (
    ("row1", "Training loss", "train", "loss"),
    ("row1", "Held-out loss", "validation", "loss"),
    ("row2", _ACCURACY_TITLE, "validation", "rewards/accuracies"),
    ("row2", "Held-out loss on chosen answers (NLL)", "validation", "nll_loss"),
)


class ComparisonPage(SmoothingMixin):
    nav_item, title, poll_seconds = "experiments", "Compare", 2.0
    sorting = Sorting()

    def __init__(self, context: PageContext, experiment_ids: str) -> None:
        super().__init__(context)
        self.ids = list(dict.fromkeys(map(int, experiment_ids.split(","))))

    def render(self) -> Cards:
        comparison = self.studio.results.comparison(self.ids)
        notes = [_SCALES] if "objective.name" in comparison.differences else []
        notes += [f"The charts show the first {len(COLOURS)} runs."] if len(self.ids) > len(COLOURS) else []
        runs = {run_id: self.studio.experiments.get(run_id) for run_id in self.ids}
        rows = (
            [LABELS.get(key, key.capitalize()), *(_format_setting(key, each) for each in values)]
            for key, values in comparison.differences.items()
        )
        header = ["Setting", *(link(f"#{run_id}", f"experiment/{run_id}") for run_id in self.ids)]
        differences = wide_table(header, rows) if comparison.differences else muted("None.")
        ranked = {run.id for board in comparison.boards for run, _ in board}
        all_generate = all(OBJECTIVES[run.objective].generates for run in runs.values())
        rule_sets = details("Check all these runs by one rule set", rule_set_chips(self.studio, "apply_rules"))
        mismatch = " ".join(comparison.mismatches)
        is_offered = all_generate and not comparison.comparable
        fair = self._fair_comparison_card(runs) if is_offered else None
        remedy = action("Evaluate them on the same prompts", "evaluate", "button")
        return {
            "leaderboard": card(
                "top",
                title("Compare", _INTERVALS),
                mismatch and (banner(mismatch, remedy) if is_offered and not fair else notice(mismatch, "warning")),
                self._winner_notice(comparison.winner) if comparison.comparable else None,
                *(_stored_leaderboard(board, self.sorting) for board in comparison.boards),
                unranked_table([_unranked_row(run) for run in runs.values() if run.id not in ranked]),
                rule_sets if all_generate else None,
            ),
            "fair": fair,
            "smoothing": card("top", self.smoothing_chips(), joined(map(notice, notes))),
            **self._charts(list(runs.values())[: len(COLOURS)]),
            "differences": card("bottom", heading("Settings that differ"), differences),
        }

    def on_sort(self, column: str) -> None:
        self.sorting = Sorting(column, self.sorting == Sorting(column))

    def on_evaluate(self) -> None:
        judge = self._comparison_judge()
        planned = self.studio.evaluations.plan_group(self.ids, {"judge": judge.model_dump()} if judge else None)

        def start() -> None:
            for pending in planned:
                self.studio.evaluations.submit(pending)

        warnings = (warning for pending in planned for warning in pending.planned.warnings)
        self.confirm_start(list(dict.fromkeys(warnings)), start)

    def on_apply_rules(self, rule_set_id: str) -> None:
        rule_set = self.studio.rule_sets.get(rule_set_id)

        def apply() -> None:
            for judging in map(self.studio.results.judging, self.ids):
                if judging.answers():
                    judging.set_rules(rule_set.rules)

        body = html(
            "<b>{}</b> takes the place of each run's own rules, and their conclusions are drawn again.", rule_set.name
        )
        self.confirm("Apply these rules?", body, "Apply", apply)

    def on_resume_run(self, experiment_id: str) -> None:
        self.studio.experiments.resume(int(experiment_id))

    def on_resume_evaluation(self, evaluation_id: str) -> None:
        self.studio.evaluations.resume(int(evaluation_id))

    def _charts(self, runs: list[Experiment]) -> Cards:
        curves = [self.studio.results.curves(run.id, 200) for run in runs]
        names = _legend_names(runs)
        charts: Cards = {}
        for index, (zone, name, split, metric) in enumerate(_CHARTS):
            lines = [get_points(run_curves[split], metric) for run_curves in curves]
            series = list(map(ChartSeries, names, COLOURS, map(self.smooth, lines) if split == "train" else lines))
            charts[f"overlay_{index}"] = line_chart(zone, name, series, get_last_step(runs))
        return charts

    def _comparison_judge(self) -> JudgeSettings | None:
        """Returns a judge that decides for one of the runs. One that has read them all goes first."""
        runs = [self.studio.run_folder(run_id) for run_id in self.ids]
        asked = [judge.id for run in runs for judge in run.own_judges()]
        deciding = [judge for run in runs if (judge := run.deciding_judge())]
        return max(deciding, key=lambda judge: asked.count(judge.id), default=None)

    def _winner_notice(self, winner_id: int | None) -> str | None:
        if winner_id is None or any(self.studio.experiments.get(run_id).active for run_id in self.ids):
            return None
        return notice(format_winner(winner_id, self.studio.experiments.get(winner_id).name))

    def _fair_comparison_card(self, runs: dict[int, Experiment]) -> FormCard | None:
        """Returns the card with each run's latest evaluation on the prompts that all of them held out, if any."""
        evaluations, group = self.studio.evaluations, sorted(self.ids)
        specs = reversed(evaluations.specs().items())
        jobs = [self.studio.jobs.get(job_id) for job_id, spec in specs if spec.group == group]
        latest = {job.experiment_id: job for job in jobs if job.experiment_id}
        if not latest:
            return None
        cells = {run_id: _run_link(runs[run_id], f"evaluation/{job.id}") for run_id, job in latest.items()}
        finished = {run_id: evaluations.folder(job.id) for run_id, job in latest.items() if job.status == "finished"}
        reports = {run_id: report for run_id, folder in finished.items() if (report := folder.report())}
        unranked = [
            _unfinished_row(run_cell(key, cells[key]), job) for key, job in latest.items() if key not in reports
        ]
        hint = f"Each run against the starting model of #{group[0]}, on held-out prompts that none of them trained on."
        hint += f" The judge {judge.title} reads the answers." if (judge := self._comparison_judge()) else ""
        return card(
            "top",
            heading("A fair comparison", hint),
            self._winner_notice(winner(reports)) if not unranked else None,
            leaderboard(reports, cells, self.sorting),
            unranked_table(unranked),
            None if any(job.active for job in jobs) else ui.buttons([ui.button("evaluate", "Evaluate them again")]),
        )


def _format_setting(key: str, value: object) -> str:
    if key == "rules" and isinstance(value, list):
        return comma_list(rule["name"] for rule in value) or "–"
    if value is None:
        return "–"
    return format_exact(value) if isinstance(value, float) else str(value)


def _legend_names(runs: list[Experiment]) -> list[str]:
    """Returns the runs' names for a legend. Space is short, so long names lose the words that they all begin with."""
    words = [run.name.split() for run in runs]
    shared = list(takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False)))
    is_long = max(len(run.name) for run in runs) > _LEGEND_LENGTH
    start = max(0, len(shared) - 1) if is_long else 0  # In a sweep, the last of them names the setting.
    names = (truncate(" ".join(name[start:]), _LEGEND_LENGTH) for name in words)
    return [f"#{run.id} {name}" for run, name in zip(runs, names, strict=True)]


def _run_link(run: Experiment, location: str) -> str:
    """Links to a run. One that did not finish is tagged, since it was measured after fewer steps than planned."""
    if run.status == "finished":
        return link(run.name, location)
    return html("{} {}", link(run.name, location), status_tag(run.status))


def _stored_leaderboard(board: Leaderboard, sorting: Sorting) -> str:
    cells = {}
    for run, report in board:
        step = muted(f"at step {report.step:,}") if run.status != "finished" else ""
        cells[run.id] = joined([_run_link(run, f"experiment/{run.id}"), step], " ")
    return leaderboard({run.id: report for run, report in board}, cells, sorting)


def _unranked_row(run: Experiment) -> list[str]:
    cell = run_cell(run.id, _run_link(run, f"experiment/{run.id}"))
    if run.status != "failed":
        return [cell, muted("It has no held-out results."), ""]
    return [cell, notice(run.message, "error"), action("Resume", f"resume_run:{run.id}")]


def _unfinished_row(cell: str, evaluation: Job) -> list[str]:
    resume = "" if evaluation.active else action("Resume", f"resume_evaluation:{evaluation.id}")
    return [cell, job_status(evaluation), resume]
