"""From the cards that a browser has to those that it should have, in the smallest steps.

Whatever is sent is drawn anew, and so loses its focus, its scroll position and a click that is under way.
"""

from collections.abc import Iterator
from typing import Any

Path = tuple[str | int, ...]
_FIELDS = ("textbox", "dropdown", "checkbox", "file_upload")


def changes(old: dict[str, Any] | None, new: dict[str, Any]) -> Iterator[tuple[Path, Any]]:
    """Of one card. The empty path stands for the whole of it."""
    if old == new:
        return
    changed = [name for name in (old or {}) | new if (old or {}).get(name) != new.get(name)]
    if old is None or _must_be_replaced(new, changed):
        yield (), new
    elif new["view"] == "meta":
        yield from (((name,), new.get(name)) for name in changed)
    else:
        yield from _within(old, new, ())


def fields(node: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The kind and the description of every component that takes an entry."""
    if isinstance(node, list):
        for child in node:
            yield from fields(child)
    elif isinstance(node, dict):
        for kind, child in node.items():
            if kind in _FIELDS and "view" not in child:
                yield kind, child
            else:
                yield from fields(child)


def _must_be_replaced(card: dict[str, Any], changed: list[str]) -> bool:
    if "view" in changed or "box" in changed:
        return True
    if card["view"] == "plot":  # It reads all but its data only once.
        return changed != ["data"]
    return card["view"] == "nav" and "value" in changed  # It would go to the place that it is told to mark.


def _within(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and (not path or _identity(old) == _identity(new)):
        for name in old | new:
            yield from _within(old.get(name), new.get(name), (*path, name))
    elif path[-1] == "items" and old and new and len(old) == len(new):
        for place, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _within(before, after, (*path, place))
    else:
        yield path, new


def _identity(node: dict[str, Any]) -> tuple[Any, ...]:
    """A component is a dictionary whose one key is its kind."""
    return (node.get("name"), *node)
