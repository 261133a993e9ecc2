"""What to know before an alias is moved: how the two models compare, and what needs an explicit yes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from llm_studio.errors import InputError
from llm_studio.models.hardware import GIB, MEMORY_UTILIZATION, Machine
from llm_studio.records.aliases import Alias
from llm_studio.records.model_spec import LocalModel, ModelSpec
from llm_studio.records.results import AnyReport
from llm_studio.records.verification import load_verification
from llm_studio.studio.descriptions import Job
from llm_studio.studio.evaluations import PendingEvaluation
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.wording import comma_list


class HeadToHead(NamedTuple):
    job: Job
    report: AnyReport | None  # None until both models have answered.


class Promotions(StudioResource):
    def find_head_to_head(self, candidate: int, present: int) -> HeadToHead | None:
        """Returns the latest evaluation of one experiment against another that has a result, or else the latest."""
        found = list(self._iter_evaluations(candidate, present))
        return next((each for each in found if each.report), next(iter(found), None))

    def plan_head_to_head(self, candidate: int, present: int) -> PendingEvaluation:
        """Plans it on the prompts that neither trained on, with the rules of both, and the judge of either."""
        settings = self._studio.evaluations.inherited_settings([candidate, present])
        settings["hardware"] = self._workspace.run(candidate).local_device().model_dump()
        if judge := self._studio.rounds.default_judge(candidate) or self._studio.rounds.default_judge(present):
            settings["judge"] = judge.model_dump()
        return self._studio.evaluations.plan(candidate, None, present, settings)

    def find_concerns(self, candidate: int, present: int | None) -> list[str]:
        """Returns why promoting the experiment needs an explicit yes."""
        run = self._workspace.run(candidate)
        concerns = _describe_faults(run.report(), f"Against its starting model, experiment {candidate}")
        for evaluation in self._iter_evaluations(candidate, present) if present else ():
            concerns += _describe_faults(evaluation.report, f"Against experiment {present}, experiment {candidate}")
        if not ((verification := load_verification(run.require_weights())) and verification.passed):
            concerns.append(f"The weights of experiment {candidate} are not verified.")
        return list(dict.fromkeys(concerns))

    def find_memory_concerns(self, alias: Alias) -> list[str]:
        """Returns a warning if a live alias's new model does not fit the device, or beside an active experiment.

        Its present model counts too, since that answers until the new one is loaded.
        """
        if alias.memory is None:
            return []
        machine, on_gpu = Machine.local(self._supervisor.gpus()), alias.memory.on_gpu
        needed = self._studio.aliases.load().live_memory(alias.memory, on_gpu=on_gpu)
        total = max(gpu.memory for gpu in machine.gpus) if on_gpu else machine.memory
        sizes = f"The live aliases would keep {needed / GIB:.1f} GiB of the device's {total / GIB:.0f}"
        if (room := MEMORY_UTILIZATION * total - needed) < 0:
            return [f"{sizes}, which does not fit."]
        runs = self._dispatcher.active_training()
        devices = len(machine.gpus) if on_gpu else 1
        crowded = [
            experiment_id
            for experiment_id, needs in runs.items()
            if needs.memory > room
            and needs.processes >= devices
            and on_gpu == (bool(machine.gpus) and needs.device != "cpu")
        ]
        return [f"{sizes}, so experiment {comma_list(crowded)} may run out of memory."] if crowded else []

    def _iter_evaluations(self, candidate: int, present: int) -> Iterator[HeadToHead]:
        """Yields those of the two experiments' present weights, newest first."""
        ends = [self._studio.experiments.get(each).ended_at for each in (candidate, present)]
        for job_id in self._studio.evaluations.specs():
            with suppress(InputError):  # One whose files are missing is no evidence.
                folder, job = self._studio.evaluations.folder(job_id), self._studio.jobs.get(job_id)
                plan = folder.plan(self._workspace.home)
                is_current = all(end and end <= job.created_at for end in ends)
                if (
                    is_current
                    and self._is_tuned_model(plan.tuned, candidate)
                    and self._is_tuned_model(plan.start, present)
                ):
                    yield HeadToHead(job, folder.report())

    def _is_tuned_model(self, model: ModelSpec, experiment_id: int) -> bool:
        weights = self._workspace.run(experiment_id).weights_folder()
        return isinstance(model, LocalModel) and (model.ref.adapter or model.ref.base) == str(weights)


def _describe_faults(report: AnyReport | None, subject: str) -> list[str]:
    if report is None:
        return []
    faults = [f"{subject} is {report.conclusion}."] if report.conclusion in ("harmed", "worse") else []
    broken = [f"“{rule.name}”" for rule in report.rules if rule.required and rule.tuned_failures]
    unchecked = [f"“{rule.name}”" for rule in report.rules if rule.blocks and not rule.tuned_failures]
    faults += [f"{subject} breaks a required rule: {comma_list(broken)}."] if broken else []
    return faults + ([f"{subject} was not checked by a required rule: {comma_list(unchecked)}."] if unchecked else [])
