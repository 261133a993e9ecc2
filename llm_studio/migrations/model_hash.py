"""A model's hash before run format 4, which covered an export's records, and a sample and the date of a large file."""

import hashlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from llm_studio.errors import InputError
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.model_hash import combine_hashes, compute_model_hash
from llm_studio.models.ref import ModelRef
from llm_studio.records.run_folder import RunFolder


def is_earlier_hash(stored: str | None, model: ModelRef) -> bool:
    """Returns whether an earlier release gave this hash to the model as it is now."""
    return stored == combine_hashes(model, fetch_model_config(model)[1], _hash_file_sample, skipped=())


def migrate_model_hash(run: RunFolder) -> None:
    """Replaces the hash of a run's starting model with today's, unless that model has changed or is gone."""
    if (metadata := run.metadata()).format >= 4 or not metadata.model_hash:
        return
    model = ModelRef.from_settings(run.config().model).with_changes(revision=metadata.revision)
    if not (model.adapter or Path(model.base).is_dir()):  # No file was hashed.
        return
    with suppress(InputError, OSError), FileLock(run.path / ".migration.lock"):
        if is_earlier_hash(run.metadata().model_hash, model):
            current = compute_model_hash(model, fetch_model_config(model)[1])
            if current != metadata.model_hash:
                run.update_metadata(model_hash=current)


def _hash_file_sample(path: Path) -> str:
    stat, digest = path.stat(), hashlib.sha256()
    stride = max(2**16, stat.st_size // 1024)
    with path.open("rb") as file:
        for start in range(0, stat.st_size, stride):
            file.seek(start)
            digest.update(file.read(2**16))
    return f"{digest.hexdigest()} {stat.st_size} {stat.st_mtime_ns if stride > 2**16 else ''}"
