"""The base model of a saved adapter. An export names no local folder, so this machine remembers that itself."""

from pathlib import Path

from llm_studio.errors import InputError
from llm_studio.models.model_hash import hash_file
from llm_studio.utils.cache import ResultCache
from llm_studio.utils.files import read_json

_KEY = "base_model_name_or_path"


def remember_base(adapter: Path, home: Path | None) -> None:
    if Path(base := _stated_base(adapter)).is_absolute():
        _cache(adapter, home).add({_KEY: base})


def find_base(adapter: Path, home: Path) -> str:
    if base := _stated_base(adapter) or _cache(adapter, home).get_many({_KEY}).get(_KEY):
        return base
    raise InputError(
        f"The adapter {adapter} does not name its base model, which was a local folder. "
        f"Put that folder's path in its adapter_config.json, as {_KEY}."
    )


def _stated_base(adapter: Path) -> str:
    return (read_json(adapter / "adapter_config.json") or {}).get(_KEY) or ""


def _cache(adapter: Path, home: Path | None) -> ResultCache:
    return ResultCache(["adapter base", *map(hash_file, adapter.glob("adapter_model.*"))], home)
