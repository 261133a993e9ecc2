"""Truncation of prompts and completions to the length limits."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from llm_studio.data.examples import Conversation, Message
from llm_studio.encoding.chat_format import ChatFormat, Tools
from llm_studio.encoding.sentinels import SENTINEL
from llm_studio.encoding.tokens import TokenIds, TokenSequence, common_prefix_length
from llm_studio.settings.config import LengthSettings

_OPEN, _CLOSE = f"{SENTINEL}open", f"{SENTINEL}close"


@dataclass(frozen=True)
class LengthLimits:
    """The length settings, resolved for one model and device."""

    max_length: int
    max_prompt_length: int | None
    max_answer_length: int | None
    truncation: str
    cuts_answers: bool

    @classmethod
    def from_settings(cls, settings: LengthSettings, *ceilings: int | None) -> Self:
        max_length = min(filter(None, (settings.max_length, *ceilings)), default=sys.maxsize)
        others = settings.max_prompt_length, settings.max_answer_length, settings.truncation, settings.cuts_answers
        return cls(max_length, *others)


def prompt_budget(completion_lengths: Sequence[int], limits: LengthLimits) -> int:
    """Returns the most tokens that the prompt may keep, given the completions' lengths.

    The prompt is shortened for the completions, down to a quarter of the limit. When a completion must be truncated
    even so, a shorter prompt would not help, and it may keep half.
    """
    remaining = limits.max_length - min(max(completion_lengths), limits.max_answer_length or limits.max_length)
    budget = remaining if remaining >= limits.max_length // 4 else limits.max_length // 2
    return min(budget, limits.max_prompt_length or budget)


def truncate_completion(tokens: TokenSequence, limits: LengthLimits) -> TokenSequence:
    budget = min(limits.max_length - len(tokens.prompt_ids), limits.max_answer_length or limits.max_length)
    return replace(tokens, completion_ids=tokens.completion_ids[:budget])


def round_starts(context: Conversation) -> list[int]:
    """Returns the index at which each round begins: a user turn that does not follow another."""
    roles = [message["role"] for message in context]
    return [index for index, role in enumerate(roles) if role == "user" and (index == 0 or roles[index - 1] != "user")]


def without_rounds(context: Conversation, count: int) -> Conversation:
    """Returns the context without its `count` oldest rounds. The system text and the last round always stay."""
    starts = round_starts(context)
    if count == 0 or len(starts) < 2:
        return context
    start = starts[min(count, len(starts) - 1)]
    return (*(message for message in context[:start] if message["role"] == "system"), *context[start:])


def _content_positions(chat: ChatFormat, context: Conversation, tools: Tools, prompt_ids: TokenIds) -> list[int]:
    """Returns the positions of the prompt's tokens that are message content. The rest is the template's own."""
    rendered = chat.render([_wrap_content(message) for message in context], tools, add_generation_prompt=True)
    pieces = re.split(f"({_OPEN}|{_CLOSE})", rendered)
    positions: list[int] = []
    text, start = pieces[0], None
    for sentinel, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        prefix_ids = chat.tokenize([text])[0]
        if sentinel == _OPEN:
            start = len(prefix_ids)
        elif start is not None:
            positions += range(start, common_prefix_length(prefix_ids, prompt_ids))
            start = None
        text += piece
    return positions


def truncate_prompt(
    chat: ChatFormat, context: Conversation, tools: Tools, prompt_ids: TokenIds, budget: int, limits: LengthLimits
) -> TokenIds | None:
    """Removes message content until the prompt fits. Returns None when the template's own tokens leave none."""
    if len(prompt_ids) <= budget:
        return prompt_ids
    positions = _content_positions(chat, context, tools, prompt_ids)
    overhead = len(prompt_ids) - len(positions)
    wanted = max(budget, overhead + max(1, limits.max_length // 8))  # A long template shortens the completion instead.
    size = min(wanted, limits.max_prompt_length or wanted, limits.max_length - 1)
    if (excess := len(prompt_ids) - size) <= 0:
        return prompt_ids
    if size <= overhead:
        return None
    return np.delete(prompt_ids, positions[:excess] if limits.truncation == "keep_end" else positions[-excess:])


def _wrap_content(message: Message) -> Message:
    """Wraps the content in sentinels, inside its outer spaces, which a template may trim."""
    if not (text := message["content"].strip()):
        return message
    return message | {"content": message["content"].replace(text, f"{_OPEN}{text}{_CLOSE}", 1)}
