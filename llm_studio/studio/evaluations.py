"""Evaluations: any two models on any prompts. An evaluation is a job, and has its job's id."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from llm_studio.errors import InputError, MissingFilesError, NotFoundError
from llm_studio.evaluation.plan import PlannedEvaluation, held_out_by_all, plan_evaluation
from llm_studio.export.report_page import render_report_page
from llm_studio.inference.model_names import ResolvedModel
from llm_studio.inference.prompts import PromptSet
from llm_studio.records.evaluation_folder import EvaluationFolder
from llm_studio.records.specs import EvaluateSpec, ResourceRequest, RoundKey
from llm_studio.settings.config import flatten_config, with_overrides
from llm_studio.settings.evaluation import EvaluationConfig
from llm_studio.settings.loading import RulesSource, load_evaluation_config
from llm_studio.settings.rules import merge_rules
from llm_studio.studio.descriptions import Job
from llm_studio.studio.inputs import DataChoice, ModelChoice, get_experiment_id, refuse_reading
from llm_studio.studio.judging import AnswerJudging
from llm_studio.studio.permissions import require_allowed_settings
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import fingerprint


@dataclass(frozen=True)
class PendingEvaluation:
    planned: PlannedEvaluation
    experiment_id: int | None  # It ends and is deleted with this experiment.
    group: Sequence[int] = ()
    round: RoundKey | None = None


class Evaluations(StudioResource):
    """The studio's evaluations.

    A model is an experiment or its id, a run folder, a model folder, a Hub name or `URL#MODEL`.
    `data` is a dataset or its id, a file or a DataFrame; with none, the held-out prompts of the runs.
    `start` is `plan`, which stores nothing, and then `submit`. A front end shows the warnings in between.
    """

    def start(
        self,
        model: ModelChoice,
        data: DataChoice | None = None,
        *,
        against: ModelChoice | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Job:
        """Queue a comparison of a run with its start, or of any model with `against`."""
        return self._studio.jobs.get(self.submit(self.plan(model, data, against, settings)))

    def compare(self, experiment_ids: Sequence[int], settings: Mapping[str, Any] | None = None) -> builtins.list[Job]:
        """Queue each experiment against the first one's start, on held-out prompts that none of them trained on.

        The rules are those of them all, and the generation settings the first one's, except where `settings` differ.
        """
        return [self._studio.jobs.get(self.submit(pending)) for pending in self.plan_group(experiment_ids, settings)]

    def list(self) -> builtins.list[Job]:
        """Returns the evaluations, newest first."""
        return [self._studio.jobs.get(job_id) for job_id in self.specs()]

    def resume(self, evaluation_id: int) -> None:
        """Queue a stopped or failed one again. It keeps what it has answered and judged."""
        self.folder(evaluation_id)
        self._studio.jobs.resume(evaluation_id)

    def report(self, evaluation_id: int) -> dict[str, Any] | None:
        report = self.folder(evaluation_id).report()
        return report.to_dict() if report else None

    def answers(self, evaluation_id: int) -> builtins.list[dict[str, Any]]:
        return [line.to_dict() for line in self.judging(evaluation_id).answers()]

    def html(self, evaluation_id: int) -> str:
        """Returns the report as one page that needs nothing else."""
        folder = self.folder(evaluation_id)
        return render_report_page(folder.plan().title, folder)

    def judge(self, evaluation_id: int, judge: Mapping[str, Any]) -> Job:
        """Queue a judge, given as the `judge` section of a config."""
        return self._studio.jobs.get(self.judging(evaluation_id).submit(judge))

    def set_rules(self, evaluation_id: int, rules: RulesSource) -> None:
        """Check the stored answers by these rules, in place of any others, and draw the conclusion again."""
        self.judging(evaluation_id).set_rules(rules)

    def label_answer(self, evaluation_id: int, rule: str, key: str, *, passes: bool | None) -> None:
        """Say yourself whether a tuned answer passes a rule. None takes that back."""
        self.judging(evaluation_id).label(rule, key, passes=passes)

    def pick_judge(self, evaluation_id: int, judge_id: str) -> None:
        """Make the conclusion go by this judge. Its id is in the report's `win_rates`."""
        self.judging(evaluation_id).pick(judge_id)

    def remove_judge(self, evaluation_id: int, judge_id: str) -> None:
        """Delete a judge with its judgements, and draw the conclusion without it."""
        self.judging(evaluation_id).remove(judge_id)

    def plan(
        self,
        model: ModelChoice,
        data: DataChoice | None,
        against: ModelChoice | None,
        settings: Mapping[str, Any] | None,
    ) -> PendingEvaluation:
        config = load_evaluation_config(settings)
        require_allowed_settings(config, self._workspace.home)
        tuned = self._studio.inputs.model(model, config.model)
        other = None if against is None else self._studio.inputs.model(against, config.model)
        prompts = self._prompts(data, [tuned, other] if other else [tuned], config)
        planned = plan_evaluation(tuned, other, prompts, config, self._hub_token(), self._workspace.home)
        return PendingEvaluation(planned, get_experiment_id(model))

    def plan_group(
        self, experiment_ids: Sequence[int], settings: Mapping[str, Any] | None = None
    ) -> builtins.list[PendingEvaluation]:
        if len(group := sorted(set(experiment_ids))) < 2:
            raise InputError("Choose two experiments or more to compare.")
        config = load_evaluation_config(with_overrides(self.inherited_settings(group), flatten_config(settings or {})))
        require_allowed_settings(config, self._workspace.home)
        models = [self._studio.inputs.model(run_id, config.model) for run_id in group]
        prompts, start, token = self._prompts(None, models, config), models[0].start, self._hub_token()
        assert start is not None
        return [
            PendingEvaluation(
                plan_evaluation(model, ResolvedModel(start), prompts, config, token, self._workspace.home),
                run_id,
                group,
            )
            for run_id, model in zip(group, models, strict=True)
        ]

    def inherited_settings(self, experiment_ids: Sequence[int]) -> dict[str, Any]:
        """Returns the rules of all these experiments, and the first one's generation settings."""
        runs = list(map(self._workspace.run, experiment_ids))
        rules = merge_rules(rule for run in runs for rule in run.latest_rules())
        return {"generation": runs[0].config().generation.model_dump(), "rules": rules}

    def submit(self, pending: PendingEvaluation) -> int:
        planned, plan = pending.planned, pending.planned.plan
        spec = EvaluateSpec(
            name=plan.title,
            plan_hash=fingerprint(plan.to_dict()),
            group=list(pending.group),
            round=pending.round,
            asks_endpoint=plan.has_endpoint_model or plan.config.judge.kind == "endpoint",
            needs=ResourceRequest.for_models([plan.start, plan.tuned], plan.config.judge, plan.config.hardware.device),
        )
        write_plan = partial(planned.write, home=self._workspace.home)
        return self._dispatcher.start(spec, pending.experiment_id, lambda path: write_plan(EvaluationFolder(path))).id

    def specs(self, owner: str | None = None) -> dict[int, EvaluateSpec]:
        return self._dispatcher.specs(EvaluateSpec, owner)

    def folder(self, evaluation_id: int) -> EvaluationFolder:
        if (job := self._dispatcher.get(evaluation_id)).spec["kind"] != "evaluate":
            raise NotFoundError(f"There is no evaluation {evaluation_id}: that job is of another kind.")
        if not (folder := EvaluationFolder(self._workspace.job_folder(job).path)).path.is_dir():
            raise MissingFilesError(f"The folder of evaluation {evaluation_id}, {folder.path}, is missing.")
        return folder

    def judging(self, evaluation_id: int) -> AnswerJudging:
        folder, owner = self.folder(evaluation_id), self._dispatcher.get(evaluation_id).owner
        device, page = folder.plan().config.hardware.device, f"evaluation/{evaluation_id}"
        return AnswerJudging(self._workspace, self._dispatcher, folder, None, device, owner, page)

    def _prompts(self, data: DataChoice | None, models: Sequence[ResolvedModel], config: EvaluationConfig) -> PromptSet:
        if data is not None:
            return self._studio.inputs.prompts(data, config.data)
        refuse_reading(config.data)
        return held_out_by_all([model.run for model in models if model.run])
