"""The jobs that follow others: training after its pairs or its SFT stage, and evaluations after a round."""

from dataclasses import replace
from typing import Any

from llm_studio.records.job_log import log
from llm_studio.records.pairs_folder import FollowUpTraining, PairsPlan
from llm_studio.records.specs import RoundKey
from llm_studio.settings.config import with_overrides
from llm_studio.store.names import MAX_NAME_LENGTH
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.wording import comma_list, pluralize


class FollowUps(StudioResource):
    def submit(self, job_id: int) -> str:
        """Queues what follows the job, and returns a message. Called again after a kill, it queues nothing twice."""
        experiment_id = self._studio.jobs.get(job_id).experiment_id
        if experiment_id is not None and self._workspace.run(experiment_id).metadata().next_stage:
            return f"Queued experiment {comma_list(self._studio.stages.submit_next(experiment_id))}."
        if experiment_id is not None:
            return f"Queued {pluralize(self._evaluate(experiment_id), 'evaluation')} against the first model."
        return f"Queued experiment {self._studio.pairs.follow_up_experiment(job_id) or self._train(job_id)}."

    def _train(self, pairs_id: int) -> int:
        plan = self._studio.pairs.folder(pairs_id).plan(self._workspace.home)
        assert plan.then is not None
        settings = self._settings(plan, plan.then)
        submission = self._studio.submissions.plan(settings, self._studio.pairs.save(pairs_id), {})
        for warning in submission.warnings:
            log.info(warning)
        follow_up = replace(submission, pairs_job=pairs_id, earlier_rounds=plan.then.earlier_rounds)
        return self._studio.submissions.submit(follow_up)[0]

    def _settings(self, plan: PairsPlan, training: FollowUpTraining) -> dict[str, Any]:
        run, rounds = self._workspace.run(training.like), training.earlier_rounds
        objective, name = run.config().objective, self._studio.experiments.get((rounds or [training.like])[0]).name
        learning_rate = None if run.metadata().rate_is_default else run.config().learning_rate
        changes: dict[str, object] = {"objective": objective.model_dump(), "training.learning_rate": learning_rate}
        if objective.name == "sft" or not (rounds or objective.has_nll_loss):  # SFT would ignore the rejected answers.
            changes |= {"objective": {"name": plan.objective}, "training.learning_rate": None, "data.train_on": "auto"}
        if not rounds:
            changes["name"] = f"{name}, against its own answers"[-MAX_NAME_LENGTH:]
            return with_overrides(self._studio.experiments.config(training.like), changes)
        changes["name"] = f"Round {len(rounds) + 1} of {name}"[:MAX_NAME_LENGTH]
        changes["judge"] = plan.config.judge.model_dump()
        return with_overrides(self._studio.experiments.continuation(training.like), changes)

    def _evaluate(self, experiment_id: int) -> int:
        """Queues an evaluation of each round up to this one that its judge has not seen, all on the same prompts."""
        rounds, config = self._studio.rounds.up_to(experiment_id), self._workspace.run(experiment_id).config()
        settings = {
            "judge": config.judge.model_dump(),
            "evaluation": config.evaluation.model_dump(include={"prompts", "length_is_wanted"}),
            "hardware": self._workspace.run(experiment_id).local_device().model_dump(),
        }
        planned = self._studio.evaluations.plan_group([entry.experiment_id for entry in rounds], settings)
        missing = [(entry, pending) for entry, pending in zip(rounds, planned, strict=True) if not entry.evaluation_id]
        for entry, pending in missing:
            key = RoundKey(experiment=entry.experiment_id, first=rounds[0].experiment_id, judge=config.judge.id)
            self._studio.evaluations.submit(replace(pending, group=(), round=key))
        return len(missing)
