"""The body of a chat completion request."""

import random
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from llm_studio.data.examples import Message
from llm_studio.inference.params import ChatOptions, SamplingParams
from llm_studio.serving.protocol import GenerationRequest, ServedModel

from .bodies import StrictBody, Text, invalid_value
from .messages import JsonObject, RequestMessage, Tool, ToolName, to_conversation

DEFAULT_MAX_TOKENS, MAX_MESSAGES, MAX_CHOICES = 4096, 2048, 8
_StopString = Annotated[str, Field(min_length=1, max_length=1000)]
_Label = Annotated[Text, Field(max_length=512)]


def _as_list(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


class _StreamOptions(StrictBody):
    include_usage: bool = False


class _NamedFunction(StrictBody):
    name: ToolName


class _ToolChoice(StrictBody):
    type: Literal["none", "auto", "required", "function"]
    function: _NamedFunction | None = None


class _JsonSchema(StrictBody):
    name: str | None = None
    description: str | None = None
    definition: JsonObject = Field({}, alias="schema")
    strict: bool = True  # It is enforced either way.


class _ResponseFormat(StrictBody):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class CompletionParams(StrictBody):
    model: Text
    messages: list[RequestMessage] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    stream: bool = False
    stream_options: _StreamOptions | None = None
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    seed: int | None = None
    stop: Annotated[list[_StopString], BeforeValidator(_as_list)] = Field([], max_length=16)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    presence_penalty: float = Field(0, ge=-2, le=2)
    tools: list[Tool] = Field([], max_length=128, fail_fast=True)
    tool_choice: Annotated[_ToolChoice, BeforeValidator(lambda v: {"type": v} if isinstance(v, str) else v)] = (
        _ToolChoice(type="auto")
    )
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat = _ResponseFormat(type="text")
    store: bool | None = None  # None: as the alias has it.
    metadata: dict[_Label, _Label] = Field({}, max_length=16)
    user: _Label | None = None

    @classmethod
    def parse(cls, body: Any) -> Self:
        params = super().parse(body)
        if params.stream_options and not params.stream:
            raise invalid_value("stream_options", "stream_options needs stream to be true.")
        if len({params.max_tokens, params.max_completion_tokens} - {None}) > 1:
            raise invalid_value("max_tokens", "Give max_tokens or max_completion_tokens, and not both.")
        is_constrained = params.options.required_tools or params.options.json_schema is not None
        if is_constrained and params.conversation[-1]["role"] == "assistant":
            raise invalid_value("messages", "A begun answer cannot be held to a response_format or a tool_choice.")
        return params

    @property
    def include_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    @cached_property
    def conversation(self) -> list[Message]:
        return to_conversation(self.messages)

    @cached_property
    def options(self) -> ChatOptions:
        tools = [] if self.tool_choice.type == "none" else self.tools
        return ChatOptions(
            tools=[tool.to_definition() for tool in tools],
            required_tools=self._find_required_tools(),
            strict_tools=[tool.function.name for tool in tools if tool.function.strict],
            json_schema=self._find_schema(),
            **self.model_dump(include={"parallel_tool_calls", "frequency_penalty", "presence_penalty"}),
        )

    def to_requests(self, model: ServedModel) -> list[GenerationRequest]:
        """Returns a request for each choice."""
        sampling = SamplingParams(
            max_tokens=self.max_completion_tokens or self.max_tokens or DEFAULT_MAX_TOKENS,
            temperature=self.temperature if self.top_p else 0,  # The smallest nucleus is the likeliest token.
            top_p=self.top_p or 1,
            seed=random.getrandbits(64) if self.seed is None else self.seed % 2**64,
        )
        request = GenerationRequest(model=model, messages=self.conversation, params=sampling, stop=self.stop)
        return [request.with_changes(options=self.options.with_changes(index=index)) for index in range(self.n)]

    def _find_required_tools(self) -> list[str]:
        choice, names = self.tool_choice, [tool.function.name for tool in self.tools]
        if (choice.type == "function") != (choice.function is not None):
            raise invalid_value("tool_choice", "A tool_choice of the type function, and no other, names a function.")
        required = [choice.function.name] if choice.function else names if choice.type == "required" else []
        if choice.type in ("function", "required") and not (required and set(required) <= set(names)):
            raise invalid_value("tool_choice", "tool_choice demands a tool that is not among the tools.")
        return required

    def _find_schema(self) -> dict[str, Any] | None:
        kind, given = self.response_format.type, self.response_format.json_schema
        if (kind == "json_schema") != (given is not None):
            raise invalid_value("response_format", "A response_format of the type json_schema, and no other, has one.")
        return given.definition if given else {"type": "object"} if kind == "json_object" else None
