"""A training run's folder."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from llm_studio.errors import InputError
from llm_studio.files import read_json, read_lines, read_tail, replacing, write_json, write_lines
from llm_studio.records.job_folder import JobFolder
from llm_studio.settings.config import PATH_KEYS, Config
from llm_studio.settings.loading import load_config

FORMAT_VERSION = 1


class RunFolder(JobFolder):
    """An experiment's folder. documentation/api.md lists its entries."""

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def samples_file(self) -> Path:
        return self.path / "samples.jsonl"

    @property
    def held_out_file(self) -> Path:
        return self.path / "held_out.jsonl"

    @property
    def report_file(self) -> Path:
        return self.path / "report.json"

    @property
    def reference_file(self) -> Path:
        return self.path / "reference.json"

    @property
    def probes_file(self) -> Path:
        return self.path / "probes.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def merged(self) -> Path:
        return self.path / "merged"

    def config(self) -> Config:
        if not self.config_file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.yaml.")
        self.facts()
        return load_config(self.config_file)

    def write_config(self, config: Config, home: Path | None = None) -> None:
        """Paths inside `home` are written as relative ones, so that a workspace can be moved."""
        paths = {f"{section}.{key}": getattr(getattr(config, section), key) for section, key in PATH_KEYS}
        inside = {key: path for key, path in paths.items() if home and path and Path(path).is_relative_to(home)}
        relative = {
            key: f"./{os.path.relpath(path, self.path)}".replace("./..", "..", 1) for key, path in inside.items()
        }
        with replacing(self.config_file) as file:
            file.write(config.to_yaml(relative).encode())

    def facts(self) -> dict[str, Any]:
        """What the run was made from and how it ran: hashes, versions, counts, layout and notes."""
        facts = read_json(self.path / "run.json") or {}
        if facts.get("format", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer release. Upgrade Preference Studio to open it.")
        return facts

    def record(self, **facts: Any) -> None:
        write_json(self.path / "run.json", {"format": FORMAT_VERSION, **self.facts(), **facts})

    def report(self) -> dict[str, Any] | None:
        return read_json(self.report_file)

    def training_seconds(self) -> float | None:
        """Up to the last step or evaluation, without the time spent stopped."""
        found = re.findall(r'"elapsed": ([\d.]+),', read_tail(self.metrics_file, 4000))
        return float(found[-1]) if found else None

    def weights(self) -> Path | None:
        """The trained adapter, or the whole model when all weights were trained."""
        return next((path for name in ("adapter", "model") if (path := self.path / name).is_dir()), None)

    def require_weights(self) -> Path:
        if (weights := self.weights()) is None:
            raise InputError("This experiment has no trained weights yet. Let it finish, or stop it after a step.")
        return weights

    def early_stop_message(self) -> str:
        if any(self.checkpoints.glob("[!.]*")):
            return "Stopped. Resuming goes on from the last checkpoint."
        return "Stopped before anything was saved. Resuming starts from the first step."

    def discard_merged(self) -> None:
        shutil.rmtree(self.merged, ignore_errors=True)

    def sync_logs(self) -> None:
        """Make the logged steps survive a power cut, before a checkpoint counts on them."""
        for path in (self.metrics_file, self.samples_file):
            with path.open("ab") as file:
                os.fsync(file.fileno())

    def rewind(self, step: int) -> None:
        """Drop what was logged after `step`, which a resumed run will log again."""
        for path in (self.metrics_file, self.samples_file):
            write_lines(path, [line for line in read_lines(path) if line["step"] <= step])
        if (self.report() or {}).get("step", step) > step:
            self.report_file.unlink()
            self.held_out_file.unlink(missing_ok=True)
