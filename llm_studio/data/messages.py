"""Cells that hold conversations, in any of the usual spellings -> messages as chat templates take them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any
from warnings import catch_warnings

from llm_studio.data.examples import Message
from llm_studio.data.table import CellError, as_text, is_blank, plain

SPEAKERS = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model", "ai", "agent", "chatgpt", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "ipython"), "tool"),
}
_TURN = re.compile(r"(?:\A\s*|\n\n)(Human|User|Assistant|System): ?")
_LINE_TURN = re.compile(r"(?:\A\s*|\n)(Human|User|Assistant|System): ?")


def structured(cell: Any) -> Any:
    """The list or object that a cell spells in JSON (or as Python or NumPy prints it), or else the cell itself."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return plain(json.loads(cell, strict=False))
    for text in (cell, re.sub(r"\}\s+\{'", "}, {'", cell)):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), catch_warnings(action="ignore"):
            return plain(ast.literal_eval(text.strip()))
    return cell


def holds_messages(cell: Any) -> bool:
    value = structured(cell)
    if isinstance(value, dict):
        value = value.get("messages", [value])
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    return _speaker(value[0]) in SPEAKERS and any(key in value[0] for key in ("content", "value", "text", "tool_calls"))


def is_transcript(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TURN.match(cell)) and "\nAssistant:" in cell


def awaits_an_answer(cell: Any) -> bool:
    """Whether it is a conversation whose last turn is still to be answered."""
    try:
        *_, last = parse_transcript(cell) if is_transcript(cell) else parse_messages(cell)
    except ValueError:
        return False
    return last["role"] != "assistant" or not (last["content"] or last.get("tool_calls"))


def parse_transcript(text: str) -> list[Message]:
    lead, *parts = (_TURN if "\n\nAssistant:" in text else _LINE_TURN).split(text)
    if lead.strip():
        raise CellError("does not start with 'Human:' like the other transcripts")
    messages: list[Message] = []
    for speaker, content in zip(parts[::2], parts[1::2], strict=True):
        role = SPEAKERS[speaker.lower()]
        if messages and messages[-1]["role"] == role:  # The speaker wrote the marker as part of the turn.
            messages[-1]["content"] += f"\n\n{speaker}: {content}"
        else:
            messages.append({"role": role, "content": content})
    return messages


def parse_messages(cell: Any) -> list[Message]:
    """Image parts keep their `source`, for the caller to load."""
    value = structured(cell)
    if isinstance(value, dict):
        value = value.get("messages", [value])
    if not isinstance(value, list):
        raise CellError("is not a valid JSON list of messages like the column's other cells")
    return [_message(item) for item in value]


def parse_history(cell: Any) -> list[Message]:
    value = structured(cell)
    if is_blank(value):
        return []
    if holds_messages(value):
        return parse_messages(value)
    if not isinstance(value, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        raise CellError("is not a list of [prompt, answer] pairs")
    roles = ("user", "assistant")
    return [{"role": role, "content": as_text(text)} for pair in value for role, text in zip(roles, pair, strict=True)]


def parse_tools(cell: Any) -> list[dict[str, Any]]:
    value = structured(cell)
    if is_blank(value):
        return []
    tools = [structured(tool) for tool in (value if isinstance(value, list) else [value])]
    functions = [tool.get("function", tool) if isinstance(tool, dict) else None for tool in tools]
    if not all(isinstance(function, dict) and function.get("name") for function in functions):
        raise CellError('is not a JSON list of tools, each like {"name": ..., "parameters": ...}')
    return [{"type": "function", "function": function} for function in functions]


def _speaker(item: dict[str, Any]) -> str:
    return as_text(item.get("role") or item.get("from")).strip().lower()


def _message(item: Any) -> Message:
    if not isinstance(item, dict) or _speaker(item) not in SPEAKERS:
        found = _speaker(item) if isinstance(item, dict) else as_text(item)
        raise CellError(f"has a message from {found[:30]!r}; use system, user, assistant or tool")
    content = next((item[key] for key in ("content", "value", "text") if item.get(key) is not None), "")
    calls = structured(item.get("tool_calls") or item.get("function_call") or [])
    if _speaker(item) == "function_call":
        content, calls = "", structured(content)
    message: Message = {"role": SPEAKERS[_speaker(item)], "content": _content(content)}
    if calls:
        message["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    if thinking := item.get("thinking") or item.get("reasoning"):
        message["thinking"] = as_text(thinking)
    return message | {key: item[key] for key in ("name", "tool_call_id", "reasoning_content") if item.get(key)}


def _content(content: Any) -> str | list[dict[str, Any]]:
    if not (isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content)):
        return as_text(content)
    parts: list[dict[str, Any]] = []
    for part in content:
        if part["type"] in ("text", "input_text", "output_text"):
            parts.append({"type": "text", "text": as_text(part.get("text"))})
        elif part["type"] in ("image", "image_url", "input_image"):
            source = next((part[key] for key in ("image", "image_url", "url", "path") if part.get(key)), None)
            parts.append({"type": "image", "source": source})
        else:
            raise CellError(f"has content of type {as_text(part['type'])[:30]!r}; only text and images can be trained")
    return parts if any(part["type"] == "image" for part in parts) else "".join(part["text"] for part in parts)


def _call(call: Any) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        raise CellError('has a tool call that is not like {"name": ..., "arguments": ...}')
    named = {"name": function["name"], "arguments": structured(function.get("arguments") or {})}
    return {"type": "function", "function": named} | ({"id": call["id"]} if call.get("id") else {})
