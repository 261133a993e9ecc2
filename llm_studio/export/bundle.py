"""An exported folder on its way out: as a streamed zip, or to the Hub. Nothing here needs torch."""

import io
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors, get_token

from llm_studio.errors import InputError, RunError
from llm_studio.files import read_json, replacing

VERIFICATION = "verification.json"


def verification(folder: Path) -> dict[str, Any] | None:
    return read_json(folder / VERIFICATION)


def describe_verification(result: dict[str, Any] | None) -> str:
    if result is None:
        return "Not verified: the job ended before this export could be checked."
    ids = "the same" if result["same_token_ids"] else "different"
    difference = "an undefined amount" if result["score_difference"] is None else f"{result['score_difference']:.2g}"
    return (
        f"{'Verified' if result['passed'] else 'Verification failed'}: reloaded with plain transformers and peft, it "
        f"gives {ids} token ids, and its scores differ from the studio's by {difference} per token "
        f"(tolerance {result['tolerance']:g})."
    )


def require_verified(folder: Path) -> Path:
    if not (result := verification(folder)) or not result["passed"]:
        raise InputError(f"{describe_verification(result)} The files are in {folder}.")
    return folder


class _Pipe(io.RawIOBase):
    """A file that zipfile writes into, and that is emptied as it goes."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self.chunks.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        data, self.chunks = b"".join(self.chunks), []
        return data


def zip_stream(folder: Path) -> Iterator[bytes]:
    """The folder's files as a zip, a megabyte at a time, with no copy on disk."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            entry = zipfile.ZipInfo.from_file(path, path.relative_to(folder))
            with path.open("rb") as source, archive.open(entry, "w") as target:
                while chunk := source.read(2**20):
                    target.write(chunk)
                    yield pipe.drain()
    yield pipe.drain()


def check_target(path: Path) -> None:
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose a new name, or remove it first.")


def save(folder: Path, path: Path) -> Path:
    check_target(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with replacing(path) as file:
            file.writelines(zip_stream(folder))
    else:
        shutil.copytree(folder, path, dirs_exist_ok=True)
    return path


def push(folder: Path, repository: str, *, private: bool) -> str:
    """Upload a verified export, and return its address."""
    if not get_token():
        raise InputError("Pushing needs a Hub token with write access. Save one in Settings, or set HF_TOKEN.")
    api = HfApi()
    try:
        address = api.create_repo(repository, private=private, exist_ok=True)
        # Creating a repository that exists leaves its visibility as it is.
        if private and not api.model_info(address.repo_id).private:
            raise InputError(f"{address.repo_id} already exists and is public. Choose another name, or push in public.")
        other = "config.json" if (folder / "adapter_config.json").exists() else "adapter_config.json"
        if api.file_exists(address.repo_id, other):  # Loading the two together would apply the adapter twice.
            raise InputError(f"An adapter and a whole model cannot share {address.repo_id}. Choose another name.")
        api.upload_folder(repo_id=address.repo_id, folder_path=require_verified(folder))
    except errors.HfHubHTTPError as error:
        raise RunError(
            f"The Hub refused the push with status {error.response.status_code}. "
            "Check the repository's name, and that the token may write to it."
        ) from None
    return str(address)
