"""An answer's text as the model should write it: after exactly the prompt that inference sends."""

from typing import NamedTuple

from llm_studio.data.examples import Conversation, Message
from llm_studio.encoding.chat_format import ChatFormat, Tools
from llm_studio.encoding.marks import ANSWER, ANSWERED


class Rendered(NamedTuple):
    prompt: str  # As inference sends it.
    whole: str  # With the answer.
    remark: str | None = None  # A kind of finding.


def render_answer(chat: ChatFormat, context: Conversation, tools: Tools, prompt: str, answer: Message) -> Rendered:
    """Many templates write a past answer in another way than they ask for a new one. Its own text is moved over."""
    reply = chat.thinking.reply(answer)
    whole = chat.render([*context, reply.message], tools, open_turn=False)
    if reply.inserted or not whole.startswith(prompt):
        opening = chat.render([*context, ANSWER], tools, open_turn=False).partition(ANSWERED)[0]
        if start := next((each for each in (opening, opening.rstrip()) if whole.startswith(each)), None):
            whole = prompt + (reply.inserted or chat.thinking.lead) + whole.removeprefix(start)
    is_complete = all(_holds(whole, text) for text in (reply.reasoning, reply.message["content"]))
    return Rendered(prompt, whole, reply.remark if is_complete else "text_dropped")


def _holds(whole: str, text: str) -> bool:
    return text.strip() in whole or "".join(text.split()) in "".join(whole.split())
