"""What training a loaded model takes of memory, from one short forward pass."""

import time
from dataclasses import dataclass
from typing import Any

import peft
import torch
from torch import Tensor

from llm_studio.encoding.tokens import Tokens
from llm_studio.models.adapters import trainable, unwrapped
from llm_studio.models.memory import Load, PassMemory, Shape
from llm_studio.models.parts import blocks
from llm_studio.models.pretrained import DTYPES
from llm_studio.models.runtime import Runtime
from llm_studio.models.sharding import own_part
from llm_studio.scoring.attention import VARLEN
from llm_studio.scoring.scorer import Scorer

TRAINING_COST = 2  # A whole pass, against a forward one.


@dataclass(frozen=True)
class Footprint:
    fixed: float  # Bytes that training adds to the loaded model, however few the tokens.
    passes: PassMemory
    gathers_paths: bool
    seconds_per_token: float

    @classmethod
    def measure(cls, scorer: Scorer, runtime: Runtime, sample: Tokens) -> "Footprint":
        """Checkpointing must still be off."""
        started = time.perf_counter()
        kept, casts = _kept_bytes(scorer, sample)
        seconds = TRAINING_COST * (time.perf_counter() - started) / len(sample)
        shape, size = Shape.of(unwrapped(scorer.model).config.get_text_config()), DTYPES[runtime.precision].itemsize
        own_head = "frozen" if scorer.head and scorer.head.is_frozen else "in_rows"
        head = own_head if scorer.head else "stock"
        trains_all = not isinstance(scorer.model, peft.PeftModel)
        passes = PassMemory(shape, size, kept / len(sample), head, trains_all)
        trained = sum(own_part(weight).numel() for weight in trainable(scorer).values())
        fixed = 3 * 4 * trained + casts + _passing_weights(scorer, runtime, passes)  # A gradient and two moments.
        return cls(fixed, passes, VARLEN.name in scorer.choice.taken, seconds)

    def of_pass(self, batch: list[Tokens], tokens: int, *, checkpointing: bool) -> float:
        paths = sum(map(len, batch)) if self.gathers_paths else 0
        return self.passes.peak(
            Load(tokens, sum(len(each.answer) for each in batch), paths), checkpointing=checkpointing
        )


def _kept_bytes(scorer: Scorer, sample: Tokens) -> tuple[int, int]:
    """What a forward pass keeps for the backward one: for its tokens, and in casts of the weights."""
    weights = [own_part(weight).untyped_storage() for weight in scorer.parameters()]
    shapes = {shape for weight in scorer.parameters() for shape in (weight.shape, weight.shape[::-1])}
    saved: dict[int, tuple[Any, bool]] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved[id(storage)] = storage, tensor.shape in shapes
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        scorer([sample]).logp.item()
    for storage in weights:
        saved.pop(id(storage), None)
    casts = sum(storage.nbytes() for storage, is_cast in saved.values() if is_cast)
    return sum(storage.nbytes() for storage, _ in saved.values()) - casts, casts


def _passing_weights(scorer: Scorer, runtime: Runtime, passes: PassMemory) -> float:
    if not runtime.lockstep.is_sharded:
        return passes.expanded_matrix if getattr(unwrapped(scorer.model), "is_quantized", False) else 0
    in_layers = sum(weight.numel() for layer in blocks(scorer.model) for weight in layer.parameters())
    return passes.gathered(in_layers, sum(weight.numel() for weight in scorer.parameters()) - in_layers)
