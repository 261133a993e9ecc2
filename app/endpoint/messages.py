"""A request's messages and tools, and their conversion to the form that chat templates and datasets take."""

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from llm_studio.data.examples import Message
from llm_studio.errors import InputError

from ..api.routing import parse_json
from .bodies import StrictBody, Text, invalid_value, reject_surrogates

ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


def _join_text_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(
        isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str for part in content
    ):
        raise ValueError("Only text parts are supported")
    return "\n".join(part["text"] for part in content)


def _require_text(value: dict[str, Any]) -> dict[str, Any]:
    reject_surrogates(json.dumps(value, ensure_ascii=False))
    return value


def _parse_arguments(text: Any) -> Any:
    try:
        return parse_json(text.strip() or "{}", "It") if isinstance(text, str) else text
    except (json.JSONDecodeError, InputError):
        raise ValueError("It must be a JSON object, as text") from None


JsonObject = Annotated[dict[str, Any], AfterValidator(_require_text)]


class _Function(StrictBody):
    name: ToolName
    description: Text | None = None
    parameters: JsonObject | None = None
    strict: bool = False


class Tool(StrictBody):
    type: Literal["function"]
    function: _Function

    def to_definition(self) -> dict[str, Any]:
        """Returns it as datasets have it. Templates fail on a missing description or schema."""
        parameters = self.function.parameters or {"type": "object", "properties": {}}
        function = {
            "name": self.function.name,
            "description": self.function.description or "",
            "parameters": parameters,
        }
        return {"type": "function", "function": function}


class _FunctionCall(StrictBody):
    name: Text
    arguments: Annotated[JsonObject, BeforeValidator(_parse_arguments)] = {}


class _ToolCall(StrictBody):
    id: Text
    type: Literal["function"] = "function"
    function: _FunctionCall
    index: int | None = Field(None, exclude=True)  # A client may send back what it was streamed.


class RequestMessage(StrictBody):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[Text, BeforeValidator(_join_text_parts)] | None = None
    name: Text | None = None
    tool_calls: list[_ToolCall] = []
    tool_call_id: Text | None = None


def to_conversation(messages: list[RequestMessage]) -> list[Message]:
    """Returns the turns, each result with its tool's name. An empty last turn of the assistant's is left out."""
    turns: list[Message] = []
    names: dict[str | None, str] = {}
    for index, message in enumerate(messages):
        if message.content is None and message.role != "assistant":
            raise invalid_value(f"messages[{index}].content", f"Message {index} has no content.")
        if message.tool_calls and message.role != "assistant":
            raise invalid_value(f"messages[{index}].tool_calls", "Only the assistant's messages have tool calls.")
        if (message.role == "tool") != (message.tool_call_id is not None):
            raise invalid_value(
                f"messages[{index}].tool_call_id", "A tool's message, and no other, has a tool_call_id."
            )
        names |= {call.id: call.function.name for call in message.tool_calls}
        optional = {
            "tool_calls": [call.model_dump() for call in message.tool_calls],
            "name": message.name or names.get(message.tool_call_id),
            "tool_call_id": message.tool_call_id,
        }
        turn = {"role": message.role.replace("developer", "system"), "content": message.content or ""}
        turns.append(turn | {key: value for key, value in optional.items() if value})
    if "tool_calls" in turns[-1]:
        raise invalid_value("messages", "The last message has tool calls. Add a tool's message with each result.")
    if turns[-1]["role"] == "assistant" and not turns[-1]["content"].strip():
        turns.pop()
    if all(turn["role"] == "assistant" for turn in turns):
        raise invalid_value("messages", "There is no message to answer.")
    return turns
