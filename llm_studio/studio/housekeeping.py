"""The workspace's secrets, its theme and its use of the disk."""

import os
import secrets
import shutil
from pathlib import Path

from huggingface_hub import constants

from llm_studio.errors import InputError
from llm_studio.files import folder_size, read_json, write_json
from llm_studio.records.run_folder import RunFolder
from llm_studio.store.workspace import Workspace
from llm_studio.studio.experiments import Experiments
from llm_studio.studio.uploads import Uploads


class Housekeeping:
    def __init__(self, workspace: Workspace, experiments: Experiments, uploads: Uploads) -> None:
        self._workspace, self._experiments, self._uploads = workspace, experiments, uploads

    def login_token(self) -> str:
        """It lasts across restarts, so that open tabs and bookmarks go on working."""
        if fixed := os.environ.get("LLM_STUDIO_TOKEN"):
            return fixed
        token = self._workspace.secret("login_token") or secrets.token_urlsafe(24)
        self._workspace.set_secret("login_token", token)
        return token

    def has_hub_token(self) -> bool:
        return bool(self._workspace.secret("hub_token"))

    def set_hub_token(self, token: str | None) -> None:
        if token is not None and not (token.isascii() and token.isprintable() and token and " " not in token):
            raise InputError(
                "That is not a Hub token. Paste one from huggingface.co/settings/tokens; it starts with hf_."
            )
        self._workspace.set_secret("hub_token", token)

    def theme(self) -> str:
        return read_json(self._workspace.home / "theme.json") or "light"

    def set_theme(self, theme: str) -> None:
        write_json(self._workspace.home / "theme.json", theme, durable=False)

    def disk_use(self) -> dict[str, int]:
        """In bytes. `spare` is the part of the workspace that `free_space` deletes."""
        home = self._workspace.home
        return {
            "datasets": folder_size(home / "datasets"),
            "experiments": folder_size(home / "experiments"),
            "models": folder_size(Path(constants.HF_HUB_CACHE)),
            "spare": sum(map(folder_size, self._spare())),
            "free": shutil.disk_usage(home).free,
        }

    def free_space(self) -> None:
        for folder in self._spare():
            shutil.rmtree(folder, ignore_errors=True)

    def _spare(self) -> list[Path]:
        """What can be made again or is no longer needed. Stopped and failed runs keep their checkpoints."""
        folders = [self._workspace.home / "cache", *self._uploads.older_than(3600)]
        for experiment in self._experiments.list(status="finished"):
            run = RunFolder(experiment.folder)
            in_use = self._workspace.task_folder(experiment.id, "push").alive()
            folders += [run.checkpoints] if in_use else [run.checkpoints, run.merged]
        return folders
