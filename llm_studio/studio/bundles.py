"""Training on any other machine: making a bundle, and importing its run."""

import secrets
from collections.abc import Iterator
from pathlib import Path

from llm_studio.bundles.contents import JOB_SCRIPT, is_hub_judge, list_bundle
from llm_studio.bundles.importer import RunImporter, remember_models
from llm_studio.data import dataset_files
from llm_studio.data.run_history import model_history
from llm_studio.engines.slurm import SlurmJob
from llm_studio.errors import InputError
from llm_studio.export import archive
from llm_studio.models.hardware import Machine
from llm_studio.models.ref import ModelRef, public_name
from llm_studio.records.record import Record
from llm_studio.records.specs import TrainSpec
from llm_studio.settings.config import Config
from llm_studio.settings.loading import ConfigSource, read_config_values
from llm_studio.store.names import MAX_NAME_LENGTH, validate_name
from llm_studio.store.recovery import restore_status_from_folder
from llm_studio.store.tables import ExperimentRow, JobRow
from llm_studio.studio.descriptions import Experiment
from llm_studio.studio.permissions import require_allowed_model
from llm_studio.studio.resource import StudioResource
from llm_studio.studio.submissions import DatasetChoice
from llm_studio.training import preflight
from llm_studio.utils.folders import scratch_folder


class PlannedBundle(Record):
    config: Config
    dataset_id: int
    warnings: list[str]


class Bundles(StudioResource):
    def save(
        self, config: ConfigSource, path: str | Path, dataset: DatasetChoice = None, *, plan_for: str | None = None
    ) -> list[str]:
        """Write a folder that trains on any machine, or a zip if `path` ends in .zip. Returns the warnings.

        `plan_for` is that machine's cards, such as "4x80", which the settings are then checked against.
        """
        archive.check_target(target := Path(path).expanduser())
        planned = self.plan(config, dataset, plan_for)
        archive.save_files(self._list_files(planned), target)
        return planned.warnings

    def import_run(self, path: str | Path, *, trust_remote_code: bool = False) -> Experiment:
        """Make an experiment of a run's folder, of a bundle that was trained, or of a zip of either."""
        require_allowed_model(trust_remote_code)
        with scratch_folder(self._workspace.uploads) as scratch:
            source, home = Path(path).expanduser().resolve(), self._workspace.home
            importer = RunImporter(source, scratch, home, trust_remote_code=trust_remote_code)
            config, weights = importer.config, importer.find_starting_weights()
            name = validate_name(config.name or f"{public_name(config.model.name)} with {config.objective.label}")
            dataset_id = self._find_dataset(importer.metadata.dataset_hash)
            if not dataset_id and (version := importer.read_dataset()):
                with importer.clear_errors():
                    dataset_id = self._store.save(version, f"Data of {name}"[:MAX_NAME_LENGTH]).id
            with self._workspace.write_with_folders() as (session, created), importer.clear_errors():
                run = self._workspace.run_folder(experiment_id := self._workspace.new_id(session, ExperimentRow))
                run.path.mkdir()
                created.append(run.path)
                dataset = self._workspace.dataset_folder(dataset_id) if dataset_id else None
                config = importer.write(run, name, dataset, weights)
                job_id = self._workspace.new_id(session, JobRow)
                job = self._queue.add(session, job_id, TrainSpec(), run.path, experiment_id)
                restore_status_from_folder(self._workspace, job)
                self._workspace.add_experiment(session, experiment_id, config, dataset_id, job)
        self._log(f"imported experiment #{experiment_id} {name}", f"experiment/{experiment_id}")
        return self._studio.experiments.get(experiment_id)

    def plan(self, config: ConfigSource, dataset: DatasetChoice, plan_for: str | None) -> PlannedBundle:
        """Checks the settings, and stores their data as a dataset, which the run finds again when it is imported."""
        cards = None if plan_for is None else Machine.with_cards(plan_for)

        def find_machine(settings: Config) -> Machine | None:
            return cards or (self._studio.clusters.machine(settings) if settings.hardware.cluster else None)

        if cards:
            config = preflight.with_all_cards(read_config_values(config), cards)
        submission = self._studio.submissions.plan(config, dataset, {}, find_machine)
        (settings,) = submission.configs
        if settings.judge.is_local and not is_hub_judge(settings.judge):
            raise InputError(
                f"{settings.judge.title} is on this machine alone. Clear the judge, and ask it after the import."
            )
        dataset_id = self._studio.submissions.save_data(submission.data)
        return PlannedBundle(config=settings, dataset_id=dataset_id, warnings=submission.warnings)

    def keep(self, planned: PlannedBundle) -> str:
        """Keeps a bundle's plan for a day, as an upload is kept, and returns the id by which it is downloaded."""
        return self._studio.uploads.keep(planned.model_dump_json().encode())

    def stream(self, bundle_id: str) -> tuple[str, Iterator[bytes]]:
        """Returns a bundle's name, and the chunks of its zip."""
        if (planned := PlannedBundle.read(self._studio.uploads.kept_file(bundle_id))) is None:
            raise InputError("That is not the id of a bundle. Make the bundle again.")
        return str(planned.config.name), archive.zip_stream(self._list_files(planned))

    def _list_files(self, planned: PlannedBundle) -> archive.Files:
        config, token = planned.config, self._hub_token()
        start = model_history(ModelRef.from_settings(config.model))
        files = list_bundle(config, self._workspace.dataset(planned.dataset_id), start, token)
        remember_models(config, start, self._workspace.home, token)
        cluster = self._studio.clusters.load().get(name).settings if (name := config.hardware.cluster) else None
        hardware = cluster.resolve_device(config.hardware) if cluster else config.hardware
        return files | {JOB_SCRIPT: SlurmJob.training_script(cluster, hardware, f"bundle-{secrets.token_hex(4)}")}

    def _find_dataset(self, dataset_hash: str | None) -> int:
        """Returns the id of the dataset that has this hash, or else 0, which none has."""
        for dataset in self._studio.datasets.list() if dataset_hash else ():
            train_file = self._workspace.dataset_folder(dataset.id).path / dataset_files.TRAIN_FILE
            if dataset_files.hash_stored_examples(train_file) == dataset_hash:
                return dataset.id
        return 0
