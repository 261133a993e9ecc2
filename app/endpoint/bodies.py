"""The base of the endpoint's request bodies. Any other parameter is refused, unless its value has no effect."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from .errors import EndpointError

_NO_OP_VALUES = {
    "logprobs": False,
    "logit_bias": {},
    "annotations": [],
    "modalities": ["text"],
    "include_obfuscation": False,
    "service_tier": "auto",
}


class StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_no_op_values(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {name: value for name, value in data.items() if value is not None and value != _NO_OP_VALUES.get(name)}

    @classmethod
    def parse(cls, body: Any) -> Self:
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            detail = error.errors()[0]
            param = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in detail["loc"])[1:]
            if detail["type"] == "extra_forbidden":
                message = f"The parameter '{param}' is not supported. Leave it out."
                raise EndpointError(400, message, "unsupported_parameter", param) from None
            message = f"{param or 'The request'}: {detail['msg'].removeprefix('Value error, ')}."
            raise EndpointError(400, message, "invalid_value", param or None) from None


def reject_surrogates(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("It holds half of a surrogate pair, which is not text")
    return text


def invalid_value(param: str, message: str) -> EndpointError:
    return EndpointError(400, message, "invalid_value", param)


Text = Annotated[str, AfterValidator(reject_surrogates)]


class FeedbackParams(StrictBody):
    id: Text = Field(max_length=100)
    index: int = Field(0, ge=0, lt=2**31)
    good: bool | None = None
    better_answer: Text | None = None
