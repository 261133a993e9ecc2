"""The generation engine for a loaded model: seeded, batched, and within the device's memory."""

import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.tokens import TokenSequence, as_token_ids
from llm_studio.inference import cuda_graphs
from llm_studio.inference.continuous_batching import BatchLimits, generate_continuous
from llm_studio.inference.fast_layers import fast_layers
from llm_studio.inference.kv_cache import KVCache, count_pages, kv_cache_attention
from llm_studio.inference.params import CompletionOutput, SamplingParams
from llm_studio.inference.sequence import SequenceState, StepCallback
from llm_studio.inference.static_batching import generate_static
from llm_studio.models.device import free_memory
from llm_studio.models.structure import longrope_threshold
from llm_studio.models.trainable_model import unwrap_model
from llm_studio.records.job_log import log
from llm_studio.scoring.fast_paths import find_prefix_sharing_obstacle
from llm_studio.scoring.token_mixers import find_token_mixers
from llm_studio.utils.explanations import is_out_of_memory

# Only the CPU's limits have been measured.
_MAX_NUM_SEQS = {"cpu": 64, "mps": 64, "cuda": 256}
_MAX_PREFILL_TOKENS = {"cpu": 1280, "mps": 2048, "cuda": 8192}
_STATIC_BATCH_SIZE = _MAX_SERVED_SEQS = 8
_KV_CACHE_SHARE = 0.4  # Of the free memory. Without graphs, the buffers may be half as large again.
_GRAPH_NOTE = "Generation does not use CUDA graphs, which makes it slower. With them, {}."

SequenceFilter = Callable[[SequenceState], bool]


