"""Copies what is needed from a folder or a zip that anyone may have written, and refuses what could do harm.

Nothing is read in place. Only plain files with known names are copied, and no link is followed.
"""

import json
import math
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from safetensors import SafetensorError, safe_open

from llm_studio.data.readers.options import MAX_BYTES
from llm_studio.errors import InputError
from llm_studio.export.archive import without_paths
from llm_studio.utils.files import read_json, write_json

_MAX_FILES = 10_000
_WEIGHTS_NAME = re.compile(r"\w[\w.-]*\.safetensors")


def extract_zip(file: Path, folder: Path) -> None:
    """Unpacks a zip without its checkpoints. `zipfile` keeps each name inside the folder, and makes no link."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if not re.search("(^|/)checkpoints/", each.filename)]
            # Weights hardly shrink, and the rest is at most a table's size.
            limit = 2 * file.stat().st_size + MAX_BYTES
            if len(members) > _MAX_FILES or sum(each.file_size for each in members) > limit:
                raise InputError("The zip holds far more than a run does. Zip the run's folder alone.")
            archive.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"That is not a zip that can be read: {error}. Zip the run's folder again.") from None


def copy_plain_files(source: Path, target: Path, is_wanted: Callable[[str], bool], *, root: Path) -> None:
    """Copies the wanted files of a folder in `root`, which are told by their relative names."""
    paths = [path for pattern in ("*", "*/*", "*/*/*") for path in source.glob(pattern)]
    for path in paths:
        if not is_wanted(name := str(path.relative_to(source))):
            continue
        if not _is_plain_file(path, root):
            raise InputError(f"{name} is a link or a special file, and those are not followed. Copy the file itself.")
        if path.suffix not in (".safetensors", ".bin") and path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{name} is larger than {MAX_BYTES // 2**20:,} MiB, which is the limit. No run writes that."
            )
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)


def _is_plain_file(path: Path, root: Path) -> bool:
    return path.is_file() and path.resolve() == root.resolve() / path.relative_to(root)


def require_finite_json(path: Path) -> None:
    """Refuses the numbers that no record of ours holds. A last line that a killed job left unfinished is no fault."""

    def parse(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(number)
        return value

    content = path.read_bytes()
    try:
        for text in content.split(b"\n")[:-1] if path.suffix == ".jsonl" else [content]:
            json.loads(text, parse_constant=parse, parse_float=parse)
    except (ValueError, RecursionError):
        raise InputError(f"{path.name} is damaged. Copy it again.") from None


def clean_model_folder(folder: Path, *, trust_remote_code: bool) -> None:
    """Takes other machines' paths out of a copied model or adapter, and refuses one whose loading would run code."""
    if pickled := next(folder.glob("*.bin"), None):
        raise InputError(f"{pickled.name} is a pickle, which can run code. Only weights in safetensors are imported.")
    if not trust_remote_code and (code := next(folder.glob("*.py"), None)):
        raise InputError(
            f"The model has code of its own ({code.name}). If you trust it, import with trust_remote_code."
        )
    if not (files := list(folder.glob("*.safetensors"))):
        raise InputError(f"{folder.name}/ holds no weights. Copy the whole folder again.")
    for file in files:
        try:
            with safe_open(file, "numpy"):
                pass
        except SafetensorError:
            raise InputError(f"{file.name} is damaged or cut short. Copy it again.") from None
    for path in [*folder.glob("*config.json"), *folder.glob("*.index.json")]:
        if not isinstance(values := read_json(path), dict):
            raise InputError(f"{path.name} is damaged. Copy it again.")
        if key := next(_find_unsafe_keys(values), None):
            raise InputError(
                f"'{key}' in {path.name} makes a library load code or another file, so it is not imported."
            )
        if path.name != "adapter_config.json" and (cleaned := without_paths(values)) != values:
            write_json(path, cleaned)


def _find_unsafe_keys(values: dict[str, object]) -> Iterator[str]:
    for key, value in values.items():
        names_hub_kernel = "_implementation" in key and "/" in str(value)
        weights = list(value.values()) if isinstance(value, dict) else [value]
        names_other_weights = key in ("weight_map", "transformers_weights") and not all(
            _WEIGHTS_NAME.fullmatch(str(name)) for name in weights
        )
        is_other_adapter = (key == "peft_type" and value != "LORA") or (key == "megatron_config" and value)
        if names_hub_kernel or names_other_weights or is_other_adapter:
            yield key
        elif isinstance(value, dict):
            yield from _find_unsafe_keys(value)
