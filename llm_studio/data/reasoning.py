"""An answer's reasoning, which is in a field of its own or in <think> tags at its start."""

import re

from llm_studio.data.examples import Message, message_text

REASONING_FIELDS = ("reasoning_content", "thinking")
# Where the prompt opens the tag, a saved answer has only the closing one. In quotes, or after a space and inside a
# line, that is a mention of the tag.
_TAGGED = re.compile(
    r"\s*<think>(.*?)(?:</think>|\Z)\s*"
    r"|((?:(?!<think>).)*?)(?:(?<=[^ `'\"(])</think>|</think>(?=\n))\s*",
    re.DOTALL,
)


def split_tags(text: str) -> tuple[str, str]:
    """Returns the reasoning in <think> tags, and the text that follows it."""
    if "think>" not in text or not (match := _TAGGED.match(text)):
        return "", text
    return (match[1] or match[2] or "").strip(), text[match.end() :]


def split_reasoning(answer: Message) -> tuple[str, Message]:
    """Returns the answer's reasoning, and the answer without it."""
    tagged, content = split_tags(answer["content"])
    in_field = next((str(answer[name]).strip() for name in REASONING_FIELDS if answer.get(name)), "")
    bare = {key: value for key, value in answer.items() if key not in REASONING_FIELDS}
    return in_field or tagged, bare | {"content": content}


def with_tags(reasoning: str, text: str) -> str:
    return f"<think>\n{reasoning}\n</think>\n\n{text}" if reasoning else text


def answer_text(answer: Message) -> str:
    """Returns an answer as readable text, with its reasoning in <think> tags."""
    if not any(answer.get(name) for name in REASONING_FIELDS):
        return message_text(answer)
    reasoning, bare = split_reasoning(answer)
    return with_tags(reasoning, message_text(bare))
