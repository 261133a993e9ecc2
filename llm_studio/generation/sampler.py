"""Greedy answers, so that two models differ by their weights alone."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.model_inputs import prompt_inputs
from llm_studio.encoding.tokens import Tokens

_BATCH = 8


class Answer(NamedTuple):
    text: str
    tokens: int
    cut: bool


def generate(model: Any, chat: ChatFormat, prompts: Sequence[Tokens], max_tokens: int) -> list[Answer]:
    size = 1 if any(tokens.pictures for tokens in prompts) else _BATCH
    batches = (prompts[start : start + size] for start in range(0, len(prompts), size))
    rows = [row for batch in batches for row in _continue(model, chat, batch, max_tokens, None)]
    return [Answer(_text(chat, row), len(row), cut=len(row) >= max_tokens) for row in rows]


def stream(model: Any, chat: ChatFormat, prompt: Tokens, max_tokens: int, keep_going: Callable[[str], bool]) -> str:
    """`keep_going` hears the text so far after each token, and can end the answer."""
    return _text(chat, _continue(model, chat, [prompt], max_tokens, lambda row: keep_going(_text(chat, row)))[0])


@torch.no_grad()
def _continue(
    model: Any,
    chat: ChatFormat,
    prompts: Sequence[Tokens],
    max_tokens: int,
    keep_going: Callable[[list[int]], bool] | None,
) -> list[list[int]]:
    inputs = prompt_inputs(prompts, chat, model)
    start = 1 if chat.kind == "seq2seq" else inputs["input_ids"].shape[1]
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or start + max_tokens

    def interrupted(ids: Tensor, _: Any, **__: Any) -> Tensor:
        return torch.full((len(ids),), bool(keep_going and not keep_going(ids[0, start:].tolist())), device=ids.device)

    rows = model.generate(
        **inputs,
        max_new_tokens=max(1, min(max_tokens, positions - start)),
        do_sample=False,
        num_beams=1,
        use_cache=True,
        eos_token_id=chat.end_ids,
        pad_token_id=chat.end_ids[0],
        stopping_criteria=[interrupted],
    )[:, start:].tolist()
    return [row[: next((n for n, token in enumerate(row) if token in chat.end_ids), len(row))] for row in rows]


def _text(chat: ChatFormat, ids: list[int]) -> str:
    return chat.tokenizer.decode(ids, skip_special_tokens=True).strip()
