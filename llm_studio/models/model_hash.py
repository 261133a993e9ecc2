"""The hash of a model's weights, which keys its cached results and guards a resumed run."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llm_studio.models.ref import ModelRef
from llm_studio.utils.cache import ResultCache
from llm_studio.utils.files import fingerprint

# An export's records, which change with its run's name and are no part of the model.
_RECORDS = ("lineage.json", "verification.json")
_CACHED_FROM_BYTES = 2**26


def file_sha256(path: Path) -> str:
    """Returns the hash of a file's content. That of a large one is cached for as long as it stays untouched."""
    stat = path.stat()
    cache = ResultCache(["file hash", stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns])
    if not (digest := cache.get_many({"sha256"}).get("sha256")):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if stat.st_size > _CACHED_FROM_BYTES:
            cache.add({"sha256": digest})
    return digest


def hash_file(path: Path) -> str:
    return f"{file_sha256(path)} {path.stat().st_size} "  # Stored hashes of small files have this form.


def hash_weights(folder: Path) -> dict[str, str]:
    return {file.name: file_sha256(file) for file in sorted(folder.glob("*.safetensors"))}


def compute_model_hash(model: ModelRef, folder: Path) -> str:
    """Returns a hash that changes whenever the model does, and not when it is copied, moved or renamed."""
    return combine_hashes(model, folder, hash_file, skipped=_RECORDS)


def combine_hashes(model: ModelRef, folder: Path, hash_one: Callable[[Path], str], skipped: tuple[str, ...]) -> str:
    if Path(model.base).is_dir():
        files = (path for path in sorted(folder.iterdir()) if path.suffix in (".json", ".safetensors", ".bin", ".py"))
        weights: Any = [(path.name, hash_one(path)) for path in files if path.name not in skipped]
    else:
        weights = [model.base, folder.name]
    adapter_files = sorted(Path(model.adapter).glob("adapter_*")) if model.adapter else []
    return fingerprint([weights, list(map(hash_one, adapter_files)), model.quantization, model.split_images])
