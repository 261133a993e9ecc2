"""An answer's reasoning, which is in a field of its own or in <think> tags at its start."""

import re

from llm_studio.data.examples import Message, message_text

REASONING_FIELDS = ("reasoning_content", "thinking")
_TAGGED = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)\s*", re.DOTALL)
_CLOSING_TAG = "</think>"


def split_tags(text: str) -> tuple[str, str]:
    """Returns the reasoning in <think> tags, and the text that follows it.

    Where the prompt opens the tag, a saved answer has only the closing one.
    """
    if match := _TAGGED.match(text):
        return match[1].strip(), text[match.end() :]
    separator = next((tag for tag in (f"\n{_CLOSING_TAG}", _CLOSING_TAG) if tag in text), None)
    before, _, after = text.partition(separator or _CLOSING_TAG)
    if separator is None or (separator == _CLOSING_TAG and _is_mention(before, after)):
        return "", text
    return before.strip(), after.lstrip()


def _is_mention(before: str, after: str) -> bool:
    """Returns whether a closing tag inside a line is text: in code, in quotes, in emphasis, or a sentence's word."""
    line = before.rpartition("\n")[2]
    is_quoted = before.count("`") % 2 or line.count('"') % 2 or f"{before[-1:]}{after[:1]}" in ("''", "**", "()", "__")
    is_word = re.search(r"\w $", line) and not after.startswith("\n")
    return bool("<think>" in before or is_quoted or is_word)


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
