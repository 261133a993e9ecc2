"""The token budget of a micro-batch, which is chosen before step 1, and lowered when the device runs out of memory."""

import gc
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch

from llm_studio.encoding.tokens import TokenSequence
from llm_studio.errors import InputError, RunError
from llm_studio.models.rank_sync import PeerFailedError
from llm_studio.models.runtime import DistributedRuntime
from llm_studio.models.trainable_model import enable_activation_checkpointing, unwrap_model
from llm_studio.scoring.examples import EncodedExample, get_sequences
from llm_studio.scoring.layouts import Item, indivisible_items, unique_sequences
from llm_studio.scoring.memory_profile import profile_memory
from llm_studio.scoring.scorer import LogProbScorer
from llm_studio.settings.config import OFFLOADING_NEEDS_GPU, HardwareSettings
from llm_studio.utils.explanations import is_out_of_memory
from llm_studio.utils.wording import comma_list

T = TypeVar("T")

# Each is a target and a limit, in tokens. Larger micro-batches are no faster.
_BUDGETS, _GPU_BUDGET = {"cpu": (1280, 4096), "mps": (2048, 4096)}, (16_384, 32_768)
_MEMORY_UTILIZATION = 0.7
HOST_MEMORY_DEVICES = ("cpu", "mps")


class StepEstimate(NamedTuple):
    peak_bytes: int
    seconds_per_token: float  # Forward and backward.


