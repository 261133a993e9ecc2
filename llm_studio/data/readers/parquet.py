"""Reads a Parquet file. A few bytes of one can stand for gigabytes, so its size is checked first."""

import io

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llm_studio.data.progress import track_progress
from llm_studio.data.readers.options import FileOptions, check_size
from llm_studio.data.table import Table, check_row_count, from_records
from llm_studio.data.tools import without_nulls_in_functions

_BATCH_SIZE = 1024


def read_parquet(data: bytes, options: FileOptions) -> Table:
    options.refuse("a Parquet file", "encoding", "header_row")
    file = pq.ParquetFile(io.BytesIO(data))
    check_row_count(file.metadata.num_rows)
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    check_size(sum(group.total_byte_size for group in groups) // 4)
    check_size(8 * sum(group.column(index).num_values for group in groups for index in range(group.num_columns)))
    _check_text_size(data, [column.path for column in file.schema], options.nrows)
    records = (row for batch in file.iter_batches(_BATCH_SIZE) for row in batch.to_pylist())
    unpadded = ({name: without_nulls_in_functions(cell) for name, cell in row.items()} for row in records)
    rows = track_progress(unpadded, "Reading the file", file.metadata.num_rows)
    return from_records(enumerate(rows, 1), "positions in the file, from 1", options.nrows)


def _check_text_size(data: bytes, columns: list[str], nrows: int | None) -> None:
    """Checks the texts' unpacked size. They are read as dictionaries, so that repeated ones take no memory."""
    file, size, rows = pq.ParquetFile(io.BytesIO(data), read_dictionary=columns), 0, 0
    for group in range(file.num_row_groups):  # A nested dictionary cannot be read across groups.
        for batch in file.iter_batches(nrows or 16 * _BATCH_SIZE, [group]):
            size, rows = size + sum(map(_text_size, batch.columns)), rows + len(batch)
            check_size(size)
            if nrows and rows > nrows + _BATCH_SIZE:
                return


def _text_size(array: pa.Array) -> int:
    if isinstance(array, pa.StructArray):
        return sum(map(_text_size, array.flatten()))
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _text_size(array.values)
    if isinstance(array, pa.DictionaryArray) and not pa.types.is_primitive(array.dictionary.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    return array.nbytes
