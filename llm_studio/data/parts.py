"""A dataset's parts, which are the files that were imported or appended and the datasets that were mixed in."""

from collections.abc import Sequence

from llm_studio.data.column_mapping import detect_mapping
from llm_studio.data.roles import ROLES, Columns
from llm_studio.data.table import Table
from llm_studio.records.record import FrozenStruct
from llm_studio.settings.config import ReadingSettings

TABLES = "tables.json.gz"


class DatasetPart(FrozenStruct):
    name: str
    rows: int
    numbering: str
    shape: str
    mapping: dict[str, str | list[str]]
    reading: ReadingSettings  # The settings as the user gave them.
    values: dict[str, str] | None = None  # What its winners or labels were taken to mean.
    sheet: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    validation: str | None = None  # Where its validation examples came from.
    # A row's number in the dataset is `offset` more than in its file, and an example's key starts with `prefix`.
    offset: int = 0
    last_row: int = 0
    prefix: str = ""
    tables: str | None = TABLES  # The file that keeps its table. A part that was mixed in has none.
    mixed_from: int | None = None  # The id of the dataset that it was mixed in from.
    has_turn_fields: bool = False  # An earlier release dropped turns' weights and reasoning as it read a table.

    def get_reading_settings(self, table: Table) -> ReadingSettings:
        """Returns the settings that give the columns that it was read with, even if others would be detected now."""
        if self.shape == "stored" or compact_mapping(detect_mapping(table, self.reading.columns)[1]) == self.mapping:
            return self.reading
        return self.reading.model_copy(update={"columns": dict.fromkeys(ROLES) | self.mapping})

    def columns(self) -> list[str]:
        return [name for names in self.mapping.values() for name in ([names] if isinstance(names, str) else names)]

    def summary(self) -> dict[str, str | int | None]:
        return self.model_dump(include={"name", "rows", "offset", "sheet", "encoding", "header_row", "validation"})


def compact_mapping(columns: Columns) -> dict[str, str | list[str]]:
    """Returns the columns as the audit shows them: a single column as its name, except for the prompt."""
    return {role: names if role == "prompt" or names[1:] else names[0] for role, names in columns.items()}


def find_part_by_row(parts: Sequence[DatasetPart], row: int) -> DatasetPart:
    return next((part for part in reversed(parts) if part.offset < row), parts[0])


def find_part_by_key(parts: Sequence[DatasetPart], key: str) -> DatasetPart:
    return max((part for part in parts if key.startswith(part.prefix)), key=lambda part: len(part.prefix))


def row_origin(parts: Sequence[DatasetPart], row: int) -> str:
    """Returns which row of which file a dataset's row is, or "" for the first part, whose numbers are the same."""
    part = find_part_by_row(parts, row)
    return f"row {row - part.offset} of {part.name}" if part.offset else ""
