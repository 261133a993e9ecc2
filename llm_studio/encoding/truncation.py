"""The arithmetic of fitting an example into its limit."""

from collections.abc import Sequence

import numpy as np

from llm_studio.data.examples import Conversation
from llm_studio.encoding.tokens import Ids
from llm_studio.settings.config import LengthSettings


def prompt_room(answers: Sequence[int], limits: LengthSettings) -> int:
    """The most tokens that the prompt may keep, given the answers' lengths.

    The prompt yields to the answers, down to a quarter of the limit. When an answer must be cut even so, starving
    the prompt would gain nothing, and it may keep half.
    """
    left = limits.max_length - min(max(answers), limits.max_answer_length or limits.max_length)
    room = left if left >= limits.max_length // 4 else limits.max_length // 2
    return min(room, limits.max_prompt_length or room)


def answer_room(prompt: int, limits: LengthSettings) -> int:
    return min(limits.max_length - prompt, limits.max_answer_length or limits.max_length)


def round_starts(context: Conversation) -> list[int]:
    """Where each round begins: at a user turn that does not follow another."""
    roles = [message["role"] for message in context]
    return [index for index, role in enumerate(roles) if role == "user" and (index == 0 or roles[index - 1] != "user")]


def without_rounds(context: Conversation, count: int) -> Conversation:
    """The context less its oldest rounds. The system text and the last round always stay."""
    starts = round_starts(context)
    if count == 0 or len(starts) < 2:
        return context
    start = starts[min(count, len(starts) - 1)]
    return (*(message for message in context[:start] if message["role"] == "system"), *context[start:])


def cut_prompt(prompt: Ids, room: int, keep: str, *, head: int, tail: int) -> Ids:
    """Cut from the middle, sparing the `head` (a BOS) and the `tail` (the tokens that open the answer)."""
    if len(prompt) <= room:
        return prompt
    front = head if keep == "keep_end" else room - min(tail, room - 1)
    return np.concatenate([prompt[:front], prompt[len(prompt) - (room - front) :]])
