"""The token budget: chosen before step 1, and lowered when the device runs out of memory."""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from llm_studio.encoding.tokens import Tokens
from llm_studio.errors import InputError, RunError
from llm_studio.explanations import is_out_of_memory
from llm_studio.models.adapters import enable_checkpointing, trainable, unwrapped
from llm_studio.models.runtime import Runtime
from llm_studio.scoring.batching import Sides, cost, distinct, in_sharing_order, micro_batches
from llm_studio.scoring.scorer import Scorer
from llm_studio.scoring.units import Unit
from llm_studio.settings.config import HardwareSettings
from llm_studio.wording import listed

T = TypeVar("T")

# Larger micro-batches than these are no faster.
_TARGET = {"cpu": 1280, "mps": 2048, "cuda": 16_384}
_LIMIT = {"cpu": 4096, "mps": 4096, "cuda": 32_768}
_HEADROOM = 0.7


class Budget:
    def __init__(
        self, scorer: Scorer, runtime: Runtime, hardware: HardwareSettings, note: Callable[[str], None]
    ) -> None:
        self.scorer, self.runtime, self.hardware, self.note = scorer, runtime, hardware, note
        fixed, device = hardware.micro_batch_tokens, runtime.device.type
        self.target, self.limit = (_TARGET[device], _LIMIT[device]) if fixed == "auto" else (fixed, fixed)
        self.checkpointing = False
        self._in_hand: list[Tokens] = []  # What the device is working on, and whether it could be divided.
        self._divisible = False
        self._largest: Unit | None = None
        if hardware.activation_checkpointing is True and not self._enable_checkpointing():
            raise InputError("This model cannot checkpoint activations. Set hardware.activation_checkpointing to auto.")

    def batches(self, items: Sequence[T], sides: Sides[T]) -> list[list[T]]:
        return micro_batches(items, sides, self.scorer.layout, self.target, self.limit)

    def take(self, items: Sequence[T], sides: Sides[T]) -> list[Tokens]:
        """A micro-batch's distinct sequences, remembered in case they do not fit."""
        self._in_hand = distinct(tokens for item in items for tokens in sides(item))
        self._divisible = len(items) > 1
        return self._in_hand

    def retrying(self, work: Callable[[], T]) -> T:
        """Redo `work` with less memory until it fits. It must start from nothing each time."""
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds the failed pass's tensors.
            gc.collect()
            torch.cuda.empty_cache()
            self._economise()

    def size_up(self, units: Sequence[Unit], first_step: Sequence[Unit], steps: int) -> dict[str, float]:
        """Choose the budget, and return the expected peak memory and seconds a token."""
        layout = self.scorer.layout
        self._largest = max(units, key=lambda unit: sum(map(len, unit.trained)))
        largest = cost(self._largest.trained, layout)
        state = 3 * 4 * sum(weight.numel() for weight in trainable(self.scorer).values())  # Gradients and two moments.
        room = _HEADROOM * (self.runtime.free_memory() - state)
        per_token, seconds = self.retrying(self._short_trial)
        if (
            largest * per_token > room
            and self.hardware.activation_checkpointing == "auto"
            and self._enable_checkpointing()
        ):
            self.note("Activation checkpointing is on, because the longest example would not fit without it.")
            per_token, seconds = self.retrying(self._short_trial)
        if self.hardware.micro_batch_tokens == "auto":
            self.limit = max(1, min(self.limit, int(room / per_token)))
            self.target = min(self.target, self.limit)
        ordered = in_sharing_order([self._largest, *first_step[1:]], lambda unit: unit.trained, layout)

        def worst() -> list[Tokens]:
            """KTO's mismatched answers may join a whole step in one pass."""
            if ordered[0].mismatched and cost((t for unit in ordered for t in unit.scored), layout) <= self.limit:
                return self.take(ordered, lambda unit: unit.scored)
            batches = self.batches(ordered, lambda unit: unit.trained)
            largest = max(batches, key=lambda batch: cost((t for unit in batch for t in unit.trained), layout))
            return self.take(largest, lambda unit: unit.trained)

        # The kernel kills a process that outgrows a CPU's memory, so there a trial only tells the time,
        # which is worth a micro-batch in a long run alone.
        if self.runtime.device.type != "cpu" or steps >= 100:
            seconds = self.retrying(lambda: self._trial(worst()))[1]
        tokens = cost(worst(), layout)
        return {"memory": self.runtime.used_memory() + state + tokens * per_token, "seconds_per_token": seconds}

    def _short_trial(self) -> tuple[float, float]:
        assert self._largest is not None
        sample = self._largest.trained[0]
        sample = replace(
            sample, prompt=sample.prompt if sample.pictures else sample.prompt[-26:], answer=sample.answer[:13]
        )
        return self._trial(self.take([sample], lambda tokens: [tokens]), backward=False)

    def _trial(self, batch: list[Tokens], *, backward: bool = True) -> tuple[float, float]:
        """A pass that changes nothing: bytes held and seconds of training, a token."""
        weights = {weight.untyped_storage().data_ptr() for weight in self.scorer.parameters()}
        # Their casts do not grow with the tokens either.
        shapes = {weight.shape for weight in self.scorer.parameters()}
        sizes: dict[int, int] = {}
        tokens = cost(batch, self.scorer.layout)

        def count(saved: Tensor) -> Tensor:
            storage = saved.untyped_storage()
            if storage.data_ptr() not in weights and not {saved.shape, saved.shape[::-1]} & shapes:
                sizes[storage.data_ptr()] = storage.nbytes()
            return saved.detach()

        started = time.perf_counter()
        try:
            with torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved):
                logp = self.scorer(batch).logp.sum()
            if backward:
                logp.backward()
            logp.item()
        finally:
            self.scorer.zero_grad(set_to_none=True)
        # A checkpointed model saves only each layer's input, and rebuilds a layer's worth of some 25 such tensors.
        layers = getattr(unwrapped(self.scorer.model).config.get_text_config(), "num_hidden_layers", 24)
        factor = 1.2 * (1 + (25 if self.checkpointing else 1) / layers)
        seconds = (time.perf_counter() - started) * (1 if backward else 2)
        return max(1.0, factor * sum(sizes.values()) / tokens), seconds / tokens

    def _economise(self) -> None:
        tokens = cost(self._in_hand, self.scorer.layout)
        if self._divisible and self.limit > 1:
            self.limit = self.target = max(1, min(tokens, self.limit) // 2)
            self.note(
                f"The device ran out of memory, so the token budget is now {self.limit:,}. The result is the same."
            )
        elif self.hardware.activation_checkpointing == "auto" and self._enable_checkpointing():
            self.note("The device ran out of memory, so activation checkpointing is now on. The result is the same.")
        else:
            rows = f" The longest is in row {listed(self._largest.rows)}." if self._largest else ""
            checkpointing = "" if self.checkpointing else "turn on hardware.activation_checkpointing, "
            raise RunError(
                f"One example of {tokens:,} tokens does not fit in the device's memory.{rows} Lower data.max_length, "
                f"{checkpointing}use LoRA with model.quantization nf4, or choose a smaller model."
            )

    def _enable_checkpointing(self) -> bool:
        if self.checkpointing or not unwrapped(self.scorer.model).supports_gradient_checkpointing:
            return False
        enable_checkpointing(self.scorer.model)
        self.checkpointing = True
        return True
