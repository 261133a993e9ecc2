"""What experiments have measured."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llm_studio.data import dataset_queries
from llm_studio.data.examples import Example
from llm_studio.errors import InputError, MissingFilesError, NotFoundError
from llm_studio.export.report_page import render_report_page
from llm_studio.migrations.model_hash import migrate_model_hash
from llm_studio.records.results import HeldOutResult, Report
from llm_studio.reports.advice import training_advice
from llm_studio.reports.ranking import ranking_measure, winner
from llm_studio.settings.config import flatten_config
from llm_studio.settings.loading import RulesSource
from llm_studio.store.tables import ExperimentRow, get_row
from llm_studio.studio.curves import cached_curves
from llm_studio.studio.descriptions import Experiment, Job
from llm_studio.studio.judging import AnswerJudging
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import read_json_lines

_DIFFERENT_DATA = "These runs were judged on different held-out data, so they are not comparable."
_DIFFERENT_STARTS = "These runs start from different models, and each is measured against its own start."
_DIFFERENT_JUDGES = (
    "These runs' conclusions do not all rest on the same judge and required rules, so they are not ranked together."
)
_DIFFERENT_KINDS = "A reward model writes no answers, so it is not ranked with models that do."
Leaderboard = list[tuple[Experiment, Report]]  # Comparable runs, by falling reward accuracy.


class RunComparison(NamedTuple):
    boards: list[Leaderboard]
    differences: dict[str, list[object]]  # The runs' values of each setting in which they differ.
    warnings: list[str]  # They say what is not comparable.
    mismatches: list[str]  # Those of the warnings that are about the runs' data, starting models and judges.
    comparable: bool
    winner: int | None  # The id of the best by conclusion, if all are comparable.


class Results(StudioResource):
    def metrics(self, experiment_id: int) -> list[dict[str, Any]]:
        """Returns every line of metrics.jsonl so far."""
        return read_json_lines(self._workspace.run(experiment_id).metrics_file)

    def curves(self, experiment_id: int, points: int = 400) -> dict[str, list[dict[str, float]]]:
        """Returns the charted metrics of `train` and `validation`, averaged down to at most `points` lines each."""
        curves = cached_curves(self._workspace.run(experiment_id).metrics_file)
        return {split: curves.lines(split, points) for split in ("train", "validation")}

    def report(self, experiment_id: int) -> dict[str, Any] | None:
        """Returns the latest held-out results and conclusion."""
        report = self._workspace.run(experiment_id).report()
        return report.to_dict() if report else None

    def answers(self, experiment_id: int) -> list[dict[str, Any]]:
        """Returns the lines of answers.jsonl: both models' answers to held-out prompts, and their outcomes."""
        return [line.to_dict() for line in self.judging(experiment_id).answers()]

    def judge(self, experiment_id: int, judge: Mapping[str, Any]) -> Job:
        """Queue a judge of those answers, given as the `judge` section of a config. It updates the conclusion."""
        return self._studio.jobs.get(self.judging(experiment_id).submit(judge))

    def set_rules(self, experiment_id: int, rules: RulesSource) -> None:
        """Check the stored answers by these rules, in place of any others, and draw the conclusion again."""
        self.judging(experiment_id).set_rules(rules)

    def label_answer(self, experiment_id: int, rule: str, key: str, *, passes: bool | None) -> None:
        """Say yourself whether a tuned answer passes a rule. None takes that back."""
        self.judging(experiment_id).label(rule, key, passes=passes)

    def pick_judge(self, experiment_id: int, judge_id: str) -> None:
        """Make the conclusion go by this judge. Its id is in the report's `win_rates`."""
        self.judging(experiment_id).pick(judge_id)

    def remove_judge(self, experiment_id: int, judge_id: str) -> None:
        """Delete a judge with its judgements, and draw the conclusion without it."""
        self.judging(experiment_id).remove(judge_id)

    def html(self, experiment_id: int) -> str:
        """Returns the report as one page that needs nothing else."""
        return render_report_page(self._studio.experiments.get(experiment_id).name, self._workspace.run(experiment_id))

    def advice(self, experiment_id: int) -> list[str]:
        """Returns notes on what the curves show, each with something to try."""
        curves, report = self.curves(experiment_id), self._workspace.run(experiment_id).report()
        return [note.text for note in training_advice(curves["train"], curves["validation"], report)]

    def samples(self, experiment_id: int) -> dict[int, list[dict[str, Any]]]:
        """Returns the sample answers by step. Step 0 is the starting model."""
        by_step = self._workspace.run(experiment_id).samples()
        return {step: [sample.to_dict() for sample in samples] for step, samples in by_step.items()}

    def held_out(self, experiment_id: int) -> list[dict[str, Any]]:
        """Returns each held-out example with its `key`, `status` and `margin`; the lowest margins come first."""
        pairs = self.held_out_examples(experiment_id)
        return [result.to_dict() | {"example": example.to_stored_dict()} for result, example in pairs]

    def compare(self, experiment_ids: Sequence[int]) -> dict[str, Any]:
        """Returns a `RunComparison` as a dict, in which each entry of a board is a report with its `id` and `name`."""
        comparison = self.comparison(experiment_ids)
        boards = [
            [{"id": run.id, "name": run.name, **report.to_dict()} for run, report in board]
            for board in comparison.boards
        ]
        return comparison._asdict() | {"boards": boards}

    def held_out_examples(self, experiment_id: int) -> list[tuple[HeldOutResult, Example]]:
        results = sorted(self._workspace.run(experiment_id).held_out(), key=lambda result: result.margin)
        if not (dataset_id := self._studio.experiments.get(experiment_id).dataset_id):
            raise MissingFilesError("This run's examples are not here. To see them, import it with its whole bundle.")
        dataset = self._workspace.dataset_folder(dataset_id)
        found = dataset_queries.get_examples(dataset, {result.key for result in results})
        return [(result, found[result.key].example) for result in results]

    def comparison(self, experiment_ids: Sequence[int]) -> RunComparison:
        if len(experiment_ids) < 2:
            raise InputError("Choose two experiments or more to compare.")
        boards: dict[tuple[object, ...], Leaderboard] = {}
        settings, warnings, reports, unchecked = [], [], {}, set()
        for experiment in map(self._studio.experiments.get, experiment_ids):
            migrate_model_hash(run := self._workspace.run(experiment.id))
            metadata, values = run.metadata(), flatten_config(self._studio.experiments.config(experiment.id))
            settings.append({"dataset": self._dataset_title(experiment.dataset_id), **values})
            if experiment.status == "failed":
                warnings.append(f"Experiment {experiment.id} failed, so it is not ranked.")
            elif report := run.report():
                conditions = metadata.held_out_hash, metadata.model_hash, ranking_measure(report)
                boards.setdefault(conditions, []).append((experiment, report))
                reports[experiment.id] = report
                if not report.answers and any(rule.required for rule in run.latest_rules()):
                    unchecked.add(experiment.id)
            else:
                warnings.append(f"Experiment {experiment.id} has no held-out results, so it is not ranked.")
        is_mixed = len({report.reward_model is None for report in reports.values()}) > 1
        measures = _DIFFERENT_KINDS if is_mixed else _DIFFERENT_JUDGES
        reasons = enumerate((_DIFFERENT_DATA, _DIFFERENT_STARTS, measures))
        mismatches = [reason for index, reason in reasons if len({conditions[index] for conditions in boards}) > 1]
        is_comparable = len(boards) <= 1
        keys = dict.fromkeys(key for values in settings for key in values)
        columns = {key: [values.get(key) for values in settings] for key in keys}
        return RunComparison(
            boards=[sorted(board, key=lambda entry: -entry[1].reward_accuracy) for board in boards.values()],
            differences={key: column for key, column in columns.items() if any(v != column[0] for v in column)},
            warnings=[*warnings, *mismatches],
            mismatches=mismatches,
            comparable=is_comparable,
            winner=best if is_comparable and (best := winner(reports)) not in unchecked else None,
        )

    def judging(self, experiment_id: int) -> AnswerJudging:
        with self._workspace.read() as session:
            owner = get_row(session, ExperimentRow, experiment_id).owner
        run, page = self._workspace.run(experiment_id), f"experiment/{experiment_id}"
        device = run.local_device().device
        return AnswerJudging(self._workspace, self._dispatcher, run, experiment_id, device, owner, page)

    def _dataset_title(self, dataset_id: int) -> str:
        try:
            return self._studio.datasets.get(dataset_id).title
        except NotFoundError:
            return f"Dataset {dataset_id} (deleted)"
