"""A training run's folder."""

import os
import shutil
from pathlib import Path

from llm_studio.errors import ONLY_SCORES, InputError, MissingFilesError
from llm_studio.migrations.results import read_report_json
from llm_studio.migrations.run_config import read_run_config
from llm_studio.models.ref import ModelRef
from llm_studio.records.clusters import RemoteJob
from llm_studio.records.job_folder import FolderEntry
from llm_studio.records.results import HeldOutResult, MetricsLine, Report, SampleAnswer, SamplesLine
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.records.run_metadata import RunMetadata
from llm_studio.records.verification import VerificationProbe
from llm_studio.settings.config import Config, DeviceSettings
from llm_studio.settings.loading import load_config
from llm_studio.settings.rules import Rule
from llm_studio.utils.files import atomic_write, link_or_copy, read_json, read_json_lines, read_tail, write_json_lines
from llm_studio.utils.folders import clear_partial, recover_folder, remove_folder

ENTRY_FILE = "entry.json"
STARTING_WEIGHTS = {"name": "starting_model", "adapter": "starting_adapter"}  # Linked-in folders, by model setting.
BASE_MODELS = "models"  # It holds the copy of a model that no run has tuned, under its own name.
_WEIGHTS_FOLDERS = ("adapter", "model")


class RunFolder(ResultsFolder):
    """An experiment's folder. documentation/api.md lists its entries."""

    config_file = FolderEntry("config.yaml")
    metrics_file = FolderEntry("metrics.jsonl")
    samples_file = FolderEntry("samples.jsonl")
    held_out_file = FolderEntry("held_out.jsonl")
    reference_file = FolderEntry("reference.json")
    probes_file = FolderEntry("probes.json")
    votes_file = FolderEntry("votes.jsonl")
    cards_file = FolderEntry("cards.jsonl")
    history_file = FolderEntry("history.json")  # The training history of its own weights.
    start_history_file = FolderEntry("start_history.json")  # That of the weights that it began with.
    training_keys_file = FolderEntry("training_keys.json")  # The keys of the examples on the training side.
    checkpoints = FolderEntry("checkpoints")
    unscaled_adapter = FolderEntry("unscaled_adapter")  # In a run at another strength: the adapter as it was trained.

    def subfolder(self, name: str) -> Path:
        """Returns the path of a subfolder that is only ever replaced whole, after finishing an interrupted swap."""
        return recover_folder(self.path / name)

    def require_config(self) -> None:
        if not self.config_file.is_file():
            raise MissingFilesError(f"{self.config_file} is missing. Restore it, or delete the run.")

    def config(self) -> Config:
        self.require_config()
        self.metadata()  # Refuses a newer format.
        return load_config(read_run_config(self.config_file))

    def write_config(self, config: Config, home: Path | None = None) -> None:
        """Writes config.yaml, with paths inside `home` made relative, so that a workspace can be moved."""
        relative = {
            key: f"./{os.path.relpath(path, self.path)}".replace("./..", "..", 1)
            for key, path in config.paths().items()
            if home and Path(path).is_relative_to(home)
        }
        with atomic_write(self.config_file) as file:
            file.write(config.to_yaml(relative).encode())

    def local_device(self) -> DeviceSettings:
        """Returns the device for later work with its weights. That of a run from another machine may not be here."""
        hardware = self.config().hardware
        if (hardware.cluster or self.metadata().is_imported) and hardware.device != "cpu":
            return DeviceSettings()
        return DeviceSettings(device=hardware.device, precision=hardware.precision)

    def link_weights(self, key: str, source: str | None) -> str | None:
        """Returns the path for a model setting. Another experiment's weights are linked in, so that it can change."""
        if not source or not Path(source).is_relative_to(self.path.parent):
            return source
        is_untuned = Path(source).parent.name == BASE_MODELS
        target = Path(BASE_MODELS, Path(source).name) if is_untuned else STARTING_WEIGHTS[key]
        return str(shutil.copytree(source, self.path / target, copy_function=link_or_copy))

    def with_linked_weights(self, config: Config) -> Config:
        """Returns the config with any starting weights of another experiment linked into this folder."""
        weights = {key: self.link_weights(key, getattr(config.model, key)) for key in STARTING_WEIGHTS}
        return config.model_copy(update={"model": config.model.model_copy(update=weights)})

    def latest_rules(self) -> list[Rule]:
        """Returns the rules that were last applied to its answers, or else its config's."""
        return self.rules().rules if self.rules_file.exists() else self.config().rules

    def name(self) -> str | None:
        """Returns the experiment's latest name, which a workspace keeps beside its run."""
        return (read_json(self.path / ENTRY_FILE) or {}).get("name") or self.config().name

    def metadata(self) -> RunMetadata:
        return RunMetadata.read(self.path / "run.json") or RunMetadata()

    def update_metadata(self, **changes: object) -> None:
        self.metadata().with_changes(**changes).write(self.path / "run.json")

    def report(self) -> Report | None:
        return Report.parse(read_report_json(self.report_file), self.report_file)

    def held_out(self) -> list[HeldOutResult]:
        return HeldOutResult.read_jsonl(self.held_out_file)

    def samples(self) -> dict[int, list[SampleAnswer]]:
        """Returns the sample answers by step. Step 0 is the starting model."""
        return {line.step: line.samples for line in SamplesLine.read_jsonl(self.samples_file)}

    def probes(self) -> list[VerificationProbe]:
        if (probes := read_json(self.probes_file)) is None:
            raise MissingFilesError(f"{self.probes_file} is missing, so no export can be verified. Resume the run.")
        return [VerificationProbe.model_validate(probe) for probe in probes]

    def training_seconds(self) -> float | None:
        """Returns the time up to the last step or evaluation, without the time spent stopped."""
        complete_lines = read_tail(self.metrics_file, 4000).split("\n")[:-1]
        return MetricsLine.model_validate_json(complete_lines[-1]).elapsed if complete_lines else None

    def starting_model(self) -> ModelRef:
        """Returns the model that the run started from, with the chat template that it was trained with."""
        metadata, weights = self.metadata(), self.weights_folder()
        if not metadata.data_hash:
            raise MissingFilesError(f"{self.path / 'run.json'} is missing, so the run's starting model is not known.")
        start = ModelRef.from_settings(self.config().model)
        start = start.with_changes(revision=metadata.revision, kind=metadata.model_kind)
        return start.with_changes(tokenizer=str(weights), chat_template=None, thinking="auto") if weights else start

    def tuned_model(self, export: Path | None = None) -> ModelRef:
        """Returns the trained weights, or another export of them, as any other program would load them."""
        folder = export or self.require_weights()
        start = self.starting_model()
        if (folder / "adapter_config.json").exists():
            return start.with_changes(adapter=str(folder), tokenizer=str(folder))
        return ModelRef(base=str(folder), **start.model_dump(include={"kind", "trust_remote_code", "split_images"}))

    def is_reward_model(self) -> bool:
        return self.metadata().model_kind == "reward"

    def require_generative(self) -> None:
        if self.is_reward_model():
            raise InputError(ONLY_SCORES.format("This experiment"))

    def weights_folder(self) -> Path | None:
        """Returns the folder of the trained adapter, or of the whole model when all weights were trained."""
        return next(filter(Path.is_dir, map(self.subfolder, _WEIGHTS_FOLDERS)), None)

    def require_weights(self) -> Path:
        if weights := self.weights_folder():
            return weights
        if self.metadata().trained_steps:
            raise MissingFilesError(
                f"The trained weights are missing from {self.path}. Restore them, or delete the run."
            )
        raise InputError("This experiment has no trained weights yet. Let it finish, or stop it after a step.")

    def remove_weights(self) -> None:
        """Deletes the trained weights and the checkpoints. The results stay."""
        self.update_metadata(trained_steps=None)
        for name in (*_WEIGHTS_FOLDERS, self.checkpoints.name):
            remove_folder(self.path / name)

    def describe_resume_point(self) -> str:
        if (remote := RemoteJob.load(self)) and remote.attempt:
            return f"Stopped. Resuming goes on from the last checkpoint on {remote.cluster.name}, if there is one."
        if any(self.checkpoints.glob("[!.]*")):
            return "Stopped. Resuming goes on from the last checkpoint."
        return "Stopped before anything was saved. Resuming starts from the first step."

    def remove_partial_files(self) -> None:
        """Removes what a killed run was writing."""
        for name in _WEIGHTS_FOLDERS:
            clear_partial(self.path / name)
        for draft in self.checkpoints.glob(".*.partial"):
            draft.unlink()

    def sync_logs(self) -> None:
        """Makes the logged steps survive a power cut, before a checkpoint counts on them."""
        for path in (self.metrics_file, self.samples_file):
            with path.open("ab") as file:
                os.fsync(file.fileno())

    def discard_after_step(self, step: int) -> None:
        """Drops what was logged after `step`, which a resumed run will log again."""
        for path in (self.metrics_file, self.samples_file):
            write_json_lines(path, [line for line in read_json_lines(path) if line["step"] <= step])
        if (report := self.report()) and report.step > step:
            answer_files = (self.generations_file, self.answers_file, self.checks_file)
            for path in (self.report_file, self.held_out_file, *answer_files):
                path.unlink(missing_ok=True)
