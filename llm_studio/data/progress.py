"""How far an import or other slow work has come, for whoever is watching this thread."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Watcher = Callable[[str, float | None], None]  # Hears the stage, and the share of it that is done, if that is known.

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_EVERY = 500


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def announce(stage: str, share: float | None = None) -> None:
    if watcher := _watcher.get():
        watcher(stage, share)


def tracked(items: Iterable[T], stage: str, total: int) -> Iterator[T]:
    for done, item in enumerate(items):
        if done % _EVERY == 0:
            announce(stage, done / total)
        yield item
