"""Sequences -> the tensors that a stock model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.tokens import Ids, Tokens


def padded_inputs(batch: Sequence[Tokens], chat: ChatFormat, model: Any) -> tuple[dict[str, Tensor], list[np.ndarray]]:
    """The model's arguments, and for each sequence the flat output positions that predict its answer.

    Padding is always on the right, whichever side the tokenizer prefers. A sequence with images comes alone.
    """
    filler = chat.tokenizer.pad_token_id if chat.tokenizer.pad_token_id is not None else chat.tokenizer.eos_token_id
    if chat.kind == "seq2seq":
        ids, mask = _pad([tokens.prompt for tokens in batch], filler)
        start = model.generation_config.decoder_start_token_id
        start = model.config.decoder_start_token_id if start is None else start
        read, _ = _pad([np.insert(tokens.answer[:-1], 0, start) for tokens in batch], filler)
        inputs, firsts = {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": read}, [0] * len(batch)
    else:
        read, mask = _pad([tokens.ids for tokens in batch], filler)
        inputs = _image_inputs(batch[0], chat, model.dtype) | {"input_ids": read, "attention_mask": mask}
        firsts = [len(tokens.prompt) - 1 for tokens in batch]
    reads = [row * read.shape[1] + firsts[row] + np.arange(len(tokens.answer)) for row, tokens in enumerate(batch)]
    return {name: value.to(model.device) for name, value in inputs.items()}, reads


def prompt_inputs(prompts: Sequence[Tokens], chat: ChatFormat, model: Any) -> dict[str, Tensor]:
    """For generation, which goes on from the right edge."""
    ids, mask = _pad([tokens.prompt for tokens in prompts], chat.end_ids[0], left=chat.kind != "seq2seq")
    inputs = _image_inputs(prompts[0].without_answer(), chat, model.dtype) | {"input_ids": ids, "attention_mask": mask}
    return {name: value.to(model.device) for name, value in inputs.items()}


def _pad(rows: Sequence[Ids], filler: int, *, left: bool = False) -> tuple[Tensor, Tensor]:
    ids = np.full((len(rows), max(map(len, rows))), filler, dtype=np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        span = slice(ids.shape[1] - len(row), None) if left else slice(len(row))
        ids[index, span], mask[index, span] = row, 1
    return torch.from_numpy(ids), torch.from_numpy(mask)


def _image_inputs(tokens: Tokens, chat: ChatFormat, dtype: torch.dtype) -> dict[str, Tensor]:
    if tokens.pictures is None:
        return {}
    inputs = chat.with_images(tokens.pictures)
    for name, value in inputs.items():
        if name.endswith("token_type_ids"):
            # PaliGemma marks the answer with 1, so that the prompt cannot see it; other models mark text with 0.
            answer = value.new_full((1, len(tokens.answer)), int(chat.is_prefix_model and name == "token_type_ids"))
            inputs[name] = torch.cat([value[:, : len(tokens.prompt)], answer], dim=1)
        elif value.is_floating_point():
            inputs[name] = value.to(dtype)
    return inputs
