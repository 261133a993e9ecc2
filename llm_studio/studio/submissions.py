"""Settings -> checked configs -> queued experiments, each with its run folder."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session

from llm_studio.data.split import split_examples
from llm_studio.errors import InputError
from llm_studio.jobs.queue import next_position
from llm_studio.jobs.slots import Needs
from llm_studio.jobs.supervisor import Supervisor
from llm_studio.models.description import describe_model
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings import sweeps
from llm_studio.settings.config import DATASET_KEYS, Config, ReadingSettings
from llm_studio.settings.loading import ConfigSource, config_values, load_config
from llm_studio.store.tables import DatasetRow, ExperimentRow
from llm_studio.store.workspace import fetch
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.records import MAX_NAME, Dataset, checked_name
from llm_studio.training import preflight
from llm_studio.wording import listed

DatasetChoice = Dataset | int | None


@dataclass(frozen=True)
class Submission:
    dataset_id: int
    configs: list[Config]
    warnings: list[str]


class Submissions:
    """In two steps, so that a front end can show the warnings in between."""

    def __init__(self, datasets: Datasets, supervisor: Supervisor) -> None:
        self._workspace, self._datasets, self._supervisor = supervisor.workspace, datasets, supervisor

    def plan(self, source: ConfigSource, dataset: DatasetChoice, grid: sweeps.Grid) -> Submission:
        values, dataset_id = self._with_dataset(source, dataset)
        grid = sweeps.with_full_keys(grid)
        if fixed := [key for key in grid if key.removeprefix("data.") in DATASET_KEYS]:
            raise InputError(f"A sweep runs on one dataset, so it cannot vary {listed(fixed)}.")
        version, gpus = self._datasets._version(dataset_id), self._supervisor.gpus()
        title = self._datasets.get(dataset_id).title[:120]
        configs, warnings, models, splits = [], [], {}, {}
        for each, label in sweeps.expand(values, grid):
            config = preflight.with_adapter_settings(load_config(each))
            preflight.check_trackers(config)
            preflight.check_devices(config, gpus)
            if config.model not in models:
                models[config.model] = describe_model(config.model, self._workspace.secret("hub_token"))[0]
            if (data := config.data.model_dump_json()) not in splits:
                splits[data] = split_examples(version.examples(), version.validation(), config.data)
            warnings += preflight.check_model(config, models[config.model], gpus)
            warnings += preflight.check_data(config, splits[data], models[config.model])
            name = config.name or (title if "objective.name" in grid else f"{config.objective.label} on {title}")
            name = checked_name((f"{name}: {label}" if label else name)[:MAX_NAME])
            configs.append(config.model_copy(update={"name": name}))
        return Submission(dataset_id, configs, list(dict.fromkeys(warnings)))

    def queue(self, submission: Submission) -> list[int]:
        """All of its experiments, or none. Returns their ids."""
        with self._workspace.write() as session:
            fetch(session, DatasetRow, submission.dataset_id)
            ids = [self._enqueue(session, submission.dataset_id, config).id for config in submission.configs]
        self._supervisor.ensure_running()
        return ids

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
        version = self._datasets._version(id_of(dataset))
        files = {
            "train": str(version.train_file),
            "validation": version.validation_file and str(version.validation_file),
        }
        others = {key: value for key, value in data.items() if key not in DATASET_KEYS}
        return values | {"data": others | files}, id_of(dataset)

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


def id_of(dataset: Dataset | int) -> int:
    return dataset.id if isinstance(dataset, Dataset) else dataset
