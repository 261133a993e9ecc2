"""An answer's reasoning, in a field of its own or in <think> tags at its start."""

import re

from llm_studio.data.examples import Message, text_of

FIELDS = ("reasoning_content", "thinking")
# Where the prompt opens the tag, a saved answer has only the closing one, on a line of its own.
_TAGGED = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)\s*|(.*?)\n</think>\s*", re.DOTALL)


def split_tags(text: str) -> tuple[str, str]:
    """The reasoning, and what follows it."""
    if "think>" not in text or not (match := _TAGGED.match(text)):
        return "", text
    return (match[1] or match[2] or "").strip(), text[match.end() :]


def split_reasoning(answer: Message) -> tuple[str, Message]:
    """The reasoning, and the answer without it."""
    tagged, content = split_tags(answer["content"])
    in_field = next((str(answer[name]).strip() for name in FIELDS if answer.get(name)), "")
    return in_field or tagged, {key: value for key, value in answer.items() if key not in FIELDS} | {"content": content}


def with_tags(reasoning: str, text: str) -> str:
    return f"<think>\n{reasoning}\n</think>\n\n{text}" if reasoning else text


def whole_text(answer: Message) -> str:
    """An answer as a person would read it, with its reasoning."""
    if not any(answer.get(name) for name in FIELDS):
        return text_of(answer)
    reasoning, bare = split_reasoning(answer)
    return with_tags(reasoning, text_of(bare))
