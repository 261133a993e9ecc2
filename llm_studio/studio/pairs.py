"""Making pairs from prompts. A set of pairs is a job, and has its job's id."""

import builtins
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from llm_studio.data.writers import to_jsonl
from llm_studio.errors import InputError, MissingFilesError, NotFoundError
from llm_studio.pairing.labels import resolve_labels
from llm_studio.pairing.plan import PlannedPairs, plan_pairs
from llm_studio.pairing.pool import LabellingPool
from llm_studio.pairing.summary import summarize_with_findings
from llm_studio.records.pairs_folder import PairsFolder
from llm_studio.records.specs import FollowUpSpec, PairsSpec, ResourceRequest
from llm_studio.settings.config import ModelSettings, with_overrides
from llm_studio.settings.loading import load_pairs_config
from llm_studio.store.names import MAX_NAME_LENGTH
from llm_studio.store.tables import ACTIVE_STATUSES
from llm_studio.studio.descriptions import Dataset, Job, describe_dataset
from llm_studio.studio.inputs import DataChoice, ModelChoice, get_experiment_id
from llm_studio.studio.permissions import require_allowed_settings, require_owner
from llm_studio.studio.resource import StudioResource
from llm_studio.studio.submissions import get_dataset_id
from llm_studio.utils.files import fingerprint


