"""Continuous batching: a finished sequence leaves the batch at once, and waiting prompts are prefilled in its place."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch

from llm_studio.inference.cuda_graphs import DecodeGraphs
from llm_studio.inference.kv_cache import KVCache, count_pages, kv_cache_attention
from llm_studio.inference.sampling import sample
from llm_studio.inference.sequence import SequenceState, StepCallback
from llm_studio.scoring.packing import prefix_sort_key


class BatchLimits(NamedTuple):
    max_num_seqs: int
    max_prefill_tokens: int
    max_pages: int  # What the running sequences would fill at their longest. One alone may take more.


def generate_continuous(
    model: Any,
    sequences: Sequence[SequenceState],
    eos_token_ids: Sequence[int],
    limits: BatchLimits,
    graphs: DecodeGraphs | None,
    on_step: StepCallback,
    next_sequence: Callable[[], SequenceState | None] = lambda: None,
) -> None:
    """`next_sequence` is polled whenever the batch has room."""
    waiting = deque(_group_by_prompt(sequences, limits))
    running: list[SequenceState] = []
    dtype = model.dtype
    kv_cache = KVCache(model, graphs)
    with kv_cache_attention(model):
        while running or waiting:
            while len(running) + len(waiting) < limits.max_num_seqs and (arrived := next_sequence()):
                waiting.append([arrived])
            logits = [kv_cache.decode([seq.output_ids[-1] for seq in running])] if running else []
            # A prefill reads every weight, so it waits until an eighth of the rows are free.
            if limits.max_num_seqs - len(running) >= max(1, limits.max_num_seqs // 8):
                while scheduled := _schedule_prefill(waiting, running, limits):
                    logits.append(kv_cache.prefill([seq.prompt for seq in scheduled]))
                    running += scheduled
            token_ids = sample(torch.cat(logits) if logits[1:] else logits[0], running, dtype)
            for seq, token_id in zip(running, token_ids, strict=True):
                seq.append_token(token_id, eos_token_ids)
            if len(rows := [row for row, seq in enumerate(running) if not seq.finished]) < len(running):
                kv_cache.keep_rows(rows)
                running = [running[row] for row in rows]
            if not on_step():
                return


def _group_by_prompt(sequences: Sequence[SequenceState], limits: BatchLimits) -> list[list[SequenceState]]:
    """Groups a prompt's sequences so that it is prefilled once, in an order that keeps shared prefixes adjacent."""

    def key(seq: SequenceState) -> bytes:
        return prefix_sort_key(seq.prompt.prompt_ids)

    groups = []
    for _, members in groupby(sorted(sequences, key=key), key):
        same = list(members)
        size = max(1, min(limits.max_num_seqs, limits.max_pages // _max_pages(same[:1])))
        groups += [same[start : start + size] for start in range(0, len(same), size)]
    return groups


def _schedule_prefill(
    waiting: deque[list[SequenceState]], running: Sequence[SequenceState], limits: BatchLimits
) -> list[SequenceState]:
    scheduled: list[SequenceState] = []
    num_tokens, num_pages = 0, _max_pages(running) if waiting else 0
    while waiting and len(running) + len(scheduled) + len(waiting[0]) <= limits.max_num_seqs:
        num_tokens, num_pages = num_tokens + len(waiting[0][0].prompt), num_pages + _max_pages(waiting[0])
        if scheduled and num_tokens > limits.max_prefill_tokens:
            break
        if (running or scheduled) and num_pages > limits.max_pages:
            break
        scheduled += waiting.popleft()
    return scheduled


def _max_pages(sequences: Sequence[SequenceState]) -> int:
    return sum(count_pages(seq.max_length) for seq in sequences)
