"""Static batching through transformers' `generate`, for models that our KV cache does not support."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.model_inputs import prompt_inputs
from llm_studio.inference.sampling import sample
from llm_studio.inference.sequence import SequenceState, StepCallback


def generate_static(
    model: Any, chat: ChatFormat, sequences: Sequence[SequenceState], batch_size: int, on_step: StepCallback
) -> None:
    """Tokens come from our own `sample`, so they equal those of continuous batching."""
    if any(seq.prompt.prompt_images for seq in sequences):  # Pixel values of different shapes do not stack.
        batch_size = 1
    # Batched with a larger `max_new_tokens`, a long prompt would run past the model's last position.
    ordered = sorted(sequences, key=lambda seq: (seq.max_new_tokens, -len(seq.prompt)))
    for _, members in groupby(ordered, lambda seq: seq.max_new_tokens):
        group = list(members)
        for start in range(0, len(group), batch_size):
            if not _generate_batch(model, chat, group[start : start + batch_size], on_step):
                return


def _generate_batch(model: Any, chat: ChatFormat, batch: list[SequenceState], on_step: StepCallback) -> bool:
    """Returns False if `on_step` ended generation."""
    should_continue = True

    def force_sampled_tokens(_: Tensor, logits: Tensor) -> Tensor:
        nonlocal should_continue
        token_ids = sample(logits, batch, model.dtype)
        for seq, token_id in zip(batch, token_ids, strict=True):
            seq.append_token(token_id, chat.eos_token_ids)
        should_continue = on_step()
        forced = torch.full_like(logits, -torch.inf)
        forced[range(len(token_ids)), token_ids] = 0
        return forced

    def is_finished(input_ids: Tensor, _: Any, **__: Any) -> Tensor:
        return torch.tensor([seq.finished or not should_continue for seq in batch], device=input_ids.device)

    model.generate(
        **prompt_inputs([seq.prompt for seq in batch], chat, model),
        max_new_tokens=batch[0].max_new_tokens,
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        no_repeat_ngram_size=0,
        min_length=0,
        use_cache=True,
        eos_token_id=chat.eos_token_ids,
        pad_token_id=chat.eos_token_ids[0],
        logits_processor=[force_sampled_tokens],
        stopping_criteria=[is_finished],
    )
    return should_continue
