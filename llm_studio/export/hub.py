"""The upload of an export to the Hugging Face Hub. Nothing here needs torch."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token

from llm_studio.errors import InputError, RunError
from llm_studio.export.archive import list_files, refresh_exports
from llm_studio.records.record import Record
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import VERIFICATION_FILE, require_verified
from llm_studio.utils.files import read_json
from llm_studio.utils.network import explain_network_error, set_hub_timeouts

NEEDS_TOKEN = "Pushing needs a Hub token with write access. Save one in Settings, or set HF_TOKEN."
PUSH_RESULT_FILE = "pushed.json"  # In the job's folder.
# Each kind, by a file that marks it. In one repository, an adapter would be applied twice, and cards would clash.
_EXPORT_KINDS = {"adapter_config.json": "an adapter", "config.json": "a whole model", "Modelfile": "a GGUF file"}
# What a loader may take for a part of the model. Left from an earlier push, one could be used in place of a new one.
_MODEL_FILE = re.compile(
    r"[^/]*\.(safetensors|gguf|index\.json)|(pytorch|adapter)_model[^/]*\.bin|(additional_)?chat_template.*"
    r"|(tokenizer|spiece|vocab|merges|added_tokens|special_tokens_map)\.\w+|(tokenizer|generation|\w*processor)_config\.json"
)


class PushResult(Record):
    address: str
    is_private: bool  # As the Hub says, whatever was asked for.


def push_to_hub(folder: Path, repository: str, *, private: bool) -> PushResult:
    """Uploads a verified export."""
    if not get_token():
        raise InputError(NEEDS_TOKEN)
    refresh_exports(RunFolder(folder.parent))  # A push may have waited in the queue across an upgrade.
    require_verified(folder)
    set_hub_timeouts()
    try:
        return _upload(folder, repository, private)
    except Exception as error:  # The library wraps some network errors in a RuntimeError.
        if cause := explain_network_error(error):
            raise RunError(f"The push failed: the Hub {cause}.") from None
        if isinstance(error, errors.HfHubHTTPError):
            raise RunError(
                f"The Hub refused the push with status {error.response.status_code}. "
                "Check the repository's name, and that the token may write to it."
            ) from None
        raise


def _upload(folder: Path, repository: str, private: bool) -> PushResult:
    api = HfApi()
    address = api.create_repo(repository, private=private, exist_ok=True)
    # Creating a repository that exists leaves its visibility as it is.
    is_private = bool(api.model_info(address.repo_id).private)
    if private and not is_private:
        raise InputError(f"{address.repo_id} already exists and is public. Choose another name, or push in public.")
    files, existing = list_files(folder), api.list_repo_files(address.repo_id)
    pushed = next(kind for file, kind in _EXPORT_KINDS.items() if file in files)
    for file, kind in _EXPORT_KINDS.items():
        if kind != pushed and file in existing:
            raise InputError(f"{address.repo_id} holds {kind}, and {pushed} cannot share it. Choose another name.")
    stale = [name for name in existing if name not in files and _MODEL_FILE.fullmatch(name)]
    if VERIFICATION_FILE in existing and _holds_another_size(api, address.repo_id, folder):
        stale = []
    operations: list[CommitOperation] = [CommitOperationDelete(name) for name in stale]
    operations += [CommitOperationAdd(name, content) for name, content in files.items()]
    api.create_commit(address.repo_id, operations, commit_message=f"Upload {pushed}")
    return PushResult(address=str(address), is_private=is_private)


def _holds_another_size(api: HfApi, repository: str, folder: Path) -> bool:
    """Returns whether the repository's GGUF files are of the same weights as the folder's."""
    if not (own := _gguf_weights_hash(folder)):
        return False
    with TemporaryDirectory() as scratch:
        api.hf_hub_download(repository, VERIFICATION_FILE, local_dir=scratch)
        return _gguf_weights_hash(Path(scratch)) == own


def _gguf_weights_hash(folder: Path) -> str | None:
    return ((read_json(folder / VERIFICATION_FILE) or {}).get("gguf") or {}).get("weights_hash")