class Pairs(StudioResource):
    """The pairs jobs. `start` is `plan`, which stores nothing, and then `submit`; a page shows warnings in between."""

    def start(self, model: ModelChoice, data: DataChoice, *, settings: Mapping[str, Any] | None = None) -> Job:
        """Queue the making of pairs. `model` is as for an evaluation, and `data` a dataset, a file or a DataFrame."""
        return self._studio.jobs.get(self.submit(self.plan(model, data, settings)))

    def own_answers(self, experiment_id: int) -> Job:
        """Queue pairs whose rejected answers are the experiment's starting model's own, and then training on them."""
        return self._studio.jobs.get(self.submit(self._studio.rounds.plan_own_answers(experiment_id)))

    def another_round(self, experiment_id: int, settings: Mapping[str, Any] | None = None) -> Job:
        """Queue pairs from the tuned model, then training on from it, and then its comparison with the first model."""
        return self._studio.jobs.get(self.submit(self._studio.rounds.plan_round(experiment_id, settings)))

    def rounds(self, experiment_id: int) -> builtins.list[dict[str, Any]]:
        """Returns the rounds that this experiment is one of, each with its win rate against the first model."""
        return [entry.to_dict() for entry in self._studio.rounds.containing(experiment_id)]

    def list(self) -> builtins.list[Job]:
        """Returns the pairs jobs, newest first."""
        return [self._studio.jobs.get(job_id) for job_id in self.specs()]

    def wait(self, pairs_id: int, timeout: float | None = None) -> dict[str, Any]:
        """Block until the job has ended, and any training that follows it is queued. Returns its summary."""
        self.folder(pairs_id)
        self._studio.jobs.wait(pairs_id, timeout)
        if follow_up := self.follow_up_job(pairs_id):
            self._studio.jobs.wait(follow_up, timeout)
        return self.summary(pairs_id)

    def resume(self, pairs_id: int) -> None:
        """A stopped or failed job goes on. A finished one takes the other prompts, and sends failed requests again."""
        folder, job, home = self.folder(pairs_id), self._dispatcher.get(pairs_id), self._workspace.home
        require_owner(job.owner, f"Job {pairs_id}")
        plan, counts = folder.plan(home), folder.counts()
        has_more = counts.prompts < counts.all_prompts or counts.has_retryable_requests
        is_complete = job.status == "finished" and (plan.then or not has_more)
        if job.status in ACTIVE_STATUSES or is_complete:
            raise InputError(f"Job {pairs_id} is {job.status}, and has nothing to resume.")
        if job.status == "finished":
            config = load_pairs_config(with_overrides(plan.config.model_dump(), {"pairs.prompts": None}))
            plan.with_changes(config=config).write(folder.plan_file, home)
        self._dispatcher.requeue(pairs_id)
        self._log(f"resumed job {pairs_id}", f"pairs/{pairs_id}")

    def summary(self, pairs_id: int) -> dict[str, Any]:
        """Returns the counts, with people's votes so far; the audit's findings; and the experiment that followed."""
        job, folder = self._studio.jobs.get(pairs_id), self.folder(pairs_id)
        state = {"status": job.status, "message": job.message, "experiment_id": self.follow_up_experiment(pairs_id)}
        return state | summarize_with_findings(folder.counts(), LabellingPool.from_job(folder)).to_dict()

    def export(self, pairs_id: int) -> bytes:
        """Returns the pairs so far as JSON Lines, without those of held-out prompts."""
        return to_jsonl(resolve_labels(LabellingPool.from_job(self.folder(pairs_id))).pairs)

    def save(self, pairs_id: int) -> Dataset:
        """Saves the pairs so far as a dataset. Until they change, it is the same dataset."""
        folder = self.folder(pairs_id)
        version = resolve_labels(LabellingPool.from_job(folder)).version()
        row = self._store.save(version, folder.plan().title[:MAX_NAME_LENGTH], reuse=True)
        folder.add_dataset(row.id)
        if source_id := folder.plan().dataset_id:
            self._studio.rule_sets.inherit(row.id, source_id)
        return describe_dataset(self._workspace, row)

    def plan(self, model: ModelChoice, data: DataChoice, settings: Mapping[str, Any] | None) -> PlannedPairs:
        config, inputs = load_pairs_config(settings), self._studio.inputs
        require_allowed_settings(config, self._workspace.home)
        resolve = partial(inputs.model, plain=config.model)
        planned = plan_pairs(
            resolve(model), inputs.prompts(data, config.data), config, resolve, self._hub_token(), self._workspace.home
        )
        planned = self._with_earlier_answers(planned)
        if isinstance(data, Dataset | int):
            return planned.with_plan(
                dataset_id=get_dataset_id(data), asked_model=str(get_experiment_id(model) or model)
            )
        return planned

    def submit(self, planned: PlannedPairs) -> int:
        planned = planned.with_plan(title=self._number_title(planned.plan.title))
        plan, config, home = planned.plan, planned.plan.config, self._workspace.home
        models = [writer.model for writer in plan.writers]
        spec = PairsSpec(
            name=plan.title,
            plan_hash=fingerprint(plan.to_dict()),
            needs=ResourceRequest.for_models(models, config.judge, config.hardware.device),
            has_sequel=plan.then is not None,
        )
        return self._dispatcher.start(spec, None, lambda path: planned.write(PairsFolder(path), home)).id

    def specs(self, owner: str | None = None) -> dict[int, PairsSpec]:
        return self._dispatcher.specs(PairsSpec, owner)

    def folder(self, pairs_id: int) -> PairsFolder:
        if (job := self._dispatcher.get(pairs_id)).spec["kind"] != "pairs":
            raise NotFoundError(f"There are no pairs {pairs_id}: that job is of another kind.")
        if not (folder := PairsFolder(self._workspace.job_folder(job).path)).path.is_dir():
            raise MissingFilesError(f"The folder of pairs {pairs_id}, {folder.path}, is missing.")
        return folder

    def follow_up_job(self, job_id: int) -> int | None:
        return next((key for key, spec in self._dispatcher.specs(FollowUpSpec).items() if spec.after == job_id), None)

    def follow_up_experiment(self, pairs_id: int) -> int | None:
        return self._studio.rounds.trained_on(pairs_id, self.folder(pairs_id).datasets())

    def training_settings(self, dataset_id: int) -> dict[str, Any]:
        """Returns the model, objective, rules and guide that a dataset's pairs were made for, if made here."""
        if (plan := self._studio.rounds.pairs_plan(dataset_id)) is None:
            return {}
        settings: dict[str, Any] = {"objective": {"name": plan.objective}}
        settings |= plan.config.model_dump(include={"rules"}, exclude_defaults=True)
        if guide := plan.config.pairs.guide:
            settings["evaluation"] = {"baseline_prompt": guide}
        if model := plan.to_train:
            keys = ModelSettings.model_fields.keys() - (set() if model.adapter else {"revision"})
            settings["model"] = {"name": model.base, **model.model_dump(include=keys, exclude_defaults=True)}
        return settings

    def _with_earlier_answers(self, planned: PlannedPairs) -> PlannedPairs:
        for job_id in self.specs():
            with suppress(InputError):  # Its folder is damaged.
                if reusing := planned.with_answers_of(self.folder(job_id), job_id, self._workspace.home):
                    return reusing
        return planned

    def _number_title(self, title: str) -> str:
        """Numbers a title that is taken. An active job's is not, so that a repeated request still finds that job."""
        taken = {spec.name for job_id, spec in self.specs().items() if not self._studio.jobs.get(job_id).active}
        return next(each for n in count(1) if (each := f"{title} ({n})" if n > 1 else title) not in taken)
