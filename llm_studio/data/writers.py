"""Writers of the files that users download: a dataset's examples, and the rows of a finding."""

import io
import json
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

import xlsxwriter

from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.data.dataset_queries import ImportedRow, iter_finding_rows
from llm_studio.data.examples import Example
from llm_studio.data.findings import Finding
from llm_studio.data.messages import is_transcript
from llm_studio.data.metadata import export_records
from llm_studio.data.parts import row_origin
from llm_studio.data.readers.sheets import DOWNLOAD_SHEETS
from llm_studio.data.table import Row, as_text, parse_nested
from llm_studio.errors import InputError
from llm_studio.utils.files import json_line

_CELL_LIMIT = 32_767
_ROW_LIMIT = 1_048_575


def to_jsonl(examples: Iterable[Example]) -> bytes:
    return b"".join(map(json_line, export_records(list(examples))))


def to_zip(examples: Iterable[Example], validation: Iterable[Example] | None) -> bytes:
    """Returns a zip of JSON Lines files, so that no reader can take validation examples for training ones."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, part in zip(DOWNLOAD_SHEETS, (examples, validation), strict=True):
            if part is not None:
                archive.writestr(f"{name}.jsonl", to_jsonl(part))
    return buffer.getvalue()


def to_xlsx(examples: Sequence[Example], validation: Sequence[Example] | None = None) -> bytes:
    """Returns a workbook that imports to the same examples."""
    parts = zip(DOWNLOAD_SHEETS, (examples, validation), strict=True)
    return _write_workbook({name: _sheet_rows(part) for name, part in parts if part})


def _write_workbook(sheets: dict[str, list[tuple[int, Row]]]) -> bytes:
    """Writes every cell as text, so `=1+1` and `007` stay as they are. Rows come with the user's row numbers."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        style, bold = book.add_format({"num_format": "@", "valign": "top"}), book.add_format({"bold": True})
        for title, rows in sheets.items():
            if len(rows) > _ROW_LIMIT:
                raise InputError(f"A spreadsheet holds {_ROW_LIMIT:,} rows at most. Download JSON Lines instead.")
            sheet = book.add_worksheet(title)
            for column, name in enumerate(dict.fromkeys(name for _, row in rows for name in row)):
                sheet.set_column(column, column, 8 if name == "row" else 60, style)
                sheet.write_string(0, column, name, bold)
                for index, (number, row) in enumerate(rows, 1):
                    if len(text := as_text(row.get(name))) > _CELL_LIMIT:
                        raise InputError(
                            f"Row {number}, column '{name}', is longer than a spreadsheet cell "
                            f"({_CELL_LIMIT:,} characters). Download JSON Lines instead."
                        )
                    if text:
                        sheet.write_string(index, column, text, style)
    return buffer.getvalue()


def export_finding(folder: DatasetFolder, finding: Finding, format: str) -> bytes:
    """Returns a file of the finding's rows: each example as it is now, and a row that gave none as it was imported."""
    if format not in ("jsonl", "xlsx"):
        raise InputError(f"Unknown format '{format}'. Choose jsonl or xlsx.")
    parts = folder.parts()
    rows: list[tuple[int, Row]] = []
    for entry in iter_finding_rows(folder, finding, finding.rows):
        if isinstance(entry, ImportedRow):
            numbers, problem, cells = [entry.number], entry.reason or finding.title, entry.cells
        else:
            numbers, problem, record = list(entry.example.rows), finding.title, entry.example.to_dict()
            cells = {name: v[0]["content"] if _is_one_text(v, name) else v for name, v in record.items()}
        row: Row = {"row": numbers if len(numbers) > 1 else numbers[0], "problem": problem}
        if len(parts) > 1:
            row["source"] = row_origin(parts, numbers[0])
        rows.append((numbers[0], row | {f"{name} (cell)" if name in row else name: cells[name] for name in cells}))
    rows.sort(key=lambda row: row[0])
    return _write_workbook({"rows": rows}) if format == "xlsx" else b"".join(json_line(row) for _, row in rows)


def _sheet_rows(examples: Sequence[Example]) -> list[tuple[int, Row]]:
    """Returns the examples' rows. A column is plain text only if each of its cells would be read back as that text."""
    records = export_records(examples)
    json_columns = {name for record in records for name, value in record.items() if not _is_one_text(value, name)}
    for record in records:
        for name, value in record.items():
            record[name] = json.dumps(value, ensure_ascii=False) if name in json_columns else value[0]["content"]
    return [(example.rows[0], record) for example, record in zip(examples, records, strict=True)]


def _is_one_text(value: Any, name: str) -> bool:
    role = "user" if name.endswith("prompt") else "assistant"
    if name in ("label", "tools", "images", "provenance", "metadata") or len(value) != 1:
        return False
    text = value[0]["content"]
    is_plain = isinstance(text, str) and not is_transcript(text) and isinstance(parse_nested(text), str)
    return is_plain and value[0] == {"role": role, "content": text}
