"""The form state of a page, which is autosaved as a draft until it is submitted."""

import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from llm_studio.studio.drafts import Drafts

_URL_WITH_CREDENTIALS = re.compile(r"^\s*https?://\S*\?|://[^/\s]*@")


class FormState(dict[str, Any]):
    """The values of a page's fields, by name. Only those that differ from the initial values are saved."""

    def __init__(self) -> None:
        super().__init__()
        self.transient = {"search"}  # Fields that are never saved: searches, secrets, and those of dialogs.
        self.pinned: set[str] = set()  # Saved with any change, since their initial values may differ next time.
        self.free_text: set[str] = set()  # Fields that hold no address, so a link in them is not taken to have a key.
        self.max_length: int | None = None  # A longer value would be refused, so it is not saved.
        self._location: tuple[Drafts, str] | None = None
        self._initial: dict[str, object] = {}
        self._saved: dict[str, object] = {}
        self._restored: set[str] = set()

    def restore(self, store: Drafts, name: str) -> None:
        """Loads the draft of this name over the initial values. From then on, `autosave` writes to that draft."""
        self._location, self._initial, self._saved = (store, name), deepcopy(dict(self)), store.get(name)
        self._restored = self._saved.keys() - self.transient
        self.update(deepcopy({name: self._saved[name] for name in self._restored}))

    def set_defaults(self, values: Mapping[str, str | bool]) -> None:
        """Sets the initial values of fields that a page learns of late. Fields that it has already keep theirs."""
        for name, value in values.items():
            self.setdefault(name, self._initial.setdefault(name, value))

    @property
    def has_restored_values(self) -> bool:
        """Returns whether a value from an earlier visit is still waiting to be submitted."""
        return bool(self._restored & self._saved.keys())

    def autosave(self) -> None:
        if self._location is None or (changes := self._get_changes()) == self._saved:
            return
        store, name = self._location
        # Another tab may have the same page open, so only what changed in this one is written.
        updated = {key: value for key, value in changes.items() if key not in self._saved or value != self._saved[key]}
        removed = self._saved.keys() - changes.keys()
        merged = {key: value for key, value in store.get(name).items() if key not in removed} | updated
        self._saved = deepcopy(changes)
        self._restored &= changes.keys()
        store.save(name, merged)

    def move(self, name: str) -> None:
        """Moves the draft to another name, for a form that goes on at another address."""
        assert self._location is not None
        store, old_name = self._location
        if changes := self._get_changes():
            store.save(name, changes)
        store.save(old_name, {})
        self._location = None

    def mark_submitted(self, *names: str) -> None:
        """Makes the values of these fields, or of all, the initial ones, so that they stay but are not saved."""
        self._initial |= deepcopy({name: self[name] for name in names or self if name in self})

    def reset(self, *names: str) -> None:
        """Returns these fields, or all of them, to their initial values."""
        for name in names or list(self):
            self.pop(name, None)
            if name in self._initial:
                self[name] = deepcopy(self._initial[name])

    def _get_changes(self) -> dict[str, object]:
        savable = {name: value for name, value in self.items() if self._may_save(name, value)}
        changed = {name for name, value in savable.items() if not values_equal(value, self._initial.get(name))}
        return {name: value for name, value in savable.items() if changed and name in changed | self.pinned}

    def _may_save(self, name: str, value: object) -> bool:
        may_hold_key = name not in self.free_text and isinstance(value, str) and _URL_WITH_CREDENTIALS.search(value)
        is_too_long = self.max_length is not None and len(str(value)) > self.max_length
        return not (name in self.transient or may_hold_key or is_too_long)


def values_equal(one: object, other: object) -> bool:
    """Compares two field values. An empty field may be None, an empty string or an empty list."""
    return bool(one == other) or not (one or other)
