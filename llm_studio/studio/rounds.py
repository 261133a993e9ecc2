"""Iterative training: each round trains on pairs made from the last round's own answers."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, select

from llm_studio.data.contamination import filter_untrained, history_of
from llm_studio.data.examples import example_kind
from llm_studio.data.run_history import load_run_data
from llm_studio.errors import InputError
from llm_studio.inference.model_names import ResolvedModel
from llm_studio.inference.prompts import PromptSet
from llm_studio.models.ref import public_name
from llm_studio.pairing.plan import PlannedPairs, plan_pairs
from llm_studio.records.pairs_folder import FollowUpTraining, PairsFolder, PairsPlan
from llm_studio.records.record import FrozenStruct
from llm_studio.records.results import Conclusion
from llm_studio.records.run_metadata import RunMetadata
from llm_studio.records.specs import PairsSpec, RoundKey
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import flatten_config, with_overrides
from llm_studio.settings.loading import load_pairs_config
from llm_studio.settings.pairs import PairsConfig
from llm_studio.store.tables import ExperimentRow, JobRow
from llm_studio.studio.inputs import refuse_reading
from llm_studio.studio.permissions import require_allowed_settings
from llm_studio.studio.resource import StudioResource


class TrainingRound(FrozenStruct):
    """A round, with its win rates against the first round's starting model by the last round's judge, once known."""

    round: int
    experiment_id: int
    evaluation_id: int | None = None
    judge: str | None = None
    win_rate: float | None = None
    win_rate_interval: tuple[float, float] | None = None
    length_controlled_win_rate: float | None = None
    conclusion: Conclusion | None = None


class Rounds(StudioResource):
    def plan_own_answers(self, experiment_id: int) -> PlannedPairs:
        """Plans pairs whose rejected answers come from the experiment's starting model, and training it again."""
        settings, run = self._inherited_settings(experiment_id), self._workspace.run(experiment_id)
        if any(rule.ask and rule.required for rule in run.latest_rules()):
            settings["judge"] = next((judge.model_dump() for judge in run.own_judges() if judge.is_llm), {})
        config = load_pairs_config(settings | {"pairs.method": "answers"})
        tuned = self._studio.inputs.model(experiment_id, config.model)
        model = self._workspace.run(experiment_id).config().model
        assert tuned.start is not None
        name = tuned.start.name if model.adapter else public_name(model.name)
        start = replace(tuned, model=tuned.start.with_changes(name=name))
        return self._plan(start, config, prompts_from=experiment_id, rules_from=experiment_id).with_plan(
            title=f"Pairs from the own answers of {name}, after experiment {experiment_id}",
            then=FollowUpTraining(like=experiment_id, earlier_rounds=[]),
        )

    def plan_round(self, experiment_id: int, settings: Mapping[str, Any] | None) -> PlannedPairs:
        """Plans pairs from the tuned model's answers to the first round's training prompts, and training on them."""
        given, inherited = flatten_config(settings or {}), self._inherited_settings(experiment_id)
        if not any(key.startswith("judge.") for key in given) and (judge := self.default_judge(experiment_id)):
            inherited["judge"] = judge.model_dump()
        defaults = with_overrides({}, inherited | {"pairs.method": "candidates"})
        config = load_pairs_config(with_overrides(defaults, given))
        if config.judge.kind == "none":
            raise InputError("Another round needs a judge, and this experiment has had none. Name one.")
        refuse_reading(config.data)
        ids = self._experiment_ids(experiment_id)
        tuned = self._studio.inputs.model(experiment_id, config.model)
        return self._plan(tuned, config, prompts_from=ids[0], rules_from=experiment_id).with_plan(
            title=f"Pairs for round {len(ids) + 1} of {self._studio.experiments.get(ids[0]).name}",
            then=FollowUpTraining(like=experiment_id, earlier_rounds=ids),
        )

    def default_judge(self, experiment_id: int) -> JudgeSettings | None:
        """Returns the judge that made the experiment's pairs, or else the one that its conclusion goes by."""
        plan = self.pairs_plan(self._studio.experiments.get(experiment_id).dataset_id)
        if plan and plan.config.judge.kind != "none":
            return plan.config.resolved_judge
        run = self._workspace.run(experiment_id)
        return run.deciding_judge() or next(reversed(run.own_judges()), None)

    def pairs_plan(self, dataset_id: int) -> PairsPlan | None:
        """Returns the plan of the pairs job that made the dataset, if one did."""
        folders = (PairsFolder(self._workspace.folder(JobRow, key)) for key in self._dispatcher.specs(PairsSpec))
        return next((folder.plan(self._workspace.home) for folder in folders if dataset_id in folder.datasets()), None)

    def containing(self, experiment_id: int) -> list[TrainingRound]:
        """Returns the rounds that the experiment is one of. If they branch after it, those that led to the latest."""
        later = self._load_metadata(ExperimentRow.id > experiment_id)
        last = max((key for key in later if experiment_id in later[key].earlier_rounds), default=experiment_id)
        return self.up_to(last if experiment_id in self._experiment_ids(last) else experiment_id)

    def up_to(self, experiment_id: int) -> list[TrainingRound]:
        ids, judge = self._experiment_ids(experiment_id), self._workspace.run(experiment_id).config().judge
        latest = {spec.round: key for key, spec in reversed(self._studio.evaluations.specs().items())}
        evaluations = {key: latest.get(RoundKey(experiment=key, first=ids[0], judge=judge.id)) for key in ids}
        return [self._round(number, key, evaluations[key], judge.id) for number, key in enumerate(ids, 1)]

    def trained_on(self, pairs_id: int, dataset_ids: list[int]) -> int | None:
        """Returns the experiment that followed a pairs job, given the datasets that were saved from that job."""
        candidates = self._load_metadata(ExperimentRow.dataset_id.in_(dataset_ids))
        return next((key for key, metadata in candidates.items() if metadata.pairs_job == pairs_id), None)

    def _experiment_ids(self, last: int) -> list[int]:
        """Returns the rounds up to `last`, oldest first. If one was deleted, they begin after it."""
        ids = [last]
        for key in reversed(self._workspace.run(last).metadata().earlier_rounds):
            if not self._workspace.run_folder(key).weights_folder():
                break
            ids.insert(0, key)
        return ids

    def _plan(self, model: ResolvedModel, config: PairsConfig, *, prompts_from: int, rules_from: int) -> PlannedPairs:
        require_allowed_settings(config, self._workspace.home)
        resolve = partial(self._studio.inputs.model, plain=config.model)
        if "rules" not in config.model_fields_set:  # A required rule that asks an LLM must not be passed over.
            rules = self._workspace.run(rules_from).latest_rules()
            usable = [rule for rule in rules if rule.required or config.judge.is_llm or not rule.ask]
            config = config.model_copy(update={"rules": usable})
        return plan_pairs(model, self._prompts(prompts_from), config, resolve, self._hub_token(), self._workspace.home)

    def _prompts(self, experiment_id: int) -> PromptSet:
        """Returns the experiment's prompts. Those held out stay so, with their own pairs if they have some."""
        if (data := load_run_data(self._workspace.run(experiment_id))) is None:
            raise InputError(f"The data of experiment {experiment_id} is gone or has changed. Restore it.")
        if not (held_out := data.split.validation):
            raise InputError(f"Experiment {experiment_id} held nothing out, so nothing could show a gain. Clone it.")
        name, train = f"experiment {experiment_id}", filter_untrained(data.split.train, history_of(held_out))
        if example_kind(held_out[0]) == "pairs":
            return PromptSet(name, train, validation=held_out)
        return PromptSet(name, train, held_out=held_out)

    def _inherited_settings(self, experiment_id: int) -> dict[str, Any]:
        """Returns the generation settings that made the experiment's pairs, or else its own `max_tokens`."""
        run = self._workspace.run(experiment_id)
        config, hardware = run.config(), {"hardware": run.local_device().model_dump()}
        if (plan := self.pairs_plan(self._studio.experiments.get(experiment_id).dataset_id)) is None:
            return hardware | {"generation.max_tokens": config.generation.max_tokens}
        generation = plan.config.generation.model_dump(exclude={"answers"})
        if not generation["temperature"]:  # A model's candidates would all be equal.
            del generation["temperature"]
        return hardware | {"generation": generation, "pairs.keep_cut": plan.config.pairs.keep_cut}

    def _round(self, number: int, experiment_id: int, evaluation_id: int | None, judge_id: str) -> TrainingRound:
        result = TrainingRound(round=number, experiment_id=experiment_id, evaluation_id=evaluation_id)
        report = self._studio.evaluations.folder(evaluation_id).report() if evaluation_id else None
        rate = next((rate for rate in report.win_rates if rate.judge_id == judge_id), None) if report else None
        if not (report and rate) or rate.failure:
            return result
        figures = rate.model_dump(include=set(TrainingRound.model_fields))
        return result.with_changes(**figures, conclusion=report.conclusion)

    def _load_metadata(self, condition: ColumnElement[bool]) -> dict[int, RunMetadata]:
        with self._workspace.read() as session:
            keys = session.scalars(select(ExperimentRow.id).where(condition)).all()
        metadata = {}
        for key in keys:
            with suppress(InputError):  # A damaged run is no round.
                metadata[key] = self._workspace.run_folder(key).metadata()
        return metadata
