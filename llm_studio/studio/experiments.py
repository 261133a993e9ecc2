"""Queueing and managing experiments."""

import builtins
import os
import shutil
import time
from pathlib import Path
from typing import Any

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from llm_studio import preflight, sweeps
from llm_studio.config import DATASET_KEYS, Config, ReadingSettings, objectives_for, with_values
from llm_studio.config_loading import ConfigSource, config_values, load_config
from llm_studio.data.split import split_examples
from llm_studio.errors import InputError, listed
from llm_studio.jobs.queue import next_position
from llm_studio.jobs.slots import Needs
from llm_studio.jobs.supervisor import Supervisor
from llm_studio.runs import RunFolder
from llm_studio.store.tables import DatasetRow, ExperimentRow
from llm_studio.store.workspace import Workspace, fetch
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.records import MAX_NAME, Dataset, Experiment, checked_name, describe
from llm_studio.sweeps import Grid

DatasetChoice = Dataset | int | None


class Experiments:
    """A config is a Config, a dict or a YAML file. With no `dataset`, its data.train is imported as one."""

    def __init__(self, workspace: Workspace, datasets: Datasets, supervisor: Supervisor) -> None:
        self._workspace, self._datasets, self._supervisor, self._queue = (
            workspace,
            datasets,
            supervisor,
            supervisor.queue,
        )

    def check(
        self, config: ConfigSource, dataset: DatasetChoice = None, grid: Grid | None = None
    ) -> builtins.list[str]:
        """Raise InputError for what cannot work, and return warnings. Nothing is queued."""
        return self._planned(config, dataset, grid or {})[2]

    def submit(self, config: ConfigSource, dataset: DatasetChoice = None) -> Experiment:
        return self.sweep(config, {}, dataset)[0]

    def sweep(self, config: ConfigSource, grid: Grid, dataset: DatasetChoice = None) -> builtins.list[Experiment]:
        """Queue an experiment for each combination in `grid`, such as {"objective.beta": [0.1, 0.3]}: all, or none."""
        dataset_id, configs, _ = self._planned(config, dataset, grid)
        with self._workspace.write() as session:
            fetch(session, DatasetRow, dataset_id)
            rows = [self._enqueue(session, dataset_id, each) for each in configs]
        self._supervisor.summon()
        return [self._described(row) for row in rows]

    def try_methods(self, config: ConfigSource, dataset: Dataset | int) -> builtins.list[Experiment]:
        """Queue every objective that suits the dataset, each on its own defaults, on one split."""
        names = objectives_for(self._datasets.get(_id(dataset)).kind)
        return self.sweep(*sweeps.over_methods(config_values(config), {}, names), dataset)

    def get(self, experiment_id: int) -> Experiment:
        self._queue.settle_ended()
        with self._workspace.read() as session:
            return self._described(fetch(session, ExperimentRow, experiment_id))

    def list(
        self, *, search: str = "", status: str | None = None, offset: int = 0, limit: int | None = None
    ) -> builtins.list[Experiment]:
        """Newest first."""
        self._queue.settle_ended()
        query = _matching(select(ExperimentRow), search, status).order_by(ExperimentRow.id.desc())
        with self._workspace.read() as session:
            return [self._described(row) for row in session.scalars(query.offset(offset).limit(limit))]

    def count(self, *, search: str = "", status: str | None = None) -> int:
        with self._workspace.read() as session:
            return session.scalar(_matching(select(func.count(ExperimentRow.id)), search, status)) or 0

    def wait(self, experiment_id: int, timeout: float | None = None) -> Experiment:
        """Block until the experiment has finished, stopped or failed."""
        started = time.monotonic()
        while (experiment := self.get(experiment_id)).active:
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f"Experiment {experiment_id} is still {experiment.status}.")
            self._supervisor.summon(eager=False)
            time.sleep(0.2)
        return experiment

    def config(self, experiment_id: int) -> dict[str, Any]:
        """The experiment's settings without its data, ready to change and submit with any dataset."""
        values = self._run(experiment_id).config().model_dump(mode="json")
        return values | {
            "name": None,
            "data": {key: value for key, value in values["data"].items() if key not in DATASET_KEYS},
        }

    def continuation(self, experiment_id: int) -> dict[str, Any]:
        """Settings for DPO that start from this experiment's weights, which are then also the reference."""
        values, weights = self.config(experiment_id), self._run(experiment_id).require_weights()
        revision = self._run(experiment_id).facts()["revision"]
        adapter: dict[str, Any] = {"model.adapter": str(weights), "model.revision": revision}
        start = adapter if values["lora"] else {"model": {"name": str(weights)}}
        kind = self._datasets.get(self.get(experiment_id).dataset_id).kind
        return with_values(
            values, {**start, "objective": {"name": objectives_for(kind)[0]}, "training.learning_rate": None}
        )

    def stop(self, experiment_id: int) -> None:
        """A running experiment saves a checkpoint and its adapter first."""
        self._queue.stop(experiment_id)
        self._supervisor.summon()

    def resume(self, experiment_id: int) -> None:
        """Also wakes the queue after a power cut, when an experiment is on record as running and is not."""
        if not self.get(experiment_id).progress.get("interrupted"):
            self._queue.resume(experiment_id)
        self._supervisor.summon()

    def move(self, experiment_id: int, place: int) -> None:
        """Put a queued experiment at `place` in the queue; 1 is next."""
        self._queue.move(experiment_id, place)

    def rename(self, experiment_id: int, name: str) -> Experiment:
        with self._workspace.write() as session:
            fetch(session, ExperimentRow, experiment_id).name = checked_name(name)
        return self.get(experiment_id)

    def delete(self, experiment_id: int) -> None:
        """Also ends its processes."""
        self._queue.remove(experiment_id)
        shutil.rmtree(self._workspace.run_folder(experiment_id).path, ignore_errors=True)

    def _run(self, experiment_id: int) -> RunFolder:
        return RunFolder(self.get(experiment_id).folder)

    def _described(self, row: ExperimentRow) -> Experiment:
        run = self._workspace.run_folder(row.id)
        progress = (
            run.progress() | {"stopping": run.stop_requested(), "interrupted": run.was_interrupted()}
            if row.status == "running"
            else {}
        )
        return describe(Experiment, row, folder=run.path, progress=progress)

    def _planned(
        self, source: ConfigSource, dataset: DatasetChoice, grid: Grid
    ) -> tuple[int, builtins.list[Config], builtins.list[str]]:
        values, dataset_id = self._with_dataset(source, dataset)
        if fixed := [key for key in grid if key.removeprefix("data.") in DATASET_KEYS]:
            raise InputError(f"A sweep runs on one dataset, so it cannot vary {listed(fixed)}.")
        version, gpus = self._datasets._version(dataset_id), self._supervisor.gpus()
        configs, warnings, models = [], [], {}
        for each, label in sweeps.expand(values, grid):
            config = preflight.with_adapter_settings(load_config(each))
            preflight.check_trackers(config)
            preflight.check_devices(config, gpus)
            if config.model not in models:
                models[config.model] = preflight.describe_model(config.model, self._workspace.secret("hub_token"))[0]
            split = split_examples(version.examples(), version.validation(), config.data)
            warnings += preflight.check_model(config, models[config.model], gpus)
            warnings += preflight.check_data(config, split, models[config.model])
            method = "" if "objective.name" in grid else config.objective.label
            name = config.name or " on ".join(filter(None, [method, self._datasets.get(dataset_id).title[:120]]))
            configs.append(
                config.model_copy(update={"name": checked_name(": ".join(filter(None, [name, label]))[:MAX_NAME])})
            )
        return dataset_id, configs, builtins.list(dict.fromkeys(warnings))

    def _with_dataset(self, source: ConfigSource, dataset: DatasetChoice) -> tuple[dict[str, Any], int]:
        """The settings, with the dataset's own files as their data."""
        values = config_values(source)
        data = values["data"] if isinstance(values.get("data"), dict) else {}
        if dataset is None:
            given = load_config(values).data
            reading = ReadingSettings(**given.model_dump(include=set(ReadingSettings.model_fields)))
            dataset = self._datasets._import(given.train, None, given.validation, reading, reuse=True)
        elif clashes := [f"data.{key}" for key in DATASET_KEYS if data.get(key)]:
            raise InputError(f"The dataset already decides {listed(clashes)}. Leave that out, or give no dataset.")
        version = self._datasets._version(_id(dataset))
        files = {
            "train": str(version.train_file),
            "validation": version.validation_file and str(version.validation_file),
        }
        return values | {"data": {key: value for key, value in data.items() if key not in DATASET_KEYS} | files}, _id(
            dataset
        )

    def _enqueue(self, session: Session, dataset_id: int, config: Config) -> ExperimentRow:
        row = ExperimentRow(
            name=config.name,
            dataset_id=dataset_id,
            position=next_position(session),
            model=config.model.name,
            objective=config.objective.name,
            needs=Needs.of(config.hardware).record(),
        )
        session.add(row)
        session.flush()
        run = self._workspace.run_folder(row.id)
        shutil.rmtree(run.path, ignore_errors=True)  # Left by a submission that crashed before it was on record.
        run.path.mkdir()
        model = config.model.model_copy(update={key: self._own_copy(config, key, run) for key in ("name", "adapter")})
        run.write_config(config.model_copy(update={"model": model}), self._workspace.home)
        return row

    def _own_copy(self, config: Config, key: str, run: RunFolder) -> str | None:
        """Weights from another experiment are linked in, so that it can be resumed or deleted without harm."""
        source = getattr(config.model, key)
        if not source or not Path(source).is_relative_to(run.path.parent):
            return source
        return str(
            shutil.copytree(source, run.path / f"starting_{'model' if key == 'name' else key}", copy_function=_link)
        )


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _id(dataset: Dataset | int) -> int:
    return dataset.id if isinstance(dataset, Dataset) else dataset


def _matching(query: Select[Any], search: str, status: str | None) -> Select[Any]:
    query = query.where(ExperimentRow.name.icontains(search, autoescape=True))
    return query.where(ExperimentRow.status == status) if status else query
