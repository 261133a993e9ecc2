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
    strings = {name: found for name in table.columns if (found := _json_strings(table.sample(name)))}
    has_escape = any("\\" in text or text == '""' for texts in strings.values() for text in texts)
    if not (has_escape or (table.columns[0] in strings and len(strings) > max(1, len(table.columns) / 2))):
        return table
    note = f"The cells of {comma_list(strings)} are JSON strings, and were read without their quotes and escapes."
    return table.map_texts(strings, _decode).with_note(note)


def _json_strings(cells: list[Any]) -> list[str]:
    """Returns the cells that are JSON strings, or none unless all of the cells are JSON."""
    texts = [cell for cell in cells if isinstance(cell, str) and not _OTHER_JSON.fullmatch(cell)]
    return texts if all(map(_JSON_STRING.fullmatch, texts)) else []


def _decode(cell: str) -> Any:
    return to_json_value(json.loads(cell, strict=False)) if cell == "null" or _JSON_STRING.fullmatch(cell) else cell
