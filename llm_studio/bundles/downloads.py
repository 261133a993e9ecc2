"""The download of a config's Hub models, for a run on a node that has no network. Nothing here imports torch."""

from functools import partial
from pathlib import Path

import httpx2
from huggingface_hub import errors as hub_errors
from huggingface_hub import snapshot_download

from llm_studio.bundles.contents import MODEL_SUFFIXES, is_hub_judge
from llm_studio.data.run_history import model_history
from llm_studio.errors import InputError, RunError
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import Config
from llm_studio.utils.explanations import is_disk_full
from llm_studio.utils.network import explain_network_error

_SMALL_FILES = [f"*{suffix}" for suffix in MODEL_SUFFIXES if suffix not in (".safetensors", ".bin")]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # Many repositories hold both, and other formats too.
_OTHER_FORMATS = ["onnx/*", "original/*", "openvino/*", "coreml/*"]


def download_models(config: Config) -> list[str]:
    """Downloads every Hub model that the run will load into the Hub's cache, and returns their names."""
    start = ModelRef.from_settings(config.model)
    others = [config.reference, config.judge.model if is_hub_judge(config.judge) else None]
    models = [start, *(ModelRef(base=name) for name in others if name)]
    on_the_hub = [model for model in models if not Path(model.base).is_absolute()]
    for model in on_the_hub:
        _download(model)
    first = model_history(start).first_model
    if first and first.base != start.base and not Path(first.base).is_absolute():
        _download(ModelRef(base=first.base, revision=first.revision))
        on_the_hub.append(ModelRef(base=first.base))
    return [model.base for model in on_the_hub]


def _download(model: ModelRef) -> None:
    _, folder = fetch_model_config(model)
    download = partial(snapshot_download, model.base, revision=folder.name)
    try:
        for weights in _WEIGHTS:
            download(allow_patterns=[weights, *_SMALL_FILES], ignore_patterns=_OTHER_FORMATS)
            if any(folder.glob(weights)):
                return
    except (OSError, httpx2.HTTPError, hub_errors.EntryNotFoundError) as error:
        if is_disk_full(error):
            raise RunError(
                f"There is no room for {model.base} in {folder.parents[2]}. Set HF_HOME elsewhere."
            ) from None
        cause = explain_network_error(error) or f"said: {str(error)[:300]}"
        raise RunError(f"The files of {model.base} could not be downloaded: the Hub {cause}.") from None
    raise InputError(f"No weights of {model.base} were found that transformers reads. Check the name and the network.")
