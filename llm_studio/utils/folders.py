"""Atomic replacement and removal of folders: an interruption at any point leaves a whole folder or none."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PARTIAL, _OLD, _REMOVED = ".partial", ".earlier", ".removed"


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder that replaces `path` once it is complete. Read `path` through `recover_folder`."""
    clear_partial(path)
    partial = _hidden_sibling(path, _PARTIAL)
    partial.mkdir()
    try:
        yield partial
        _fsync_folder(partial)
        if path.exists():
            path.rename(_hidden_sibling(path, _OLD))
        with suppress(FileNotFoundError):  # A reader has just finished the swap.
            partial.rename(path)
    finally:
        clear_partial(path)


def recover_folder(path: Path) -> Path:
    """Finishes an interrupted replacement and returns `path`. The old folder is renamed only once the new is whole."""
    for suffix in (_PARTIAL, _OLD):  # The second, only if someone has removed the partial folder.
        if not path.exists() and _hidden_sibling(path, _OLD).exists():
            with suppress(FileNotFoundError):  # Another process has finished it.
                _hidden_sibling(path, suffix).rename(path)
    return path


def clear_partial(path: Path) -> None:
    """Removes what an interrupted replacement of `path` has left. None may be under way."""
    recover_folder(path)
    for suffix in (_OLD, _PARTIAL):
        _rename_and_remove(_hidden_sibling(path, suffix))


def remove_folder(path: Path) -> None:
    clear_partial(path)
    _rename_and_remove(path)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yields a folder that is removed at the end, unless renamed. A lock keeps it out of `find_leftovers`."""
    folder = parent / f".{uuid.uuid4().hex}{_PARTIAL}"
    folder.mkdir()
    try:
        with _open_fd(folder) as fd:
            fcntl.flock(fd, fcntl.LOCK_SH)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def private_temp_folder() -> Path:
    """Returns a folder for sockets that only this user can enter. Raises OSError if there can be none."""
    folder = Path(tempfile.gettempdir(), f"llm-studio-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"Other users can reach {folder}.")
    return folder


def find_leftovers(parent: Path) -> list[Path]:
    """Returns the scratch folders and half-removed folders that killed processes have left in `parent`."""
    folders = list(parent.glob(f".*{_REMOVED}"))
    for folder in parent.glob(f".{'[0-9a-f]' * 32}{_PARTIAL}"):
        with suppress(BlockingIOError, FileNotFoundError), _open_fd(folder) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if any(folder.iterdir()) or folder.stat().st_mtime < time.time() - 60:  # A new one is not locked yet.
                folders.append(folder)
    return folders


def folder_size(path: Path) -> int:
    total = 0
    for root, _, names in os.walk(path):
        for name in names:
            with suppress(FileNotFoundError):  # A running job may replace it.
                total += Path(root, name).lstat().st_size
    return total


def _rename_and_remove(path: Path) -> None:
    """Removes a folder, renamed first so that half of it is never taken for the whole. A link's target stays."""
    if path.is_symlink():
        path.unlink()
        return
    with suppress(FileNotFoundError):
        shutil.rmtree(path.rename(path.with_name(f".{uuid.uuid4().hex}{_REMOVED}")), ignore_errors=True)


def _hidden_sibling(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}{suffix}")


def _fsync_folder(folder: Path) -> None:
    """Syncs a folder to disk, so that a power cut cannot leave its new name with unwritten files."""
    for path in [*folder.rglob("*"), folder]:
        with _open_fd(path) as fd:
            os.fsync(fd)


@contextmanager
def _open_fd(path: Path) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)