class GenerationEngine:
    """Generates with continuous batching, or with transformers' `generate` if there is a `fallback_reason`.

    The model must have its own attention implementation whenever the engine is called.
    """

    def __init__(self, model: Any, chat: ChatFormat, add_note: Callable[[str], None] = log.info) -> None:
        self._model, self._chat, self._add_note = model, chat, add_note
        base = unwrap_model(model)
        self._device = base.device
        self._max_model_len = getattr(base.config.get_text_config(), "max_position_embeddings", None)
        self._max_prefill_tokens = _MAX_PREFILL_TOKENS[self._device.type]
        self._bytes_per_page, self._rope_switch = 0, longrope_threshold(base.config)
        self.uses_cuda_graphs = False
        obstacle = "the model has recurrent layers" if find_token_mixers(model) else None
        self.fallback_reason = obstacle or find_prefix_sharing_obstacle(model, chat.kind) or self._enable_fast_paths()

    @torch.no_grad()
    def generate(
        self,
        prompts: Sequence[TokenSequence],
        params: SamplingParams,
        on_step: Callable[[Sequence[SequenceState]], bool] = lambda _: True,
    ) -> list[list[CompletionOutput]]:
        """Returns each prompt's completions. If `on_step` returns False, the unfinished ones come back `cut`."""
        bare = [tokens.without_completion() for tokens in prompts]
        groups = [[self.new_sequence(prompt, params, index) for index in range(params.answers)] for prompt in bare]
        sequences = [seq for group in groups for seq in group]
        callback = partial(on_step, sequences)
        batched = [seq for seq in sequences if not self._needs_own_batch(seq)]
        if not batched or self._generate_within_memory(batched, callback):
            generate_static(self._model, self._chat, list(filter(self._needs_own_batch, sequences)), 1, callback)
        return [[self.output(seq) for seq in group] for group in groups]

    @torch.no_grad()
    def serve(self, next_sequence: Callable[[SequenceFilter], SequenceState | None], on_step: StepCallback) -> None:
        """Generates sequences as they arrive, until none is left. `next_sequence` returns one only if it fits."""
        while first := next_sequence(lambda _: True):
            if self.fallback_reason or self._needs_own_batch(first):
                generate_static(self._model, self._chat, [first], 1, on_step)
                continue
            limits = self._batch_limits()._replace(max_num_seqs=_MAX_SERVED_SEQS)
            poll = partial(next_sequence, partial(self._fits_running_batch, limits))
            self._generate_continuous([first], limits, on_step, poll)

    def kept_ready(self) -> AbstractContextManager[None]:
        """Keeps the packed weights between calls, for as long as the model and its active adapter stay as they are."""
        return nullcontext() if self.fallback_reason else fast_layers(self._model)

    def new_sequence(self, prompt: TokenSequence, params: SamplingParams, index: int = 0) -> SequenceState:
        max_new_tokens = params.max_tokens
        if self._max_model_len:
            used = 1 if self._chat.kind == "seq2seq" else len(prompt)
            max_new_tokens = max(1, min(max_new_tokens, self._max_model_len - used))
        return SequenceState(prompt, index, max_new_tokens, params)

    @property
    def max_num_seqs(self) -> int:
        return self._batch_limits().max_num_seqs

    def describe(self) -> str:
        if self.fallback_reason:
            return f"transformers' generate, as {self.fallback_reason}"
        return "continuous batching" + (" with CUDA graphs" if self.uses_cuda_graphs else "")

    def output(self, seq: SequenceState) -> CompletionOutput:
        return CompletionOutput(self._chat.decode_completion(seq.output_ids), len(seq.output_ids), not seq.reached_eos)

    def _generate_within_memory(self, sequences: list[SequenceState], on_step: StepCallback) -> bool:
        """Returns whether all finished. Out of memory, the unfinished ones restart at half the batch size."""
        limits = self._batch_limits()
        while True:
            sequences = [seq for seq in sequences if not seq.finished]
            rows = max(1, min(limits.max_num_seqs, len(sequences)))
            limits = limits._replace(max_num_seqs=rows)
            for seq in sequences:
                seq.output_ids.clear()
            try:
                if self.fallback_reason:
                    generate_static(self._model, self._chat, sequences, rows, on_step)
                else:
                    self._generate_continuous(sequences, limits, on_step)
                return all(seq.finished for seq in sequences)
            except (RuntimeError, MemoryError) as error:
                if rows == 1 or not is_out_of_memory(error):
                    raise
            gc.collect()  # Outside the handler, whose traceback holds the failed pass's tensors.
            torch.cuda.empty_cache()
            limits = BatchLimits(*(limit // 2 for limit in limits))

    def _fits_running_batch(self, limits: BatchLimits, seq: SequenceState) -> bool:
        """Returns False for a very long prompt, which could run the batch's other sequences out of memory."""
        is_small = count_pages(seq.max_length) <= limits.max_pages and len(seq.prompt) <= limits.max_prefill_tokens
        return is_small and not self._needs_own_batch(seq)

    def _needs_own_batch(self, seq: SequenceState) -> bool:
        """Returns whether it is long enough to change the RoPE frequencies, which its whole batch would share."""
        return self._rope_switch is not None and seq.max_length > self._rope_switch

    def _batch_limits(self) -> BatchLimits:
        if self.fallback_reason:
            return BatchLimits(_STATIC_BATCH_SIZE, 0, 0)
        max_pages = int(_KV_CACHE_SHARE * free_memory(self._device) / self._bytes_per_page)
        max_pages = cuda_graphs.max_pages_within(max_pages) if self.uses_cuda_graphs else max_pages
        return BatchLimits(_MAX_NUM_SEQS[self._device.type], self._max_prefill_tokens, max_pages)

    def _generate_continuous(
        self,
        sequences: list[SequenceState],
        limits: BatchLimits,
        on_step: StepCallback,
        next_sequence: Callable[[], SequenceState | None] = lambda: None,
    ) -> None:
        """Uses no graphs if a prompt alone is past the limit, since their padding could double its memory."""
        fits = all(count_pages(len(seq.prompt)) <= limits.max_pages for seq in sequences)
        graphs = self._new_graphs() if fits else None
        generate_continuous(self._model, sequences, self._chat.eos_token_ids, limits, graphs, on_step, next_sequence)

    def _new_graphs(self) -> cuda_graphs.DecodeGraphs | None:
        def on_failure(error: Exception) -> None:
            self._disable_graphs(_describe_failure(error))

        return cuda_graphs.DecodeGraphs(self._device, on_failure) if self.uses_cuda_graphs else None

    def _disable_graphs(self, reason: str) -> None:
        self.uses_cuda_graphs = False
        self._add_note(_GRAPH_NOTE.format(reason))

    @torch.no_grad()
    def _enable_fast_paths(self) -> str | None:
        """Returns why the KV cache cannot be used. If it can, CUDA graphs are tried in the same way."""
        words = self._chat.tokenizer("One two three four five six seven eight", add_special_tokens=False)["input_ids"]
        ids = [words[position % len(words)] for position in range(10)]
        rows = [ids[:7], [ids[0], *ids[7:]], ids[2:7]]  # A graph pads three rows.
        inputs = (torch.tensor([row], device=self._device) for row in rows)
        stock = torch.stack([self._model(input_ids=row, use_cache=False).logits[0, -3:] for row in inputs])
        if reason := self._check_kv_cache(rows, stock):
            return reason
        self.uses_cuda_graphs = cuda_graphs.is_available(self._model, self._device)
        if self.uses_cuda_graphs and (reason := self._check_kv_cache(rows, stock)):
            self._disable_graphs(reason)
        return None

    def _check_kv_cache(self, rows: list[list[int]], stock: Tensor) -> str | None:
        """Compares a prefill and two decode steps with the stock model's last three logits. Returns why they failed."""
        kv_cache = KVCache(self._model, self._new_graphs())
        try:
            with kv_cache_attention(self._model):
                cached = [kv_cache.prefill([TokenSequence(as_token_ids(row[:-2]), as_token_ids([])) for row in rows])]
                cached += [kv_cache.decode([row[position] for row in rows]).clone() for position in (-2, -1)]
        except Exception as error:  # Any model code may run here; its own forward pass has just worked.
            if is_out_of_memory(error):
                raise
            return _describe_failure(error)
        self._bytes_per_page = kv_cache.bytes_per_page()
        expected, actual = stock.float().log_softmax(-1), torch.stack(cached, 1).float().log_softmax(-1)
        difference = (expected.exp() * (actual - expected).abs()).sum(-1).max()
        is_8bit = getattr(unwrap_model(self._model), "is_loaded_in_8bit", False)
        tolerance = 1e-3 if stock.dtype == torch.float32 and not is_8bit else 0.25
        return None if difference <= tolerance else "its scores differ from the stock model's"


def _describe_failure(error: Exception) -> str:
    return f"the model does not support it ({type(error).__name__}: {str(error)[:120]})"
