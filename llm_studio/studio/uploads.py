"""Files on their way to becoming datasets. The browser knows them by an opaque id, never by a path."""

import re
import secrets
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

from llm_studio.data.audit import read_tables
from llm_studio.data.dataset_folder import DatasetFolder, Recipe
from llm_studio.data.readers.sources import read_table
from llm_studio.data.table import Table
from llm_studio.errors import NotFoundError
from llm_studio.files import read_json, write_json
from llm_studio.settings.config import HUB_PREFIX, ReadingSettings
from llm_studio.store.workspace import Workspace
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.records import MAX_NAME, Dataset

_KEPT_SECONDS = 24 * 3600


class Uploads:
    def __init__(self, workspace: Workspace, datasets: Datasets) -> None:
        self._workspace, self._datasets = workspace, datasets

    def receive(self, name: str, content: IO[bytes]) -> str:
        name = PurePosixPath(name.replace("\\", "/")).name[-MAX_NAME:].strip() or "upload"
        suffix = re.search(r"(\.[a-z]{1,8})?(\.gz)?$", name.lower())
        source = f"upload{suffix[0] if suffix else ''}"
        folder = self._new(name, source)
        with (folder / source).open("wb") as file:
            shutil.copyfileobj(content, file)
        return folder.name

    def from_hub(self, name: str) -> str:
        name = re.sub(r"^(hf://|https://huggingface\.co/)?(datasets/)?", "", name.strip())
        return self._new(name[:MAX_NAME], HUB_PREFIX + name).name

    def name(self, upload_id: str) -> str:
        return read_json(self._folder(upload_id) / "upload.info")["name"]

    def table(self, upload_id: str, sheet: str | None = None) -> Table:
        folder = self._folder(upload_id)
        info = read_json(folder / "upload.info")
        source = info["source"] if info["source"].startswith(HUB_PREFIX) else folder / info["source"]
        table = read_table(source, sheet, self._workspace.secret("hub_token"), info["name"])
        return replace(table, folder=None)  # An upload's cells must not name files on this machine.

    def recipe(self, upload_id: str, validation_id: str | None, reading: ReadingSettings) -> Recipe:
        return Recipe(*read_tables(upload_id, validation_id, reading, self.table), reading)

    def version(self, dataset_id: int) -> DatasetFolder:
        return self._datasets._version(dataset_id)

    def keep(self, recipe: Recipe, name: str, parent: Dataset | None = None) -> Dataset:
        return self._datasets._store(recipe, name, parent, "Columns mapped again" if parent else "")

    def discard(self, upload_id: str) -> None:
        shutil.rmtree(self._folder(upload_id))

    def older_than(self, seconds: float) -> list[Path]:
        """An upload outlives its import, so that the browser's Back button can return to its columns."""
        found = []
        for folder in (self._workspace.home / "uploads").iterdir():
            with suppress(FileNotFoundError):  # Another import's scratch folder.
                if folder.stat().st_mtime < time.time() - seconds:
                    found.append(folder)
        return found

    def _new(self, name: str, source: str) -> Path:
        for old in self.older_than(_KEPT_SECONDS):
            shutil.rmtree(old, ignore_errors=True)
        (folder := self._workspace.home / "uploads" / secrets.token_hex(16)).mkdir()
        write_json(folder / "upload.info", {"name": name, "source": source})
        return folder

    def _folder(self, upload_id: str) -> Path:
        folder = self._workspace.home / "uploads" / upload_id
        if not re.fullmatch("[0-9a-f]{32}", upload_id) or not folder.is_dir():
            raise NotFoundError("That upload is gone. Upload the file again.")
        return folder
