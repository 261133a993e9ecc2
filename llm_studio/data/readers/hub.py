"""The data files of a Hugging Face dataset. Only plain files are fetched; no dataset script is run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import httpx2
from huggingface_hub import HfApi, RepoFile, errors, hf_hub_download

from llm_studio.errors import GIVE_TOKEN, InputError
from llm_studio.network import limit_hub_waits, network_fault

_NOT_DATA = re.compile(r"(dataset_infos?|dataset_dict|state|config)\.json$")
_SHARD = re.compile(r"([-.]?\d{4,}(-of-\d+.*)?|\.(part)?\d+)?(\.(snappy|zstd|gzip|gz|lz4|brotli))?$")


def splits(name: str, token: str | None, suffixes: tuple[str, ...]) -> dict[str, dict[str, int]]:
    """Each split's files and their sizes. Shards such as train-00000-of-00002.parquet make one split."""
    with _explained(name):
        entries = list(HfApi(token=token).list_repo_tree(name, repo_type="dataset", recursive=True))
    found: dict[str, dict[str, int]] = {}
    seen: set[PurePosixPath] = set()
    for entry in sorted(entries, key=lambda entry: entry.path):
        if isinstance(entry, RepoFile) and entry.path.endswith(suffixes) and not _NOT_DATA.search(entry.path):
            path = PurePosixPath(entry.path.removesuffix(".gz"))
            path = path.with_suffix("") if path.suffix in suffixes else path
            if path in seen:  # The same table in another format.
                continue
            seen.add(path)
            stem = _SHARD.sub("", path.name)
            split = "/".join(part for part in (*path.parent.parts, stem) if part not in ("", "data", "default"))
            found.setdefault(split or "train", {})[entry.path] = entry.size
    if not found:
        raise InputError(f"The Hub dataset '{name}' has no CSV, JSON or Parquet files.")
    return found


def download(name: str, file: str, token: str | None) -> bytes:
    with _explained(name):
        return Path(hf_hub_download(name, file, repo_type="dataset", token=token)).read_bytes()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    limit_hub_waits()
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(f"The Hub dataset '{name}' is gated. Accept its terms, and {GIVE_TOKEN}.") from None
    except (
        httpx2.HTTPError,
        errors.HFValidationError,
        errors.EntryNotFoundError,
        errors.OfflineModeIsEnabled,
    ) as error:
        if fault := network_fault(error):
            raise InputError(f"The dataset '{name}' could not be fetched: the Hub {fault}.") from None
        raise InputError(f"The Hub did not give the dataset '{name}'. Check the name, or {GIVE_TOKEN}.") from None
