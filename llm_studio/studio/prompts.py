"""More prompts for a dataset, written by a model. A set of them is a job, and has its job's id."""

import builtins
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from llm_studio.data.table import from_records
from llm_studio.data.versions import DatasetVersion
from llm_studio.errors import InputError, NotFoundError
from llm_studio.prompt_generation.plan import plan_prompts
from llm_studio.records.prompts_folder import PromptsFolder, PromptsPlan
from llm_studio.records.specs import PromptsSpec, ResourceRequest
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.loading import load_prompts_config
from llm_studio.store.names import MAX_NAME_LENGTH
from llm_studio.studio.descriptions import Dataset, Job, describe_dataset
from llm_studio.studio.inputs import ModelChoice
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import fingerprint, read_json_lines


class PlannedPrompts(NamedTuple):
    plan: PromptsPlan
    dataset_id: int


class Prompts(StudioResource):
    def start(self, model: ModelChoice, dataset_id: int, *, settings: Mapping[str, Any] | None = None) -> Job:
        """Queue the writing of prompts like a dataset's. `model` is as for an evaluation."""
        return self._studio.jobs.get(self.submit(self.plan(model, dataset_id, settings)))

    def written(self, job_id: int) -> builtins.list[dict[str, str]]:
        """Returns the new prompts so far."""
        self._spec(job_id)
        return read_json_lines(
            PromptsFolder(self._workspace.job_folder(self._dispatcher.get(job_id)).path).prompts_file
        )

    def save(self, job_id: int) -> Dataset:
        """Appends them to a dataset of prompts. Beside one that has answers, they become a dataset of their own."""
        if not (rows := self.written(job_id)):
            raise InputError("No prompt has been written yet. Let the job go on.")
        dataset = self._studio.datasets.get(self._spec(job_id).dataset_id)
        table = from_records(enumerate(rows, 1), "the order in which they were written")
        version = DatasetVersion.from_tables(replace(table, name="model-written prompts"))
        if dataset.kind == "prompts":
            return describe_dataset(self._workspace, self._store.append(dataset.id, version))
        row = self._store.save(version, f"Model-written prompts for {dataset.name}"[:MAX_NAME_LENGTH], reuse=True)
        self._studio.rule_sets.inherit(row.id, dataset.id)
        return describe_dataset(self._workspace, row)

    def plan(self, model: ModelChoice, dataset_id: int, settings: Mapping[str, Any] | None) -> PlannedPrompts:
        config, inputs = load_prompts_config(settings), self._studio.inputs
        plan = plan_prompts(inputs.model(model, config.model), inputs.prompts(dataset_id, config.data), config)
        return PlannedPrompts(plan, dataset_id)

    def submit(self, planned: PlannedPrompts) -> int:
        plan, home = planned.plan, self._workspace.home
        needs = ResourceRequest.for_models([plan.model], JudgeSettings(), plan.config.hardware.device)
        spec = PromptsSpec(dataset_id=planned.dataset_id, plan_hash=fingerprint(plan.to_dict()), needs=needs)
        return self._dispatcher.start(spec, None, lambda path: plan.write(PromptsFolder(path).plan_file, home)).id

    def latest_job(self, dataset_id: int) -> Job | None:
        ids = (key for key, spec in self._dispatcher.specs(PromptsSpec).items() if spec.dataset_id == dataset_id)
        return next(map(self._studio.jobs.get, ids), None)

    def _spec(self, job_id: int) -> PromptsSpec:
        if (spec := self._dispatcher.specs(PromptsSpec).get(job_id)) is None:
            raise NotFoundError(f"Job {job_id} is not one that writes prompts.")
        return spec