class TokenBudget:
    """Divides work into micro-batches that fit the device, and decides on activation checkpointing and offloading."""

    def __init__(
        self,
        scorer: LogProbScorer,
        runtime: DistributedRuntime,
        hardware: HardwareSettings,
        add_note: Callable[[str], None],
    ) -> None:
        self._scorer, self._runtime, self._hardware, self._add_note = scorer, runtime, hardware, add_note
        fixed, device = hardware.micro_batch_tokens, runtime.device.type
        self.target, self.limit = _BUDGETS.get(device, _GPU_BUDGET) if fixed == "auto" else (fixed, fixed)
        self.checkpointing = self.offloading = False
        self._has_own_memory = device not in HOST_MEMORY_DEVICES
        if hardware.activation_offloading is True and not self._has_own_memory:
            raise InputError(OFFLOADING_NEEDS_GPU)
        self._current_pass: list[TokenSequence] = []
        self._is_divisible = False  # Whether the current pass holds more than one item.
        self._longest: EncodedExample | None = None

    def micro_batches(self, sorted_items: Sequence[Item]) -> list[list[Item]]:
        return self._scorer.layout.micro_batches(sorted_items, self.target, self.limit)

    def start_pass(self, items: Sequence[Item], *, with_mismatched: bool = False) -> list[TokenSequence]:
        """Returns a micro-batch's unique sequences, and remembers them in case they do not fit."""
        self._current_pass = unique_sequences(get_sequences(items, with_mismatched=with_mismatched))
        self._is_divisible = len(indivisible_items(items)) > 1
        return self._current_pass

    def retry_on_oom(self, work: Callable[[], T]) -> T:
        """Calls `work`, again and with less memory each time that it runs out. It must be safe to repeat.

        With a sharded model every process comes here together, and all redo their work when one must.
        """
        while True:
            try:
                with self._runtime.rank_sync.synchronized():
                    return work()
            except (RuntimeError, MemoryError) as error:
                if isinstance(error, RunError) or not is_out_of_memory(error):
                    raise
                failed_here = not isinstance(error, PeerFailedError)
            gc.collect()  # Outside the handler, whose traceback holds the failed pass's tensors.
            torch.cuda.empty_cache()
            own = (self._scorer.layout.count_tokens(self._current_pass), self._is_divisible) if failed_here else None
            failures = self._runtime.all_gather_object(own) if self._runtime.rank_sync.is_sharded else [own]
            self._reduce_memory(*max(failure for failure in failures if failure))

    def calibrate(
        self, examples: Sequence[EncodedExample], first_step: Sequence[EncodedExample], num_steps: int
    ) -> StepEstimate:
        """Chooses the budget from a short trial, for a step that holds the longest example."""
        layout, mode = self._scorer.layout, self._hardware.activation_checkpointing
        self._longest = max(indivisible_items(examples), key=lambda example: sum(map(len, example.sequences)))
        worst_step = layout.sort([self._longest, *first_step[1:]])
        sample = self._longest.sequences[0]
        prompt = sample.prompt_ids if sample.prompt_images else sample.prompt_ids[-26:]
        trial = [TokenSequence(prompt, sample.completion_ids[:13], sample.prompt_images)]
        profile = self.retry_on_oom(lambda: profile_memory(self._scorer, self._runtime, *self.start_pass(trial)))
        free_bytes = min(self._runtime.all_gather_object(self._runtime.free_memory()))
        available = _MEMORY_UTILIZATION * (free_bytes - profile.fixed_bytes)

        def peak_bytes(batch: list[TokenSequence]) -> float:
            savings = {"checkpointing": self.checkpointing, "offloading": self.offloading}
            return profile.peak_bytes(batch, layout.count_tokens(batch), **savings)

        must_offload = self._hardware.activation_offloading is True
        if (mode is True or must_offload) and not (self.checkpointing or self._try_checkpointing()):
            key = "activation_offloading" if must_offload else "activation_checkpointing"
            raise InputError(f"This model cannot checkpoint activations. Set hardware.{key} to auto.")
        if mode == "auto" and peak_bytes(self._longest.sequences) > available and self._try_checkpointing():
            self._add_note("Gradient checkpointing is on, because the longest example would not fit without it.")
        if must_offload:
            self._start_offloading()
        elif peak_bytes(self._longest.sequences) > available and self._try_offloading():
            self._add_note(
                "Checkpoints are offloaded to the host, because the longest example would not fit otherwise."
            )
        if self._hardware.micro_batch_tokens == "auto":
            batch = self._start_largest_pass(worst_step)
            self.limit = max(1, min(self.limit, int(layout.count_tokens(batch) * available / peak_bytes(batch))))
            self.target = min(self.target, self.limit)
        seconds_per_token = profile.seconds_per_token
        # The kernel kills a process that outgrows a CPU's memory, so there a full trial only measures the time,
        # which is worth a micro-batch in a long run alone.
        if self._runtime.device.type != "cpu" or num_steps >= 100:
            seconds_per_token = self.retry_on_oom(lambda: self._time_pass(self._start_largest_pass(worst_step)))
        memory = self._runtime.used_memory() + profile.fixed_bytes + peak_bytes(self._start_largest_pass(worst_step))
        return StepEstimate(int(memory), seconds_per_token)

    def _start_largest_pass(self, step: Sequence[EncodedExample]) -> list[TokenSequence]:
        """Returns a step's largest micro-batch. KTO's mismatched answers may join the whole step in one pass."""
        count_tokens = self._scorer.layout.count_tokens
        if step[0].mismatched and count_tokens(get_sequences(step, with_mismatched=True)) <= self.limit:
            return self.start_pass(step, with_mismatched=True)
        return self.start_pass(max(self.micro_batches(step), key=lambda batch: count_tokens(get_sequences(batch))))

    def _time_pass(self, batch: list[TokenSequence]) -> float:
        """Returns the seconds per token of a forward and a backward pass, whose gradient is discarded."""
        started = time.perf_counter()
        try:
            logp = self._scorer(batch).logp.sum()
            logp.backward()
            logp.item()
        finally:
            self._scorer.zero_grad(set_to_none=True)
        return (time.perf_counter() - started) / self._scorer.layout.count_tokens(batch)

    def _reduce_memory(self, num_tokens: int, is_divisible: bool) -> None:
        """Halves the budget after a pass of `num_tokens` has failed, or else checkpoints, offloads or gives up."""
        if is_divisible and self.limit > 1:
            self.limit = self.target = max(1, min(num_tokens, self.limit) // 2)
            change = f"the micro-batch size is now {self.limit:,} tokens"
        elif self._hardware.activation_checkpointing == "auto" and self._try_checkpointing():
            change = "gradient checkpointing is now on"
        elif self._try_offloading():
            change = "checkpoints are now offloaded to the host"
        else:
            rows = f" The longest is in row {comma_list(self._longest.rows)}." if self._longest else ""
            remedies = ["Set a lower data.max_length"]
            if not self.checkpointing:
                remedies.append("turn on hardware.activation_checkpointing")
            if not getattr(unwrap_model(self._scorer.model), "is_loaded_in_4bit", False):
                remedies.append("use LoRA with model.quantization nf4")
            raise RunError(
                f"One example of {num_tokens:,} tokens does not fit in the device's memory.{rows} "
                f"{', '.join(remedies)}, or choose a smaller model."
            )
        self._add_note(f"The device ran out of memory, so {change}. The result is the same.")

    def _try_checkpointing(self) -> bool:
        if self.checkpointing or not unwrap_model(self._scorer.model).supports_gradient_checkpointing:
            return False
        enable_activation_checkpointing(self._scorer.model)
        self.checkpointing = True
        return True

    def _try_offloading(self) -> bool:
        is_allowed = self._hardware.activation_offloading == "auto" and self._has_own_memory
        if self.offloading or not (is_allowed and self.checkpointing):
            return False
        self._start_offloading()
        return True

    def _start_offloading(self) -> None:
        enable_activation_checkpointing(self._scorer.model, offload=True)
        self.offloading = True
