"""Paths into nested cells, such as data.prompt or annotations.0.result."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

_MAX_DEPTH, _MAX_ITEMS, _MAX_KEYS, _MAX_PATHS = 6, 16, 60, 200  # Of the paths offered. Any other can be typed.


def get_path(value: Any, path: str) -> Any:
    """Returns the value at a path, or None. A key may hold dots itself, and -1 is a list's last item."""
    if isinstance(value, list):
        index, dot, rest = path.partition(".")
        if not re.fullmatch(r"-?[0-9]{1,9}", index) or not -len(value) <= int(index) < len(value):
            return None
        return get_path(value[int(index)], rest) if dot else value[int(index)]
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    children = (get_path(value[key], path[len(key) + 1 :]) for key in value if path.startswith(f"{key}."))
    return next((child for child in children if child is not None), None)


def list_paths(column: str, cells: Iterable[Any]) -> list[str]:
    """Returns the paths into a column's cells, the shallowest first."""
    entries = dict.fromkeys(entry for cell in cells for entry in islice(_walk(cell, column, 1), 10 * _MAX_PATHS))
    return [path for _, path in sorted(entries, key=lambda entry: entry[0])[:_MAX_PATHS]]


def _walk(value: Any, start: str, depth: int) -> Iterator[tuple[int, str]]:
    if depth > _MAX_DEPTH or not isinstance(value, dict | list) or _is_conversation(value):
        return
    children = islice(value.items(), _MAX_KEYS) if isinstance(value, dict) else enumerate(value[:_MAX_ITEMS])
    for key, child in children:
        if child is not None:
            yield depth, f"{start}.{key}"
            yield from _walk(child, f"{start}.{key}", depth + 1)


def _is_conversation(value: Any) -> bool:
    """Returns whether it is a list of messages. That is mapped whole, so its fields would only crowd the list."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or "from" in first)
