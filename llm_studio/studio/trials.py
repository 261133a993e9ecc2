"""The experiments of a search's trials: queueing, resuming and stopping them, and freeing their weights."""

from dataclasses import replace

from sqlalchemy import select

from llm_studio.export.formats import FORMATS
from llm_studio.jobs.devices import find_eligible_devices
from llm_studio.records.search import SearchPlan, Trial
from llm_studio.records.specs import ResourceRequest
from llm_studio.search.space import trial_values
from llm_studio.settings.config import Config, with_overrides
from llm_studio.store.names import MAX_NAME_LENGTH
from llm_studio.store.tables import ACTIVE_STATUSES, ExperimentRow, JobRow, get_row
from llm_studio.studio.descriptions import Experiment
from llm_studio.studio.resource import StudioResource
from llm_studio.studio.submissions import TrainingData
from llm_studio.utils.folders import remove_folder

PAUSE_AT = 1 / 3  # The share of its steps after which a trial is compared with the others.
_PARALLEL_ON_A_CLUSTER = 4


class Trials(StudioResource):
    def submit(self, search_id: int, plan: SearchPlan, data: TrainingData, trial: Trial) -> int:
        values = trial_values(plan.values(), plan.space.objective, trial.settings if trial.number > 1 else {})
        planned = self._studio.submissions.plan_on(with_overrides(values, {"training.pause_at": PAUSE_AT}), data, {})
        suffix = f", trial {trial.number} of search {search_id}"
        name = str(planned.configs[0].name)[: MAX_NAME_LENGTH - len(suffix)] + suffix
        configs = [planned.configs[0].model_copy(update={"name": name})]
        return self._studio.submissions.submit(replace(planned, configs=configs, search_id=search_id))[0]

    def of_search(self, search_id: int) -> dict[int, Experiment]:
        return {each.id: each for each in self._studio.experiments.select(ExperimentRow.search_id == search_id)}

    def count_slots(self, config: Config) -> int:
        """Returns how many trials can run at once."""
        if config.hardware.cluster:
            return _PARALLEL_ON_A_CLUSTER
        devices, count = find_eligible_devices(ResourceRequest.from_hardware(config.hardware), self._supervisor.gpus())
        return max(1, len(devices) // count)

    def resume(self, experiment_id: int) -> None:
        with self._workspace.write() as session:
            self._studio.experiments.requeue(session, get_row(session, ExperimentRow, experiment_id))
        self._supervisor.ensure_running()

    def stop(self, experiment_id: int, message: str) -> None:
        with self._workspace.write() as session:
            if (job := get_row(session, ExperimentRow, experiment_id).job).status in ACTIVE_STATUSES:
                self._queue.stop(job, at_once=True, message=message)

    def clear_pause(self, experiment_id: int) -> None:
        """Takes the pause out of the run's config, which then trains the same weights in one go."""
        run = self._workspace.run(experiment_id)
        training = (config := run.config()).training.model_copy(update={"pause_at": None})
        run.write_config(config.model_copy(update={"training": training}), self._workspace.home)

    def free_weights(self, experiment_id: int) -> bool:
        """Returns False if it must be tried again, since a job is using the run. One that is served stays whole."""
        run = self._workspace.run_folder(experiment_id)
        in_use = select(JobRow.id).where(JobRow.experiment_id == experiment_id, JobRow.status.in_(ACTIVE_STATUSES))
        with self._workspace.write() as session:
            if session.scalar(in_use):
                return False
            has_files = run.weights_folder() or run.checkpoints.is_dir()
            if run.path.is_dir() and not self._studio.aliases.load().pointing_to(experiment_id):
                if has_files or run.metadata().trained_steps:
                    self._queue.clean_up_cluster(session, run)
                run.remove_weights()
                for export_format in FORMATS.values():
                    remove_folder(export_format.folder(run))
        return True

    def make_listed(self, experiment_id: int) -> None:
        """Makes the winner an ordinary experiment, which is listed, and outlives its search."""
        with self._workspace.write() as session:
            row = get_row(session, ExperimentRow, experiment_id)
            row.search_id = None
            self._workspace.save_entry(row)

    def keep_queue_running(self) -> None:
        self._supervisor.ensure_running(eager=False)
