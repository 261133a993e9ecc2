"""The sources that the column mapping page reads and saves: an upload, a Hub dataset, or a dataset's own table."""

import threading

from llm_studio.data.readers.encodings import decode_again
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.table import Table
from llm_studio.data.versions import DatasetVersion, Tables
from llm_studio.errors import NotFoundError
from llm_studio.settings.config import ReadingSettings
from llm_studio.studio import Studio
from llm_studio.studio.descriptions import Dataset


class UploadSource:
    """An upload or a Hub dataset. Saving makes a new dataset, or appends to `dataset`."""

    def __init__(self, studio: Studio, upload_id: str, dataset: Dataset | None) -> None:
        self.uploads, self.upload_id, self.dataset = studio.uploads, upload_id, dataset
        self.name = studio.uploads.name(upload_id)
        self.takes_validation = dataset is None

    def read(self, reading: ReadingSettings, validation_id: str | None, max_rows: int | None) -> Tables:
        return self.uploads.tables(self.upload_id, validation_id, reading, max_rows)

    def previous_reading(self, table: Table) -> ReadingSettings:
        """Returns the settings with which a table like this one was read before."""
        defaults = ReadingSettings()
        return self.uploads.infer_reading_settings(self.dataset.id, table, defaults) if self.dataset else defaults

    def save(self, version: DatasetVersion, name: str) -> Dataset:
        return self.uploads.append(self.dataset.id, version) if self.dataset else self.uploads.save(version, name)

    def download(self, splits: list[str | None], cancelled: threading.Event) -> list[str]:
        """Downloads these splits from the Hub. Returns the dataset's splits instead, if one must be chosen first."""
        found = (self.uploads.fetch(self.upload_id, split, cancelled) for split in splits)
        return next((choices for choices in found if choices), [])


class DatasetSource:
    """One of a dataset's own tables. Saving makes a new version."""

    def __init__(self, studio: Studio, dataset: Dataset, part_index: int) -> None:
        self.uploads, self.folder, self.dataset = studio.uploads, studio.dataset_folder(dataset.id), dataset
        if part_index >= len(parts := self.folder.parts()):
            raise NotFoundError("The dataset has no such file.")
        self.part = parts[part_index]
        self.folder.tables_file(self.part)
        self.name = self.part.name or dataset.name
        self.takes_validation = len(parts) == 1
        saved = self.folder.manifest()
        self.has_edits = bool(saved.dropped or saved.flipped or saved.retired)

    def read(self, reading: ReadingSettings, validation_id: str | None, max_rows: int | None) -> Tables:
        table, validation = self.folder.tables(self.part, max_rows)
        if reading.encoding:
            table = decode_again(table, reading.encoding)
        if validation_id:
            return table, self.uploads.table(validation_id, FileOptions(reading.validation_sheet, nrows=max_rows))
        return table, validation

    def previous_reading(self, table: Table) -> ReadingSettings:
        return self.part.get_reading_settings(table)

    def save(self, version: DatasetVersion, name: str) -> Dataset:
        return self.uploads.read_again(self.dataset, self.part, version)


TableSource = UploadSource | DatasetSource
