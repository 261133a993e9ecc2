"""The body of a chat completion request. Any other parameter is refused, unless its value has no effect."""

import random
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from llm_studio.inference.params import SamplingParams
from llm_studio.serving.protocol import GenerationRequest, ServedModel

from .errors import EndpointError

DEFAULT_MAX_TOKENS, MAX_MESSAGES = 4096, 2048
_NO_OP_VALUES = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "logit_bias": {},
    "store": False,
    "tools": [],
    "tool_calls": [],
    "tool_choice": "none",
    "annotations": [],
    "response_format": {"type": "text"},
    "modalities": ["text"],
    "include_obfuscation": False,
}
_StopString = Annotated[str, Field(min_length=1, max_length=1000)]


class _StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_no_op_values(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {name: value for name, value in data.items() if value is not None and value != _NO_OP_VALUES.get(name)}


def _join_text_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(
        isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str for part in content
    ):
        raise ValueError("Only text parts are supported")
    return "\n".join(part["text"] for part in content)


def _reject_surrogates(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("It holds half of a surrogate pair, which is not text")
    return text


def _as_list(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


class _RequestMessage(_StrictBody):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_join_text_parts), AfterValidator(_reject_surrogates)]


class _StreamOptions(_StrictBody):
    include_usage: bool = False


class CompletionParams(_StrictBody):
    model: str
    messages: list[_RequestMessage] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    stream: bool = False
    stream_options: _StreamOptions | None = None
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    seed: int | None = None
    stop: Annotated[list[_StopString], BeforeValidator(_as_list)] = Field([], max_length=16)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    user: str | None = None  # A label, which changes no answer at OpenAI either.

    @classmethod
    def parse(cls, body: Any) -> "CompletionParams":
        try:
            params = cls.model_validate(body)
        except ValidationError as error:
            detail = error.errors()[0]
            param = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in detail["loc"])[1:]
            if detail["type"] == "extra_forbidden":
                message = f"The parameter '{param}' is not supported. Leave it out."
                raise EndpointError(400, message, "unsupported_parameter", param) from None
            message = f"{param or 'The request'}: {detail['msg'].removeprefix('Value error, ')}."
            raise EndpointError(400, message, "invalid_value", param or None) from None
        if params.messages[-1].role != "user":
            raise EndpointError(400, "The last message must be the user's.", "invalid_value", "messages")
        if params.stream_options and not params.stream:
            raise EndpointError(400, "stream_options needs stream to be true.", "invalid_value", "stream_options")
        if len({params.max_tokens, params.max_completion_tokens} - {None}) > 1:
            message = "Give max_tokens or max_completion_tokens, and not both."
            raise EndpointError(400, message, "invalid_value", "max_tokens")
        return params

    @property
    def include_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def to_request(self, model: ServedModel) -> GenerationRequest:
        sampling = SamplingParams(
            max_tokens=self.max_completion_tokens or self.max_tokens or DEFAULT_MAX_TOKENS,
            temperature=self.temperature if self.top_p else 0,  # The smallest nucleus is the likeliest token.
            top_p=self.top_p or 1,
            seed=random.getrandbits(64) if self.seed is None else self.seed % 2**64,
        )
        messages = [{"role": m.role.replace("developer", "system"), "content": m.content} for m in self.messages]
        return GenerationRequest(model=model, messages=messages, params=sampling, stop=self.stop)
