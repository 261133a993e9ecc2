"""Tool definitions and tool calls, in the form that chat templates take."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from llm_studio.data.examples import Example, Message
from llm_studio.data.field_paths import get_path
from llm_studio.data.table import CellError, as_list, is_blank, parse_nested

Tool = dict[str, Any]

_ARGUMENT_KEYS = ("arguments", "args", "parameters", "input")
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def holds_tools(cell: Any) -> bool:
    """Returns whether it is certain to be definitions, and not calls or any other objects with a name."""
    try:
        functions = [tool["function"] for tool in parse_tools(cell)]
    except CellError:
        return False
    return any(function.keys() >= {"description", "parameters"} or _get_properties(function) for function in functions)


def parse_tools(cell: Any) -> list[Tool]:
    value = parse_nested(cell)
    if is_blank(value):
        return []
    tools = [parse_nested(tool) for tool in as_list(value)]
    functions = [tool.get("function", tool) if isinstance(tool, dict) else None for tool in tools]
    if not all(isinstance(function, dict) and function.get("name") for function in functions):
        raise CellError('is not a JSON list of tools, each like {"name": ..., "parameters": ...}')
    return [{"type": "function", "function": function} for function in functions]


def parse_tool_calls(value: Any) -> list[dict[str, JsonValue]]:
    """Parses one call or a list of them, also as JSON text, which may be in <tool_call> tags."""
    if isinstance(value, str) and value.lstrip().startswith("<tool_call>"):
        value = _TAGGED_CALL.findall(value) or value
    return [_parse_tool_call(parse_nested(call)) for call in as_list(parse_nested(value))]


def tool_names(tools: Sequence[Tool]) -> list[str]:
    return [tool["function"]["name"] for tool in tools]


def find_undefined_tools(example: Example) -> list[str]:
    """Returns the tools that are called and not defined. A bad answer may invent one, if others are defined."""
    messages = [*example.prompt, *([] if example.label is False and example.tools else [example.answer])]
    messages += [example.rejected] if example.rejected and not example.tools else []
    defined = tool_names(example.tools)
    return [function["name"] for function in _called_functions(messages) if function["name"] not in defined]


def remove_arrow_padding(tools: list[Tool], messages: Sequence[Message]) -> list[Tool]:
    """Undoes what passing through Arrow does to calls, in place, and returns the definitions without it.

    Arrow gives every object the fields of all the others, as nulls, and makes floats of whole numbers. A null that the
    definition has no place for shows that, also in a JSON file that was written from such a table.
    """
    schemas = {str(tool["function"]["name"]): _get_properties(tool["function"]) for tool in tools}
    calls = [(call, schemas[name]) for call in _called_functions(messages) if (name := str(call["name"])) in schemas]
    calls = [(call, properties) for call, properties in calls if isinstance(call["arguments"], dict)]
    is_padded = any(None in properties.values() for properties in schemas.values()) or any(
        value is None and name not in properties
        for call, properties in calls
        for name, value in call["arguments"].items()
    )
    for call, properties in calls:
        arguments = _without_nulls(call["arguments"]) if is_padded else call["arguments"]
        call["arguments"] = {name: _as_declared(value, properties.get(name)) for name, value in arguments.items()}
    return _without_nulls(tools) if is_padded else tools


def without_nulls_in_functions(value: Any) -> Any:
    """Returns a Parquet cell without the nulls in its calls and definitions, where Arrow may have put them."""
    if not isinstance(value, dict):
        return list(map(without_nulls_in_functions, value)) if isinstance(value, list) else value
    if "name" in value and not value.keys().isdisjoint(_ARGUMENT_KEYS):
        return _without_nulls(value)
    return {key: without_nulls_in_functions(item) for key, item in value.items()}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _parse_tool_call(call: Any) -> dict[str, JsonValue]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        raise CellError('has a tool call that is not like {"name": ..., "arguments": ...}')
    arguments: Any = next(filter(None, map(function.get, _ARGUMENT_KEYS)), {})
    named = {"name": function["name"], "arguments": parse_nested(arguments)}
    return {"type": "function", "function": named, **({"id": call["id"]} if call.get("id") else {})}


def _called_functions(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [call["function"] for message in messages for call in message.get("tool_calls", ())]


def _get_properties(function: dict[str, Any]) -> dict[str, Any]:
    properties = get_path(function, "parameters.properties")
    return properties if isinstance(properties, dict) else {}


def _as_declared(value: Any, schema: Any) -> Any:
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and get_path(schema, "type") == "integer" else value
