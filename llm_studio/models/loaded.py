"""Several models in memory at once. Those with one base share its weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import peft
import torch

from llm_studio.models.pretrained import Pretrained
from llm_studio.models.ref import ModelRef
from llm_studio.models.runtime import pick_device, pick_precision
from llm_studio.models.saved_adapters import with_adapter


class LoadedModels:
    def __init__(self, refs: Mapping[str, ModelRef], device: str, precision: str) -> None:
        place = torch.device(pick_device(device))
        self.sources = {name: Pretrained.find(ref) for name, ref in refs.items()}
        self._models: dict[ModelRef, Any] = {}
        for name, source in self.sources.items():
            base, adapter = source.ref.base_weights(), source.ref.adapter
            if base not in self._models:
                self._models[base] = source.load_weights(pick_precision(place.type, precision), place)
            if adapter:
                self._models[base] = with_adapter(self._models[base], adapter, _adapter_name(name))

    @contextmanager
    def using(self, name: str) -> Iterator[Any]:
        ref = self.sources[name].ref
        model = self._models[ref.base_weights()]
        if ref.adapter:
            model.set_adapter(_adapter_name(name), inference_mode=True)
            yield model
        elif isinstance(model, peft.PeftModel):
            with model.disable_adapter():
                yield model
        else:
            yield model


def _adapter_name(name: str) -> str:
    """It becomes the name of torch modules, so it must not be one of their attributes."""
    return f"of_{name}"
