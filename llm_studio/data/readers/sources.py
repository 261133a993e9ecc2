"""Any supported source -> a table. Formats are told by their content, and nothing is ever unpickled."""

import gzip
import io
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from llm_studio.data.progress import announce, tracked
from llm_studio.data.readers import hub
from llm_studio.data.readers.text_files import read_text
from llm_studio.data.roles import is_known_header
from llm_studio.data.table import MAX_ROWS, Table, from_frame, from_grid, from_records, is_blank
from llm_studio.errors import InputError
from llm_studio.settings.config import HUB_PREFIX
from llm_studio.wording import listed, nearest

MAX_BYTES = 2**30
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm", ".xls", ".ods", ".gz")

Source: TypeAlias = str | Path | pd.DataFrame


class SheetChoiceError(InputError):
    """The source holds several tables, and none of them was chosen."""

    def __init__(self, sheets: list[str], problem: str) -> None:
        super().__init__(f"{problem} Choose one as the sheet (--sheet, or data.sheet): {listed(sheets, 30)}.")
        self.sheets = sheets


def read_table(source: Source, sheet: str | None = None, token: str | None = None, name: str | None = None) -> Table:
    """`name` is what the user calls a file that is kept under another name."""
    announce("Opening the file")
    if isinstance(source, pd.DataFrame):
        _refuse_sheet(sheet)
        return replace(from_frame(source), folder=Path.cwd())
    if str(source).startswith(HUB_PREFIX):
        return _read_hub(str(source).removeprefix(HUB_PREFIX).removeprefix("datasets/"), sheet, token)
    path = Path(source).expanduser()
    try:
        _check_size(path.stat().st_size)
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. For a Hub dataset, write hf://OWNER/NAME.") from None
    return replace(read_content(data, name or path.name, sheet), folder=path.resolve().parent)


def read_content(data: bytes, name: str, sheet: str | None, depth: int = 0) -> Table:
    suffix = PurePosixPath(name.lower()).suffix
    if depth > 2:
        raise InputError(f"{name} is an archive inside archives. Unpack it first.")
    if suffix in (".pkl", ".pickle") or data[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise InputError(f"{name} is a pickle, which could run code when opened. Save it as Parquet or CSV.")
    try:
        if data.startswith(b"\x1f\x8b"):
            unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
            _check_size(len(unpacked))
            return read_content(unpacked, name.removesuffix(".gz"), sheet, depth + 1)
        if data.startswith(b"PK\x03\x04"):
            return _read_zip(data, sheet, depth)
        if data.startswith(b"\xd0\xcf\x11\xe0"):
            return _read_workbook(data, sheet)
        _refuse_sheet(sheet)
        return _read_parquet(data) if data.startswith(b"PAR1") else read_text(data, suffix)
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, CalamineError, pa.ArrowException) as error:
        raise InputError(f"{name} is damaged or has a password ({error}). Save it again, without one.") from None


def _read_zip(data: bytes, sheet: str | None, depth: int) -> Table:
    archive = zipfile.ZipFile(io.BytesIO(data))
    _check_size(sum(entry.file_size for entry in archive.infolist()))
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if "[Content_Types].xml" in names or "content.xml" in names:
        return _read_workbook(data, sheet)
    tables = [name for name in names if name.lower().endswith(TABLE_SUFFIXES)]
    if not tables:
        raise InputError("The zip holds no table. Add a CSV, xlsx, JSON, JSON Lines or Parquet file.")
    inner_sheet = sheet if len(tables) == 1 and sheet not in tables else None
    chosen = tables[0] if inner_sheet else _choose(tables, sheet, "The zip")
    folder = chosen[: chosen.rfind("/") + 1]
    attachments = {name.removeprefix(folder): archive.read(name) for name in names if name not in tables}
    return replace(read_content(archive.read(chosen), chosen, inner_sheet, depth + 1), attachments=attachments)


def _read_workbook(data: bytes, sheet: str | None) -> Table:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    filled = {name: page for name in book.sheet_names if (page := book.get_sheet_by_name(name)).height > 1}
    if not filled:
        raise InputError("The workbook has no sheet with a header and rows.")
    tables = [name for name, page in filled.items() if _has_known_header(page)]
    is_obvious = sheet is None and len(filled) > 1 and len(tables) == 1
    page = filled[chosen := tables[0] if is_obvious else _choose(list(filled), sheet, "The workbook")]
    if (page.total_height + 1) * (page.total_width + 1) > 20 * MAX_ROWS:
        raise InputError("The sheet spans too many cells. Delete stray cells far below or beside the table.")
    table = from_grid([[_shown(cell) for cell in cells] for cells in page.to_python(skip_empty_area=False)])
    notes = (f"The sheet '{tables[0]}' was read: no other has known column names.",) if is_obvious else ()
    return replace(table, notes=(*notes, *table.notes), sheets=tuple(filled), sheet=chosen)


def _has_known_header(page: Any) -> bool:
    return any(sum(is_known_header(str(cell)) for cell in cells) >= 2 for cells in page.to_python(nrows=30))


def _shown(cell: Any) -> Any:
    """A workbook holds every number as a float, but shows 7, not 7.0; and it shows TRUE."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return None if is_blank(cell) else cell


def _read_parquet(data: bytes) -> Table:
    file = pq.ParquetFile(io.BytesIO(data))
    _check_size(sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)) // 4)
    listed_rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
    rows = tracked(listed_rows, "Reading the file", file.metadata.num_rows)
    return from_records(enumerate(rows, 1), "positions in the file, from 1")


def _read_hub(name: str, split: str | None, token: str | None) -> Table:
    splits = hub.splits(name, token, TABLE_SUFFIXES)
    chosen = _choose(list(splits), split or ("train" if "train" in splits else None), name)
    _check_size(sum(splits[chosen].values()))
    parts = [read_content(hub.download(name, file, token), file, None) for file in splits[chosen]]
    records = (row for part in parts for _, row in part.rows())
    table = from_records(enumerate(records, 1), f"positions in the split '{chosen}', from 1")
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return replace(table, notes=notes, sheets=tuple(splits), sheet=chosen)


def _choose(names: list[str], wanted: str | None, holder: str) -> str:
    if wanted is None:
        if len(names) > 1:
            raise SheetChoiceError(names, f"{holder} holds {len(names)} tables.")
        return names[0]
    for name in names:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    raise InputError(f"{holder} has no table named '{wanted}'. {nearest(wanted, names)}")


def _refuse_sheet(sheet: str | None) -> None:
    if sheet is not None:
        raise InputError(f"The sheet '{sheet}' was asked for, but this source is a single table. Clear the sheet.")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"The data is larger than {MAX_BYTES // 2**20:,} MiB, which is the limit. Use a part of it.")
