"""Checks experiments' settings against their data, model and hardware, and queues each with its run folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.bundles.contents import check_portable, is_hub_judge
from llm_studio.data import dataset_files
from llm_studio.data.contamination import decontaminate_split
from llm_studio.data.examples import Example
from llm_studio.data.experiment_data import check_turn_fields, draw_split
from llm_studio.data.run_history import model_history
from llm_studio.data.split import DataSplit
from llm_studio.data.split_history import SplitHistory
from llm_studio.data.versions import DatasetVersion
from llm_studio.errors import InputError
from llm_studio.jobs import processes
from llm_studio.judges.checks import check_judge, check_rules
from llm_studio.models.hardware import Machine
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.records.lineage import trace_lineage
from llm_studio.records.run_metadata import NextStage
from llm_studio.records.specs import ResourceRequest, TrainSpec
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings import sweeps
from llm_studio.settings.config import DATASET_KEYS, Config, ReadingSettings, flatten_config
from llm_studio.settings.loading import ConfigSource, load_config, read_config_values
from llm_studio.store.dataset_store import default_name
from llm_studio.store.names import MAX_NAME_LENGTH, make_unique_name, validate_name
from llm_studio.store.tables import DatasetRow, ExperimentRow, JobRow, get_row
from llm_studio.studio.descriptions import Dataset
from llm_studio.studio.permissions import require_allowed_settings
from llm_studio.studio.resource import StudioResource
from llm_studio.training import preflight, work_estimate
from llm_studio.training.memory_estimate import estimate_memory
from llm_studio.training.survey import survey_model
from llm_studio.utils.wording import comma_list

DatasetChoice = Dataset | int | None
FindMachine = Callable[[Config], Machine | None]
_LEARNING_RATE = "training.learning_rate"


@dataclass(frozen=True)
class TrainingData:
    """A stored dataset, or a table that has been read and becomes one only when something is queued."""

    source: int | DatasetVersion
    title: str
    examples: list[Example]
    validation: list[Example] | None
    split_history: SplitHistory | None = None

    def split(self, config: Config) -> DataSplit:
        start = model_history(ModelRef.from_settings(config.model))
        drawn, history = draw_split(self.examples, self.validation, config, self.split_history, start)
        return decontaminate_split(drawn, history, skip=config.evaluation.skip_trained)


@dataclass(frozen=True)
class PlannedExperiments:
    data: TrainingData
    configs: list[Config]
    warnings: list[str]
    rates_are_default: bool
    names_are_generated: bool
    expected_work: list[float]  # For each config, the work that its training is expected to be.
    expected_memory: list[int]  # And the bytes that it needs on each device.
    pairs_job: int | None = None  # The job that it follows.
    earlier_rounds: Sequence[int] = ()
    sft_stage: int | None = None  # The experiment that they follow.
    next_stage: "PlannedStage | None" = None
    search_id: int | None = None  # The search whose trials they are.


@dataclass(frozen=True)
class PlannedStage:
    """What follows an SFT run. It is planned again when that has finished, from its weights."""

    settings: dict[str, Any]
    grid: sweeps.SweepGrid
    data: TrainingData


class Submissions(StudioResource):
    """Queues experiments. `plan` stores nothing, so a front end can show its warnings before `submit`."""

    def plan(
        self,
        source: ConfigSource,
        dataset: DatasetChoice,
        grid: sweeps.SweepGrid,
        find_machine: FindMachine | None = None,
    ) -> PlannedExperiments:
        values = read_config_values(source)
        _check_grid(grid := sweeps.with_full_keys(grid))
        return self.plan_on(values, self.find_data(values, dataset), grid, find_machine)

    def find_data(self, values: dict[str, Any], dataset: DatasetChoice) -> TrainingData:
        """Returns the dataset, or else the data that the settings name."""
        if dataset is None:
            return self._read(values)
        if clashes := [f"data.{key}" for key in DATASET_KEYS if _data_settings(values).get(key)]:
            raise InputError(f"The dataset already decides {comma_list(clashes)}. Leave that out, or give no dataset.")
        return self.stored(get_dataset_id(dataset))

    def plan_on(
        self,
        settings: dict[str, Any],
        data: TrainingData,
        grid: sweeps.SweepGrid,
        find_machine: FindMachine | None = None,
    ) -> PlannedExperiments:
        """`find_machine` gives the hardware of a run that will not be queued, or None if that is not known."""
        # `submit` adds the folder.
        files = {"train": dataset_files.TRAIN_FILE, "validation": data.validation and dataset_files.VALIDATION_FILE}
        values = settings | {"data": without_dataset_keys(settings) | files}
        find_machine, title, token = find_machine or self._studio.clusters.machine, data.title[:120], self._hub_token()
        home, environment = self._workspace.home, processes.build_environment(self._workspace)
        expected_memory = []
        images = any(example.images for example in data.examples)
        configs, expected_work, warnings, model_configs, surveys, splits = [], [], [], {}, {}, {}
        for run_values, label in sweeps.expand_grid(values, grid):
            config = preflight.with_adapter_settings(load_config(run_values))
            require_allowed_settings(config, home)
            if machine := find_machine(config):
                preflight.check_machine(config, machine)
            if (model := ModelRef.from_settings(config.model)) not in model_configs:
                model_configs[model] = fetch_model_config(model, token)[0]
            split = config.data.model_dump_json(), model, config.evaluation.skip_trained, config.objective.name == "sft"
            if split not in splits:
                splits[split] = data.split(config)
                if isinstance(data.source, int):
                    warnings += check_turn_fields(self._workspace.dataset_folder(data.source).path, splits[split])
            preflight.check_hf_config(config, model_configs[model])
            data_warnings = preflight.check_data(config, splits[split], model_configs[model])
            if model not in surveys:
                surveys[model] = survey_model(model, images=images, home=home, environment=environment)
            warnings += preflight.check_model(config, model_configs[model], surveys[model], machine) + data_warnings
            warnings += splits[split].notes()
            if config.reference:
                preflight.resolve_ref_model(config, home, token)
            warnings += check_judge(config.judge, token, home) + check_rules(config.rules, config.judge)
            if not (machine and machine.is_local):
                check_portable(config, home, token)
            if config.hardware.cluster and config.judge.is_local and not is_hub_judge(config.judge):
                warnings.append(f"{config.judge.title} is on this machine, so it judges here, on the CPU, at the end.")
            config = preflight.with_learning_rate(config, surveys[model].parameters)
            name = config.name or f"{config.objective.label} on {title}"
            if not config.name and "objective.name" in grid:
                label = ", ".join(choice for choice in label.split(", ") if choice != config.objective.label)
            name = validate_name((f"{name}: {label}" if label else name)[:MAX_NAME_LENGTH])
            configs.append(config.model_copy(update={"name": name}))
            memory = machine and estimate_memory(config, surveys[model], model_configs[model], machine)
            expected_memory.append(round(memory.needed_bytes) if memory else 0)
            expected_work.append(_training_work(config, surveys[model], splits[split]))
        is_default = _LEARNING_RATE not in grid and flatten_config(values).get(_LEARNING_RATE) is None
        warnings = list(dict.fromkeys(warnings))
        return PlannedExperiments(
            data, configs, warnings, is_default, not values.get("name"), expected_work, expected_memory
        )

    def submit(self, submission: PlannedExperiments) -> list[int]:
        """Queues all of the experiments or none, and returns their ids."""
        source, stage = self.save_data(submission.data), submission.next_stage
        next_stage = stage and NextStage(
            settings=stage.settings, grid=stage.grid, dataset_id=self.save_data(stage.data)
        )
        with self._workspace.write_with_folders() as (session, created):
            get_row(session, DatasetRow, source)
            has_follow_up = bool(submission.earlier_rounds or next_stage)
            configs = _with_distinct_names(session, submission)
            ids = []
            for config, memory in zip(configs, submission.expected_memory, strict=True):
                needs = ResourceRequest.from_hardware(config.hardware, memory)
                spec = TrainSpec(needs=needs, has_sequel=has_follow_up, is_trial=bool(submission.search_id))
                ids.append(self._enqueue(session, created, source, config, spec, submission.search_id))
            for run, work in zip(map(self._workspace.run_folder, ids), submission.expected_work, strict=True):
                run.update_metadata(
                    expected_work=work,
                    rate_is_default=submission.rates_are_default,
                    sweep=ids if len(ids) > 1 else [],
                    pairs_job=submission.pairs_job,
                    earlier_rounds=submission.earlier_rounds,
                    sft_stage=submission.sft_stage,
                    next_stage=next_stage,
                )
        for experiment_id, config in () if submission.search_id else zip(ids, configs, strict=True):
            self._log(f"queued experiment #{experiment_id} {config.name}", f"experiment/{experiment_id}")
        self._supervisor.ensure_running()
        return ids

    def save_data(self, data: TrainingData) -> int:
        return data.source if isinstance(data.source, int) else self._store.save(data.source, data.title, reuse=True).id

    def _read(self, values: dict[str, Any]) -> TrainingData:
        given = load_config(values).data
        reading = ReadingSettings(**given.model_dump(include=set(ReadingSettings.model_fields)))
        version = self._store.read(given.train, given.validation, reading)
        if same := self._store.find_duplicate(version):
            return self.stored(same.id)
        title = validate_name(default_name(given.train))
        return TrainingData(version, title, version.audit.examples, version.audit.validation)

    def stored(self, dataset_id: int) -> TrainingData:
        title, folder = self._studio.datasets.get(dataset_id).title, self._workspace.dataset_folder(dataset_id)
        examples, validation = folder.examples(), folder.validation()
        return TrainingData(dataset_id, title, examples, validation, dataset_files.read_split_history(folder.path))

    def _enqueue(
        self,
        session: Session,
        created: list[Path],
        dataset_id: int,
        config: Config,
        spec: TrainSpec,
        search_id: int | None,
    ) -> int:
        experiment_id = self._workspace.new_id(session, ExperimentRow)
        run, dataset = self._workspace.run_folder(experiment_id), self._workspace.dataset_folder(dataset_id)
        run.path.mkdir()
        created.append(run.path)
        validation = dataset.validation_file()
        files = {"train": str(dataset.train_file()), "validation": validation and str(validation)}
        own = config.model_copy(update={"data": config.data.model_copy(update=files)})
        linked = run.with_linked_weights(own)
        run.update_metadata(lineage=trace_lineage(config.model, run), search_id=search_id)
        model_history(ModelRef.from_settings(config.model)).write(run.start_history_file)
        run.write_config(linked, self._workspace.home)  # Last, since a folder with a config is recovered after a kill.
        job_id = self._workspace.new_id(session, JobRow)
        job = self._queue.add(session, job_id, spec, run.path, experiment_id)
        self._workspace.add_experiment(session, experiment_id, config, dataset_id, job, search_id=search_id)
        return experiment_id


def _data_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    return values["data"] if isinstance(values.get("data"), dict) else {}


def without_dataset_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of a config's data settings that a stored dataset does not decide."""
    return {key: value for key, value in _data_settings(values).items() if key not in DATASET_KEYS}


def _check_grid(grid: sweeps.SweepGrid) -> None:
    if fixed := [key for key in grid if key.removeprefix("data.") in DATASET_KEYS]:
        raise InputError(f"A sweep runs on one dataset, so it cannot vary {comma_list(fixed)}.")


def _with_distinct_names(session: Session, submission: PlannedExperiments) -> list[Config]:
    """Returns the configs with generated names made unique. A name that the user gave stays as it is."""
    if not submission.names_are_generated:
        return submission.configs
    taken, configs = set(session.scalars(select(ExperimentRow.name))), []
    for config in submission.configs:
        name = make_unique_name(str(config.name), taken, ", run {}")
        taken.add(name)
        configs.append(config.model_copy(update={"name": name}))
    return configs


def _training_work(config: Config, survey: ModelSurvey, split: DataSplit) -> float:
    sample, trained, held_out = split.train[: work_estimate.LENGTH_SAMPLE_SIZE], len(split.train), len(split.validation)
    return work_estimate.estimate_work(config, survey, sample, trained=trained, held_out=held_out).training


def get_dataset_id(dataset: Dataset | int) -> int:
    return dataset.id if isinstance(dataset, Dataset) else dataset
