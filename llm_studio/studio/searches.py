"""Searches for good settings. A search is a job, and has its job's id. Its trials are experiments."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from llm_studio.data.examples import Example, example_kind
from llm_studio.data.split import MIN_PROMPTS
from llm_studio.errors import InputError, MissingFilesError, NotFoundError
from llm_studio.inference.prompts import unique_prompts
from llm_studio.records.search import Measure, SearchFolder, SearchPlan, SearchSpace, SearchState, split_paths
from llm_studio.records.specs import SearchSpec
from llm_studio.reports.scores import choose_measure
from llm_studio.search.confirmation import split_held_out
from llm_studio.search.space import default_space, list_objectives, own_space
from llm_studio.settings.config import Config, flatten_config, with_overrides
from llm_studio.settings.loading import ConfigSource, read_config_values, resolve_paths, validate_settings
from llm_studio.settings.search import SearchConfig, SearchSettings
from llm_studio.settings.sweeps import sweep_over_objectives
from llm_studio.store.names import MAX_NAME_LENGTH
from llm_studio.store.tables import ACTIVE_STATUSES
from llm_studio.studio.descriptions import Job
from llm_studio.studio.permissions import require_owner
from llm_studio.studio.resource import StudioResource
from llm_studio.studio.submissions import DatasetChoice, TrainingData, without_dataset_keys
from llm_studio.utils.files import fingerprint, write_json_lines
from llm_studio.utils.wording import pluralize

_HELD_OUT = "data.validation_fraction"
_CONFIRMED_HERE = (
    "The trials run on the cluster, but the winner is confirmed on this machine, which must hold the model."
)
_WANTED_PROMPTS, _MIN_FRACTION, _MAX_FRACTION = 300, 0.1, 0.3


@dataclass(frozen=True)
class PlannedSearch:
    plan: SearchPlan  # Without its dataset's id, which a new dataset gets when it is stored.
    data: TrainingData
    measure: Measure
    confirmation: builtins.list[Example]
    warnings: builtins.list[str]


class Searches(StudioResource):
    """`start` is `plan`, which stores nothing, and then `submit`. A front end shows the warnings in between."""

    def start(self, config: ConfigSource, dataset: DatasetChoice = None) -> Job:
        """Queue a search. The config is an experiment's, which is the default to beat, with a `search` section."""
        return self._studio.jobs.get(self.submit(self.plan(config, dataset)))

    def list(self) -> builtins.list[Job]:
        """Returns the searches, newest first."""
        return [self._studio.jobs.get(job_id) for job_id in self._dispatcher.specs(SearchSpec)]

    def result(self, search_id: int) -> dict[str, Any]:
        """Returns its search.json so far, with its `status`, its `message` and the winner's `experiment_id`."""
        job, state = self._studio.jobs.get(search_id), self.folder(search_id).state()
        winner = state.trials[state.best_trial - 1].experiment_id if state.best_trial else None
        return state.to_dict() | {"status": job.status, "message": job.message, "experiment_id": winner}

    def wait(self, search_id: int, timeout: float | None = None) -> dict[str, Any]:
        """Block until the search has ended, and return its result."""
        self.folder(search_id)
        self._studio.jobs.wait(search_id, timeout)
        return self.result(search_id)

    def resume(self, search_id: int) -> None:
        """Queue a stopped or failed search again. The time in between does not count toward its hours."""
        folder, job = self.folder(search_id), self._studio.jobs.get(search_id)
        require_owner(job.owner, f"Job {search_id}")
        if job.status not in (*ACTIVE_STATUSES, "finished") and job.ended_at:
            state = folder.state()
            state.with_changes(started_at=state.started_at + (datetime.now(UTC) - job.ended_at)).write(
                folder.state_file
            )
        self._studio.jobs.resume(search_id)

    def plan(self, config: ConfigSource, dataset: DatasetChoice) -> PlannedSearch:
        values = resolve_paths(read_config_values(config), Path.cwd())
        search = validate_settings(SearchConfig, {"search": values.pop("search", None) or {}}).search
        if search.finish_by and search.finish_by <= datetime.now(UTC):
            raise InputError("search.finish_by has passed. Give a later time.")
        data = self._studio.submissions.find_data(values, dataset)
        values["data"] = without_dataset_keys(values)
        if not data.validation and _HELD_OUT not in flatten_config(values):
            values = with_overrides(values, {_HELD_OUT: _choose_fraction(data.examples)})
        default = self._studio.submissions.plan_on(values, data, {})
        _check_config(first := default.configs[0])
        selection, kept = split_held_out(data.split(first).validation, first.evaluation.prompts)
        confirmation = unique_prompts(kept)
        if not (selection and confirmation):
            raise InputError(f"A search needs held-out prompts, to choose on and to confirm on. Raise {_HELD_OUT}.")
        if (measure := choose_measure(first)) == "chrf" and all(prompt.chosen is None for prompt in confirmation):
            raise InputError("No held-out prompt has a good answer to compare with. Give the search a judge or rules.")
        settings, paths = split_paths(with_overrides(values, {"evaluation.prompts": selection}))
        plan = SearchPlan(
            name=(values.get("name") or f"Search on {data.title}")[:MAX_NAME_LENGTH],
            dataset_id=0,
            settings=settings,
            paths=paths,
            search=search,
            space=self._plan_space(search, values, first, data),
            selection_prompts=selection,
            confirmation_prompts=len(confirmation),
        )
        warnings = [*default.warnings, *([_CONFIRMED_HERE] if first.hardware.cluster else [])]
        if len(confirmation) < MIN_PROMPTS:
            left = f"Only {pluralize(len(confirmation), 'prompt')} can be kept to confirm the winner on"
            warnings.append(f"{left}, and a verdict needs {MIN_PROMPTS}. Raise {_HELD_OUT}, or add data.")
        return PlannedSearch(plan, data, measure, kept, warnings)

    def submit(self, planned: PlannedSearch) -> int:
        plan = planned.plan.with_changes(dataset_id=self._studio.submissions.save_data(planned.data))

        def write_inputs(path: Path) -> None:
            folder = SearchFolder(path)
            plan.write(folder.plan_file, self._workspace.home)
            write_json_lines(folder.confirmation_file, (each.to_stored_dict() for each in planned.confirmation))
            SearchState(measure=planned.measure, started_at=datetime.now(UTC)).write(folder.state_file)

        spec = SearchSpec(name=plan.name, plan_hash=fingerprint(plan.to_dict()))
        return self._dispatcher.start(spec, None, write_inputs).id

    def folder(self, search_id: int) -> SearchFolder:
        if (job := self._dispatcher.get(search_id)).spec["kind"] != "search":
            raise NotFoundError(f"There is no search {search_id}: that job is of another kind.")
        if not (folder := SearchFolder(self._workspace.job_folder(job).path)).path.is_dir():
            raise MissingFilesError(f"The folder of search {search_id}, {folder.path}, is missing.")
        return folder

    def _plan_space(
        self, search: SearchSettings, values: Mapping[str, Any], default: Config, data: TrainingData
    ) -> SearchSpace:
        objectives = list_objectives(search.space, default.objective.name, example_kind(data.examples[0]))
        others: builtins.list[Config] = []
        if names := [name for name in objectives if name != default.objective.name]:
            settings, grid = sweep_over_objectives(values, {}, names)
            others = self._studio.submissions.plan_on(settings, data, grid).configs
        return own_space(search.space, values, default, objectives) if search.space else default_space(default, others)


def _choose_fraction(examples: builtins.list[Example]) -> float:
    """Returns a held-out share that leaves prompts both to choose on and to confirm on."""
    prompts = len({example.prompt_key for example in examples})
    return round(min(max(_WANTED_PROMPTS / prompts, _MIN_FRACTION), _MAX_FRACTION), 2)


def _check_config(config: Config) -> None:
    if not config.objective.generates:
        raise InputError("Trials are compared by their answers, and a reward model writes none. Use a sweep.")
    if not config.evaluation.prompts:
        raise InputError("Trials are compared by their answers. Set evaluation.prompts above 0.")
    if config.evaluation.keep_best or config.evaluation.patience:
        raise InputError(
            "evaluation.keep_best and patience would choose on the prompts that confirm the winner. Turn them off."
        )
    if config.training.pause_at:
        raise InputError("A search pauses its trials by itself. Clear training.pause_at.")
