"""A model's config.json, read or fetched without torch."""

from pathlib import Path
from typing import Any

from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download

from llm_studio.errors import GIVE_TOKEN, InputError
from llm_studio.files import read_json
from llm_studio.settings.config import (
    ModelSettings,
)


def describe_model(model: ModelSettings, token: str | None = None) -> tuple[dict[str, Any], Path]:
    """The model's config.json, and its folder, which for a Hub model is named after the commit."""
    folder = Path(model.name)
    if folder.is_dir():
        if model.revision:
            raise InputError("model.revision is for Hub models. Clear it to use a local folder.")
        if (folder / "adapter_config.json").is_file() and not (folder / "config.json").is_file():
            raise InputError(f"{folder} holds an adapter. Give it as model.adapter, and its base model as model.name.")
    elif folder.is_absolute():
        raise InputError(f"The model folder {folder} does not exist. Correct the path, or give a Hub name.")
    else:
        folder = _fetch_config(model, token).parent
    description = read_json(folder / "config.json")
    if not isinstance(description, dict):
        raise InputError(f"{model.name} has no readable config.json, so it is not a transformers model.")
    return description, folder


def _fetch_config(model: ModelSettings, token: str | None) -> Path:
    try:
        return Path(hf_hub_download(model.name, "config.json", revision=model.revision, token=token))
    except hub_errors.GatedRepoError:
        problem = f"is gated. Accept its terms on its Hugging Face page, and {GIVE_TOKEN}"
    except hub_errors.RevisionNotFoundError:
        problem = f"has no revision '{model.revision}'. Correct model.revision, or clear it"
    except hub_errors.LocalEntryNotFoundError:
        problem = "could not be downloaded: the Hub refused it or cannot be reached. Check the name and the network"
    except hub_errors.EntryNotFoundError:
        problem = "has no config.json on the Hub. Check the name; GGUF files and bare adapters cannot be trained"
    except (hub_errors.HfHubHTTPError, hub_errors.HFValidationError):
        problem = f"is neither a folder nor on the Hub. Check the name. For a private model, {GIVE_TOKEN}"
    raise InputError(f"The model '{model.name}' {problem}.")
