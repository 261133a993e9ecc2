"""The token budget: chosen before step 1, and lowered when the device runs out of memory."""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from llm_studio.encoding.tokens import Tokens
from llm_studio.errors import InputError, RunError
from llm_studio.explanations import is_out_of_memory
from llm_studio.models.adapters import enable_checkpointing, trainable, unwrapped
from llm_studio.models.runtime import Runtime
from llm_studio.scoring.layouts import Sides, alone, distinct, sequences_of
from llm_studio.scoring.scorer import Scorer
from llm_studio.scoring.units import Unit, scored, trained
from llm_studio.settings.config import HardwareSettings
from llm_studio.wording import listed

T = TypeVar("T")

# Larger micro-batches than these are no faster.
_TARGET = {"cpu": 1280, "mps": 2048, "cuda": 16_384}
_LIMIT = {"cpu": 4096, "mps": 4096, "cuda": 32_768}
_HEADROOM = 0.7


class Expectation(NamedTuple):
    memory: int  # At the peak, in bytes.
    seconds_per_token: float  # Of training.


class _Trial(NamedTuple):
    bytes_per_token: float
    seconds_per_token: float


class Budget:
    def __init__(
        self, scorer: Scorer, runtime: Runtime, hardware: HardwareSettings, note: Callable[[str], None]
    ) -> None:
        self._scorer, self._runtime, self._hardware, self._note = scorer, runtime, hardware, note
        fixed, device = hardware.micro_batch_tokens, runtime.device.type
        self.target, self.limit = (_TARGET[device], _LIMIT[device]) if fixed == "auto" else (fixed, fixed)
        self.checkpointing = False
        self._in_hand: list[Tokens] = []  # What the device is working on, and whether it could be divided.
        self._divisible = False
        self._largest: Unit | None = None
        if hardware.activation_checkpointing is True and not self._enable_checkpointing():
            raise InputError("This model cannot checkpoint activations. Set hardware.activation_checkpointing to auto.")

    def batches(self, items: Sequence[T], sides: Sides[T]) -> list[list[T]]:
        return self._scorer.layout.micro_batches(items, sides, self.target, self.limit)

    def take(self, items: Sequence[T], sides: Sides[T]) -> list[Tokens]:
        """A micro-batch's distinct sequences, remembered in case they do not fit."""
        self._in_hand = distinct(sequences_of(items, sides))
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

    def size_up(self, units: Sequence[Unit], first_step: Sequence[Unit], steps: int) -> Expectation:
        """Choose the budget from short trials."""
        layout = self._scorer.layout
        self._largest = max(units, key=lambda unit: sum(map(len, unit.trained)))
        state = 3 * 4 * sum(weight.numel() for weight in trainable(self._scorer).values())  # Gradients and two moments.
        room = _HEADROOM * (self._runtime.free_memory() - state)
        trial = self.retrying(self._short_trial)
        is_too_large = layout.cost(self._largest.trained) * trial.bytes_per_token > room
        if is_too_large and self._hardware.activation_checkpointing == "auto" and self._enable_checkpointing():
            self._note("Activation checkpointing is on, because the longest example would not fit without it.")
            trial = self.retrying(self._short_trial)
        if self._hardware.micro_batch_tokens == "auto":
            self.limit = max(1, min(self.limit, int(room / trial.bytes_per_token)))
            self.target = min(self.target, self.limit)
        hardest_step = layout.ordered([self._largest, *first_step[1:]], trained)
        seconds = trial.seconds_per_token
        # The kernel kills a process that outgrows a CPU's memory, so there a trial only tells the time,
        # which is worth a micro-batch in a long run alone.
        if self._runtime.device.type != "cpu" or steps >= 100:
            seconds = self.retrying(lambda: self._trial(self._take_largest(hardest_step))).seconds_per_token
        activations = layout.cost(self._take_largest(hardest_step)) * trial.bytes_per_token
        return Expectation(int(self._runtime.used_memory() + state + activations), seconds)

    def _take_largest(self, step: Sequence[Unit]) -> list[Tokens]:
        """A step's largest micro-batch. KTO's mismatched answers may join the whole step in one pass."""
        layout = self._scorer.layout
        if step[0].mismatched and layout.cost(sequences_of(step, scored)) <= self.limit:
            return self.take(step, scored)
        largest = max(self.batches(step, trained), key=lambda batch: layout.cost(sequences_of(batch, trained)))
        return self.take(largest, trained)

    def _short_trial(self) -> _Trial:
        assert self._largest is not None
        sample = self._largest.trained[0]
        sample = replace(
            sample, prompt=sample.prompt if sample.pictures else sample.prompt[-26:], answer=sample.answer[:13]
        )
        # Checkpointed layers that hand states to one another form a cycle, which only a backward pass frees.
        return self._trial(self.take([sample], alone), backward=self.checkpointing)

    def _trial(self, batch: list[Tokens], *, backward: bool = True) -> _Trial:
        """A pass that changes nothing: bytes held and seconds of training, a token."""
        weights = {weight.untyped_storage().data_ptr() for weight in self._scorer.parameters()}
        # Their casts do not grow with the tokens either.
        shapes = {weight.shape for weight in self._scorer.parameters()}
        sizes: dict[int, int] = {}
        tokens = self._scorer.layout.cost(batch)

        def count(saved: Tensor) -> Tensor:
            storage = saved.untyped_storage()
            if storage.data_ptr() not in weights and not {saved.shape, saved.shape[::-1]} & shapes:
                sizes[storage.data_ptr()] = storage.nbytes()
            return saved.detach()

        started = time.perf_counter()
        try:
            with torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved):
                logp = self._scorer(batch).logp.sum()
            if backward:
                logp.backward()
            logp.item()
        finally:
            self._scorer.zero_grad(set_to_none=True)
        # A checkpointed model saves only each layer's input, and rebuilds a layer's worth of some 25 such tensors.
        layers = getattr(unwrapped(self._scorer.model).config.get_text_config(), "num_hidden_layers", 24)
        factor = 1.2 * (1 + (25 if self.checkpointing else 1) / layers)
        seconds = (time.perf_counter() - started) * (1 if backward else 2)
        return _Trial(max(1.0, factor * sum(sizes.values()) / tokens), seconds / tokens)

    def _economise(self) -> None:
        tokens = self._scorer.layout.cost(self._in_hand)
        if self._divisible and self.limit > 1:
            self.limit = self.target = max(1, min(tokens, self.limit) // 2)
            self._note(
                f"The device ran out of memory, so the token budget is now {self.limit:,}. The result is the same."
            )
        elif self._hardware.activation_checkpointing == "auto" and self._enable_checkpointing():
            self._note("The device ran out of memory, so activation checkpointing is now on. The result is the same.")
        else:
            rows = f" The longest is in row {listed(self._largest.rows)}." if self._largest else ""
            remedies = ["Lower data.max_length"]
            if not self.checkpointing:
                remedies.append("turn on hardware.activation_checkpointing")
            if not getattr(unwrapped(self._scorer.model), "is_loaded_in_4bit", False):
                remedies.append("use LoRA with model.quantization nf4")
            raise RunError(
                f"One example of {tokens:,} tokens does not fit in the device's memory.{rows} "
                f"{', '.join(remedies)}, or choose a smaller model."
            )

    def _enable_checkpointing(self) -> bool:
        if self.checkpointing or not unwrapped(self._scorer.model).supports_gradient_checkpointing:
            return False
        enable_checkpointing(self._scorer.model)
        self.checkpointing = True
        return True
