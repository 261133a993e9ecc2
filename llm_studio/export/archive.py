"""An export on its way to the user, as a streamed zip or a copy. Nothing here needs torch."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from zipstream import ZipStream

from llm_studio.errors import InputError
from llm_studio.export.card import refresh_cards
from llm_studio.migrations.exports import with_legacy_rope
from llm_studio.migrations.text_only_adapters import migrate_adapter
from llm_studio.models.adapter_bases import remember_base
from llm_studio.records.run_folder import RunFolder
from llm_studio.utils.files import atomic_write, read_json
from llm_studio.utils.folders import scratch_folder

_PATH_KEY, _LOCAL_PATH = re.compile(r"(name_or_path|_file)$"), re.compile(r"[/~.]|[A-Z]:\\")
Files = dict[str, Path | bytes]  # Files or their content, by relative name.


def refresh_exports(run: RunFolder, environment: Mapping[str, str] | None = None) -> None:
    """Brings a run's exports up to date before one of them leaves."""
    migrate_adapter(run, environment)
    with suppress(OSError, InputError):  # A full disk or a damaged report must not hold the weights back.
        refresh_cards(run)
        home = (environment or {}).get("LLM_STUDIO_HOME")
        remember_base(run.require_weights(), Path(home) if home else None)


def list_files(folder: Path) -> Files:
    """Returns an export's files by name, as they leave the machine: its configs name no local path."""
    paths = (path for path in sorted(folder.rglob("*")) if not path.is_dir())  # A broken link must fail the copy.
    files: Files = {str(path.relative_to(folder)): path for path in paths}
    is_from_earlier_release = RunFolder(folder.parent).metadata().format < 4
    for path in folder.glob("*config.json"):
        shared = without_paths(stored := read_json(path))
        if is_from_earlier_release and path.name == "config.json":
            shared = with_legacy_rope(shared)
        if shared != stored:
            files[path.name] = json.dumps(shared, indent=2, ensure_ascii=False).encode()
    return files


def without_paths(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: without_paths(item, name) for name, item in value.items()}
    return None if isinstance(value, str) and _PATH_KEY.search(key) and _LOCAL_PATH.match(value) else value


def zip_stream(files: Files) -> Iterator[bytes]:
    """Yields the files as a zip, piece by piece, with no copy on disk."""
    archive = ZipStream()
    for name, content in files.items():
        (archive.add if isinstance(content, bytes) else archive.add_path)(content, name)
    return iter(archive)


def check_target(path: Path) -> None:
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose a new name, or remove it first.")


def save_export(folder: Path, path: Path) -> Path:
    return save_files(list_files(folder), path)


def save_files(files: Files, path: Path) -> Path:
    """Copies the files to `path`, as a zip if that ends in .zip. A copy that fails leaves no files behind."""
    check_target(path)
    if path.suffix == ".zip":
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.writelines(zip_stream(files))
        return path
    path.mkdir(parents=True, exist_ok=True)  # It may be a mount or the working folder, which cannot be replaced.
    with scratch_folder(path) as scratch:
        for name, content in files.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                (scratch / name).write_bytes(content)
            else:
                shutil.copy2(content, scratch / name)
        for entry in list(scratch.iterdir()):
            entry.rename(path / entry.name)
    return path
