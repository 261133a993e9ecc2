"""Pushing an export to the Hugging Face Hub. Nothing here needs torch."""

from pathlib import Path

from huggingface_hub import HfApi, errors, get_token

from llm_studio.errors import InputError, RunError
from llm_studio.network import limit_hub_waits, network_fault
from llm_studio.records.verification import require_verified

NEEDS_TOKEN = "Pushing needs a Hub token with write access. Save one in Settings, or set HF_TOKEN."


def push(folder: Path, repository: str, *, private: bool) -> str:
    """Upload a verified export, and return its address."""
    if not get_token():
        raise InputError(NEEDS_TOKEN)
    require_verified(folder)
    limit_hub_waits()
    try:
        return _upload(folder, repository, private)
    except Exception as error:  # The library wraps some network errors in a RuntimeError.
        if fault := network_fault(error):
            raise RunError(f"The push failed: the Hub {fault}.") from None
        if isinstance(error, errors.HfHubHTTPError):
            raise RunError(
                f"The Hub refused the push with status {error.response.status_code}. "
                "Check the repository's name, and that the token may write to it."
            ) from None
        raise


def _upload(folder: Path, repository: str, private: bool) -> str:
    api = HfApi()
    address = api.create_repo(repository, private=private, exist_ok=True)
    # Creating a repository that exists leaves its visibility as it is.
    if private and not api.model_info(address.repo_id).private:
        raise InputError(f"{address.repo_id} already exists and is public. Choose another name, or push in public.")
    other = "config.json" if (folder / "adapter_config.json").exists() else "adapter_config.json"
    if api.file_exists(address.repo_id, other):  # Loading the two together would apply the adapter twice.
        raise InputError(f"An adapter and a whole model cannot share {address.repo_id}. Choose another name.")
    api.upload_folder(repo_id=address.repo_id, folder_path=folder)
    return str(address)
