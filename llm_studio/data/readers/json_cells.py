"""Tables whose cells were each written as JSON, with quotes and escapes, as in Langfuse's CSV export."""

import json
import re
from typing import Any

from llm_studio.data.table import Table, to_json_value
from llm_studio.utils.wording import comma_list

_JSON_STRING = re.compile(r'"(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"')
_OTHER_JSON = re.compile(r"null|true|false|-?[\d.]+(e[-+]?\d+)?|\[.*\]|\{.*\}")


def decode_json_cells(table: Table) -> Table:
    """Decodes the columns that hold only JSON. Quotations look alike, so it takes an escape, or most of the table."""
    samples = {name: [cell for cell in table.sample(name) if isinstance(cell, str)] for name in table.columns}
    in_json = [name for name, cells in samples.items() if all(map(_is_json, cells))]
    quoted = {name: texts for name in in_json if (texts := list(filter(_JSON_STRING.fullmatch, samples[name])))}
    has_escape = any("\\" in text or text == '""' for texts in quoted.values() for text in texts)
    is_most = table.columns[0] in quoted and len(quoted) > len(table.columns) / 2
    if not (has_escape or is_most or (quoted and in_json == table.columns)):
        return table
    note = f"The cells of {comma_list(quoted)} are JSON strings, and were read without their quotes and escapes."
    return table.map_texts(in_json, _decode).with_note(note)


def _is_json(cell: str) -> bool:
    return bool(_JSON_STRING.fullmatch(cell) or _OTHER_JSON.fullmatch(cell))


def _decode(cell: str) -> Any:
    return to_json_value(json.loads(cell, strict=False)) if cell == "null" or _JSON_STRING.fullmatch(cell) else cell
