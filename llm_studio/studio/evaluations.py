"""Evaluations: any two models on any prompts. An evaluation is a job, and has its job's id."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any

from llm_studio.export.report_page import report_page
from llm_studio.studio.descriptions import Job
from llm_studio.studio.evaluation_queue import EvaluationQueue
from llm_studio.studio.inputs import DataChoice, ModelChoice
from llm_studio.studio.jobs import Jobs


class Evaluations:
    """A model is an experiment or its id, a run folder, a model folder, a Hub name or `URL#MODEL`.

    `data` is a dataset or its id, a file or a DataFrame; with none, the held-out prompts of the runs.
    """

    def __init__(self, queue: EvaluationQueue, jobs: Jobs) -> None:
        self._queue, self._jobs = queue, jobs

    def start(
        self,
        model: ModelChoice,
        data: DataChoice = None,
        *,
        against: ModelChoice | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Job:
        """Queue a comparison of a run with its start, or of any model with `against`."""
        return self._jobs.get(self._queue.add(self._queue.plan(model, data, against, settings)))

    def compare(self, experiment_ids: Sequence[int], settings: Mapping[str, Any] | None = None) -> builtins.list[Job]:
        """Queue each experiment against the first one's start, on held-out prompts that none of them trained on.

        Answers are drawn as the first one's were, except where `settings` differ.
        """
        return [self._jobs.get(self._queue.add(each)) for each in self._queue.plan_group(experiment_ids, settings)]

    def list(self) -> builtins.list[Job]:
        """Newest first."""
        return [self._jobs.get(key) for key in self._queue.specs()]

    def resume(self, evaluation_id: int) -> None:
        """Queue a stopped or failed one again. It keeps what it has answered and judged."""
        self._queue.resume(evaluation_id)

    def report(self, evaluation_id: int) -> dict[str, Any] | None:
        report = self._queue.folder(evaluation_id).report()
        return report.plain() if report else None

    def answers(self, evaluation_id: int) -> builtins.list[dict[str, Any]]:
        return self._queue.judging_of_evaluation(evaluation_id).answers()

    def html(self, evaluation_id: int) -> str:
        """The report as one page that needs nothing else."""
        folder = self._queue.folder(evaluation_id)
        return report_page(folder.plan().title, folder)

    def judge(self, evaluation_id: int, judge: Mapping[str, Any]) -> Job:
        """Queue a judge, given as the `judge` section of a config."""
        return self._jobs.get(self._queue.judging_of_evaluation(evaluation_id).ask(judge))
