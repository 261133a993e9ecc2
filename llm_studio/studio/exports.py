"""Taking a trained model away. Merging and pushing are queued jobs."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import get_token

from llm_studio.errors import InputError, RunError
from llm_studio.export import bundle
from llm_studio.jobs.supervisor import Supervisor
from llm_studio.store.tables import ACTIVE
from llm_studio.studio.experiments import Experiments


class Exports:
    """A `format` is `adapter` (the whole model, when all weights were trained) or `merged`."""

    def __init__(self, experiments: Experiments, supervisor: Supervisor) -> None:
        self._experiments, self._supervisor, self._queue = experiments, supervisor, supervisor.queue

    def status(self, experiment_id: int) -> dict[str, Any]:
        """The verification of each format that exists, and how the `merge` and `push` jobs stand."""
        run = self._experiments._run(experiment_id)
        folders = {"adapter": run.weights(), "merged": run.merged}
        found: dict[str, Any] = {name: folder and bundle.verification(folder) for name, folder in folders.items()}
        for kind in ("merge", "push"):
            task = self._queue.task(experiment_id, kind)
            phase = self._supervisor.workspace.task_folder(experiment_id, kind).progress().get("phase", "")
            found[kind] = task and {"status": task.status, "message": task.message or phase}
        return found

    def merge(self, experiment_id: int, *, wait: bool = False) -> None:
        """Make the `merged` format."""
        run = self._experiments._run(experiment_id)
        if run.require_weights().name != "adapter":
            raise InputError("This experiment trained all weights, so there is nothing to merge. Download the model.")
        self._start(experiment_id, "merge", {"run": str(run.path)}, wait)

    def push(
        self, experiment_id: int, repository: str, format: str = "adapter", *, private: bool = True, wait: bool = False
    ) -> None:
        """Upload to the Hugging Face Hub."""
        if not re.fullmatch(r"([A-Za-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]{0,95}", repository, re.ASCII):
            raise InputError("A repository is named OWNER/NAME, in letters, digits, dots, dashes and underscores.")
        if not (self._supervisor.workspace.secret("hub_token") or get_token()):
            raise InputError("Pushing needs a Hub token with write access. Save one in Settings, or set HF_TOKEN.")
        request = {"folder": str(self._folder(experiment_id, format)), "repository": repository, "private": private}
        self._start(experiment_id, "push", request, wait)

    def stream(self, experiment_id: int, format: str = "adapter") -> Iterator[bytes]:
        """A zip, piece by piece."""
        return bundle.zip_stream(self._folder(experiment_id, format))

    def save(self, experiment_id: int, path: str | Path, format: str = "adapter") -> Path:
        """Write a zip if `path` ends in .zip, and otherwise a folder. Merges first if need be."""
        bundle.check_target(target := Path(path).expanduser())
        if format == "merged" and not self.status(experiment_id)["merged"]:
            self.merge(experiment_id, wait=True)
        return bundle.save(self._folder(experiment_id, format), target)

    def _folder(self, experiment_id: int, format: str) -> Path:
        run = self._experiments._run(experiment_id)
        if format not in ("adapter", "merged"):
            raise InputError(f"Unknown format '{format}'. Choose adapter or merged.")
        if self._experiments.get(experiment_id).active:
            raise InputError("The experiment has not ended. Let it finish, or stop it.")
        if format == "merged" and not run.merged.is_dir():
            raise InputError("There is no merged model yet. Merge the adapter first.")
        return bundle.require_verified(run.merged if format == "merged" else run.require_weights())

    def _start(self, experiment_id: int, kind: str, request: dict[str, Any], wait: bool) -> None:
        if not self._queue.add_task(experiment_id, kind, request) and kind == "push":
            raise InputError("A push of this experiment is under way. Wait for it to end.")
        self._supervisor.ensure_running()
        while wait and (task := self._queue.task(experiment_id, kind)) and task.status != "finished":
            if task.status not in ACTIVE:
                raise RunError(task.message)
            self._supervisor.ensure_running(eager=False)
            time.sleep(0.2)
