"""Fitting an example into its limit."""

import re
from collections.abc import Sequence

import numpy as np

from llm_studio.data.examples import Conversation, Message
from llm_studio.encoding.chat_format import ChatFormat, Tools
from llm_studio.encoding.marks import MARK
from llm_studio.encoding.tokens import Ids, common_prefix
from llm_studio.settings.config import LengthSettings

_OPEN, _CLOSE = f"{MARK}open", f"{MARK}close"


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


def text_places(chat: ChatFormat, context: Conversation, tools: Tools, prompt: Ids) -> list[int]:
    """Those of the prompt's tokens that spell what was said. The rest is the template's frame."""
    marked = chat.render([_marked(message) for message in context], tools, open_turn=True)
    pieces = re.split(f"({_OPEN}|{_CLOSE})", marked)
    places: list[int] = []
    text, start = pieces[0], None
    for mark, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        so_far = chat.tokenize([text])[0]
        if mark == _OPEN:
            start = len(so_far)
        elif start is not None:
            places += range(start, common_prefix(so_far, prompt))
            start = None
        text += piece
    return places


def cut_prompt(prompt: Ids, places: Sequence[int], room: int, limits: LengthSettings) -> Ids | None:
    """Without enough of the text at `places` to fit. None when the frame alone leaves no room for text."""
    frame = len(prompt) - len(places)
    wanted = max(room, frame + max(1, limits.max_length // 8))  # A long frame takes its room from the answer.
    size = min(wanted, limits.max_prompt_length or wanted, limits.max_length - 1)
    if (excess := len(prompt) - size) <= 0:
        return prompt
    if size <= frame:
        return None
    return np.delete(prompt, places[:excess] if limits.truncation == "keep_end" else places[-excess:])


def _marked(message: Message) -> Message:
    """Inside its outer spaces, which a template may trim."""
    if not (text := message["content"].strip()):
        return message
    return message | {"content": message["content"].replace(text, f"{_OPEN}{text}{_CLOSE}", 1)}
