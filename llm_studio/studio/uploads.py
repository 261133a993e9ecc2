"""Uploaded files, until they become datasets. The browser knows them by an opaque id, never by a path."""

import io
import re
import secrets
import shutil
import threading
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

from llm_studio.data.audit import read_tables
from llm_studio.data.parts import DatasetPart
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.readers.sources import read_table
from llm_studio.data.table import Table, from_records
from llm_studio.data.versions import DatasetVersion, Tables
from llm_studio.errors import InputError, NotFoundError
from llm_studio.jobs import processes
from llm_studio.records.record import Record
from llm_studio.settings.config import HUB_PREFIX, ReadingSettings
from llm_studio.settings.loading import read_config_text
from llm_studio.store.names import MAX_NAME_LENGTH
from llm_studio.studio.descriptions import Dataset, describe_dataset
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.folders import remove_folder, scratch_folder
from llm_studio.utils.subprocesses import call_in_subprocess

_TTL_SECONDS = 24 * 3600
_INFO = "upload.info"
_KEPT = "kept"  # No file that a user sends is stored under this name.
_UNFINISHED = "unfinished uploads"  # The name of a draft.
_GONE = "That upload is gone. Upload the file again."


class _UploadInfo(Record):
    name: str  # As the user knows the file.
    source: str  # A file in the upload's folder, or a Hub dataset.


class Uploads(StudioResource):
    def receive(self, name: str, content: IO[bytes]) -> str:
        """Stores a file and returns its id. A failed upload leaves nothing behind."""
        name = PurePosixPath(name.replace("\\", "/")).name[-MAX_NAME_LENGTH:].strip() or "upload"
        suffix = re.search(r"(\.[a-z]{1,8})?(\.gz)?$", name.lower())
        return self._add(_UploadInfo(name=name, source=f"upload{suffix[0] if suffix else ''}"), content)

    def keep(self, content: bytes) -> str:
        """Stores what the studio has checked, for as long as an upload, and returns its id."""
        return self._add(_UploadInfo(name="", source=_KEPT), io.BytesIO(content))

    def kept_file(self, upload_id: str) -> Path:
        if self._info(upload_id).source != _KEPT:
            raise NotFoundError(_GONE)
        return self.file(upload_id)

    def from_hub(self, name: str) -> str:
        name = re.sub(r"^(hf://|https://huggingface\.co/)?(datasets/)?", "", name.strip())
        return self._add(_UploadInfo(name=name[:MAX_NAME_LENGTH], source=HUB_PREFIX + name), None)

    def name(self, upload_id: str) -> str:
        return self._info(upload_id).name

    def file(self, upload_id: str) -> Path:
        if self.is_on_the_hub(upload_id):
            raise NotFoundError(_GONE)
        return self._folder(upload_id) / self._info(upload_id).source

    def exists(self, upload_id: str) -> bool:
        try:
            self._info(upload_id)
        except InputError:
            return False
        return True

    def is_on_the_hub(self, upload_id: str) -> bool:
        return self._info(upload_id).source.startswith(HUB_PREFIX)

    def fetch(self, upload_id: str, split: str | None, cancelled: threading.Event) -> list[str]:
        """Downloads a split of a Hub dataset. Returns the splits instead, if one must be chosen."""
        request = {"name": self._info(upload_id).source.removeprefix(HUB_PREFIX), "split": split}
        environment = processes.build_environment(self._workspace)
        return call_in_subprocess(
            "llm_studio.data.readers.hub", request, "downloads the dataset", environment, cancelled
        )

    def take_config(self, upload_id: str) -> tuple[str, str]:
        """Returns a config file's name and text, and deletes it, since it may hold a token."""
        info = self._info(upload_id)
        try:
            return info.name, read_config_text(self._folder(upload_id) / info.source, info.name)
        finally:
            self.discard(upload_id)

    def table(self, upload_id: str, options: FileOptions | None = None) -> Table:
        info = self._info(upload_id)
        source = info.source if info.source.startswith(HUB_PREFIX) else self._folder(upload_id) / info.source
        table = read_table(source, options, self._hub_token(), info.name)
        return replace(table, folder=None)  # An upload's cells must not name files on this machine.

    def tables(
        self, upload_id: str, validation_id: str | None, reading: ReadingSettings, max_rows: int | None = None
    ) -> Tables:
        return read_tables(upload_id, validation_id, reading, self.table, max_rows)

    def infer_reading_settings(self, dataset_id: int, table: Table, given: ReadingSettings) -> ReadingSettings:
        return self._store.infer_reading(dataset_id, table, given)

    def save(self, version: DatasetVersion, name: str) -> Dataset:
        return describe_dataset(self._workspace, self._store.save(version, name))

    def append(self, dataset_id: int, addition: DatasetVersion) -> Dataset:
        return describe_dataset(self._workspace, self._store.append(dataset_id, addition))

    def read_again(self, parent: Dataset, part: DatasetPart, reading: DatasetVersion) -> Dataset:
        """Saves a table as mapped again. A lone one that was never trained on is split anew, in case it was misread."""
        folder = self._workspace.dataset(parent.id)
        is_alone = len(folder.parts()) == 1
        keeps_split = not is_alone or self._store.is_used(parent.id)
        version = folder.version().replace_part(part, reading, folder.tables, keeps_split=keeps_split)
        change = "Columns mapped again" if is_alone else f"Columns of {part.name} mapped again"
        return describe_dataset(self._workspace, self._store.save(version, parent.name, parent.id, change))

    def save_lines(self, text: str) -> Dataset:
        """Saves pasted prompts, one a line, as a dataset."""
        if not text.strip():
            raise InputError("Paste your prompts first, one a line.")
        table = from_records(enumerate(({"prompt": line.strip()} for line in text.split("\n")), 1), "the pasted lines")
        return self.save(DatasetVersion.from_tables(table), "Pasted prompts")

    def mark_unfinished(self, upload_id: str, dataset_id: int | None = None) -> None:
        """Notes that the current user has a table to map, as a new dataset or as an addition to `dataset_id`."""
        self._studio.drafts.save(_UNFINISHED, self.unfinished() | {upload_id: dataset_id})

    def mark_finished(self, upload_id: str) -> None:
        self._studio.drafts.save(_UNFINISHED, {key: to for key, to in self.unfinished().items() if key != upload_id})

    def unfinished(self) -> dict[str, int | None]:
        return {key: to for key, to in self._studio.drafts.get(_UNFINISHED).items() if self.exists(key)}

    def discard(self, upload_id: str) -> None:
        remove_folder(self._folder(upload_id))

    def clear_abandoned(self) -> None:
        """Deletes uploads after a day. Until then, the browser's Back button can return to their columns."""
        for folder in self._workspace.abandoned_uploads(_TTL_SECONDS):
            remove_folder(folder)

    def _add(self, info: _UploadInfo, content: IO[bytes] | None) -> str:
        self.clear_abandoned()
        with scratch_folder(self._workspace.uploads) as draft:
            info.write(draft / _INFO)
            if content:
                with (draft / info.source).open("wb") as file:
                    shutil.copyfileobj(content, file)
            return draft.rename(draft.with_name(secrets.token_hex(16))).name

    def _folder(self, upload_id: str) -> Path:
        if not re.fullmatch("[0-9a-f]{32}", upload_id):
            raise NotFoundError(_GONE)
        return self._workspace.uploads / upload_id

    def _info(self, upload_id: str) -> _UploadInfo:
        if (info := _UploadInfo.read(self._folder(upload_id) / _INFO)) is None:
            raise NotFoundError(_GONE)
        return info
