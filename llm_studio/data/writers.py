"""Examples -> files that people take away."""

import io
import json
from collections.abc import Sequence
from typing import Any

import xlsxwriter

from llm_studio.data.examples import Example
from llm_studio.errors import InputError
from llm_studio.files import json_line

_CELL_LIMIT = 32_767
_ROW_LIMIT = 1_048_575


def to_jsonl(examples: Sequence[Example]) -> bytes:
    return b"".join(json_line(example.record()) for example in examples)


def to_xlsx(examples: Sequence[Example]) -> bytes:
    """Every cell is written as text, so `=1+1` and `007` stay as they are. The sheet imports to the same examples."""
    if len(examples) > _ROW_LIMIT:
        raise InputError(f"A spreadsheet holds {_ROW_LIMIT:,} rows at most. Download JSON Lines instead.")
    records = [example.record() for example in examples]
    names = list(dict.fromkeys(name for record in records for name in record))
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        sheet, style = book.add_worksheet("examples"), book.add_format({"num_format": "@", "valign": "top"})
        for column, name in enumerate(names):
            sheet.set_column(column, column, 60, style)
            sheet.write_string(0, column, name, book.add_format({"bold": True}))
            plain = all(_is_one_text(record[name], name) for record in records if name in record)
            for row, (example, record) in enumerate(zip(examples, records, strict=True), 1):
                if name not in record:
                    continue
                text = record[name][0]["content"] if plain else json.dumps(record[name], ensure_ascii=False)
                if len(text) > _CELL_LIMIT:
                    raise InputError(
                        f"Row {example.rows[0]}, column '{name}', is longer than a spreadsheet cell "
                        f"({_CELL_LIMIT:,} characters). Download JSON Lines instead."
                    )
                sheet.write_string(row, column, text, style)
    return buffer.getvalue()


def _is_one_text(value: Any, name: str) -> bool:
    role = "user" if name.endswith("prompt") else "assistant"
    if name in ("label", "tools", "images", "provenance") or len(value) != 1:
        return False
    return isinstance(value[0]["content"], str) and value[0] == {"role": role, "content": value[0]["content"]}
