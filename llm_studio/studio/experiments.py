"""Finding and managing experiments."""

import builtins
import shutil
import time
from typing import Any

from sqlalchemy import Select, func, select

from llm_studio.jobs.supervisor import Supervisor
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings import sweeps
from llm_studio.settings.config import DATASET_KEYS, objectives_for, with_values
from llm_studio.settings.loading import ConfigSource, config_values
from llm_studio.settings.sweeps import Grid
from llm_studio.store.tables import ExperimentRow
from llm_studio.store.workspace import Workspace, fetch
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.records import Dataset, Experiment, checked_name, describe
from llm_studio.studio.submissions import DatasetChoice, Submissions, id_of


class Experiments:
    """A config is a Config, a dict or a YAML file. With no `dataset`, its data.train is imported as one."""

    def __init__(self, workspace: Workspace, datasets: Datasets, supervisor: Supervisor) -> None:
        self._workspace, self._datasets, self._supervisor = workspace, datasets, supervisor
        self._queue, self._submissions = supervisor.queue, Submissions(datasets, supervisor)

    def check(
        self, config: ConfigSource, dataset: DatasetChoice = None, grid: Grid | None = None
    ) -> builtins.list[str]:
        """Raise InputError for what cannot work, and return warnings. Nothing is queued."""
        return self._submissions.plan(config, dataset, grid or {}).warnings

    def submit(self, config: ConfigSource, dataset: DatasetChoice = None) -> Experiment:
        return self.sweep(config, {}, dataset)[0]

    def sweep(self, config: ConfigSource, grid: Grid, dataset: DatasetChoice = None) -> builtins.list[Experiment]:
        """Queue an experiment for each combination in `grid`, such as {"objective.beta": [0.1, 0.3]}: all, or none."""
        queued = self._submissions.queue(self._submissions.plan(config, dataset, grid))
        return [self.get(experiment_id) for experiment_id in queued]

    def try_methods(self, config: ConfigSource, dataset: Dataset | int) -> builtins.list[Experiment]:
        """Queue every objective that suits the dataset, each on its own defaults, on one split."""
        names = objectives_for(self._datasets.get(id_of(dataset)).kind)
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
            self._supervisor.ensure_running(eager=False)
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
        start = (
            adapter if values["lora"] else {"model.name": str(weights), "model.adapter": None, "model.revision": None}
        )
        kind = self._datasets.get(self.get(experiment_id).dataset_id).kind
        return with_values(
            values, {**start, "objective": {"name": objectives_for(kind)[0]}, "training.learning_rate": None}
        )

    def stop(self, experiment_id: int) -> None:
        """A running experiment saves a checkpoint and its adapter first."""
        self._queue.stop(experiment_id)
        self._supervisor.ensure_running()

    def resume(self, experiment_id: int) -> None:
        """Also wakes the queue after a power cut, when an experiment is on record as running and is not."""
        if not self.get(experiment_id).progress.get("interrupted"):
            self._queue.resume(experiment_id)
        self._supervisor.ensure_running()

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


def _matching(query: Select[Any], search: str, status: str | None) -> Select[Any]:
    query = query.where(ExperimentRow.name.icontains(search, autoescape=True))
    return query.where(ExperimentRow.status == status) if status else query
