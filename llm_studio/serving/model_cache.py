"""An LRU cache of loaded models. Adapters on one base model share its weights."""

import gc
import math
import time
from collections.abc import Iterable
from contextlib import suppress

import torch

from llm_studio.inference.chat import ChatEngine
from llm_studio.models.device import free_memory, resolve_device, resolve_precision
from llm_studio.models.loader import DTYPES, ModelLoader
from llm_studio.records.aliases import LIVE_KV_CACHE_BYTES
from llm_studio.serving.protocol import ServedModel
from llm_studio.serving.thread_limit import ThreadLimit
from llm_studio.utils.explanations import is_out_of_memory
from llm_studio.utils.files import fingerprint

_MAX_BASES, _MAX_MODELS_PER_BASE = 2, 8
_HEADROOM = 1.5


class ModelCache:
    def __init__(self, live_seconds: float | None = None) -> None:
        """With `live_seconds`, it keeps every base that has been asked for within that time, and holds GPU memory."""
        self._live_seconds, self._used_at = live_seconds, dict[ServedModel, float]()
        self.thread_limit = ThreadLimit() if live_seconds else None  # Only live models share their device.
        self._engines: dict[ServedModel, ChatEngine] = {}  # By base, the last used at the end.

    def __contains__(self, model: ServedModel) -> bool:
        return (engine := self._engines.get(_base(model))) is not None and _name(model) in engine.names

    def get(self, model: ServedModel) -> tuple[ChatEngine, str]:
        """Returns the engine that has the model loaded, and its name in that engine."""
        if model not in self:
            try:
                self._load(model)
            except Exception as error:
                if not (self._engines and is_out_of_memory(error)):
                    raise
        if model not in self:  # Outside the handler, whose traceback holds what was loaded.
            self._evict_down_to(0)
            self._load(model)
        self.mark_used(model)
        return self._engines[_base(model)], _name(model)

    def mark_used(self, model: ServedModel) -> None:
        self._engines[_base(model)] = self._engines.pop(_base(model))
        self._used_at[_base(model)] = time.monotonic()

    def has_unused(self) -> bool:
        """Says whether the base that was used longest ago is no longer live."""
        oldest = min((self._used_at[base] for base in self._engines), default=math.inf)
        return time.monotonic() - oldest > (self._live_seconds or math.inf)

    def evict_unused(self, awaited: Iterable[ServedModel]) -> None:
        """A model whose request has waited behind others is still in use."""
        for model in filter(self.__contains__, awaited):
            self.mark_used(model)
        while self.has_unused():
            self._evict_down_to(len(self._engines) - 1)

    def hold_memory(self) -> None:
        """Leaves room for a KV cache in torch's allocator, since a run on the same GPU takes all that is free."""
        if self._live_seconds and torch.cuda.is_initialized():
            with suppress(torch.OutOfMemoryError):
                torch.empty(LIVE_KV_CACHE_BYTES, dtype=torch.uint8, device="cuda")

    def _load(self, model: ServedModel) -> None:
        """Loads the model. Its base is out of the cache meanwhile, so a failed load leaves no partial adapter."""
        engine = self._engines.pop(_base(model), None)
        if engine is None or len(engine.names) >= _MAX_MODELS_PER_BASE:
            engine = ChatEngine({}, model.device, model.precision)
            self._evict_down_to(len(self._engines) if self._live_seconds else _MAX_BASES - 1)
            if self._engines and not self._live_seconds and not _fits(model):
                self._evict_down_to(0)
        engine.add(_name(model), model.ref)
        self._engines[_base(model)] = engine

    def _evict_down_to(self, count: int) -> None:
        while len(self._engines) > count:
            del self._engines[next(iter(self._engines))]
        gc.collect()
        torch.cuda.empty_cache()


def _base(model: ServedModel) -> ServedModel:
    """Returns the cache key of the model's base weights. A fully fine-tuned model is its own base."""
    is_own_base = model.ref.adapter is None and model.ref.tokenizer is None
    return model.with_changes(ref=model.ref.base_weights(), saved_at=model.saved_at if is_own_base else 0)


def _name(model: ServedModel) -> str:
    return fingerprint(model.to_dict())


def _fits(model: ServedModel) -> bool:
    device, loader = resolve_device(model.device), ModelLoader.from_ref(model.ref)
    dtype = DTYPES[resolve_precision(device, model.precision)]
    bytes_per_weight = dtype.itemsize if loader.quantization == "none" else 1
    size = bytes_per_weight * sum(weight.numel() for weight in loader.build_meta_model().parameters())
    return _HEADROOM * size < free_memory(torch.device(device))
