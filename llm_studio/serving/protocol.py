"""The serving socket's protocol: a request is one connection, with JSON lines each way. Closing it aborts."""

from typing import Any, Literal

from llm_studio.inference.params import ChatOptions, SamplingParams
from llm_studio.models.ref import ModelRef
from llm_studio.records.record import FrozenStruct

HEARTBEAT_SECONDS = 0.5  # The longest time between two outputs.
HUNG = "The model's process hung, so it is being started again. Send the request again."
LOADING = "the model to load"  # What a request may wait for.

# `input`, `unsupported` and `too_long` are errors in the request. `busy`: other work has the device.
ErrorType = Literal["input", "unsupported", "too_long", "busy", "internal"]
FinishReason = Literal["stop", "length", "tool_calls"]


class ServedModel(FrozenStruct):
    ref: ModelRef
    device: str = "auto"
    precision: str = "auto"
    saved_at: int = 0  # The weights' mtime, since resuming a run replaces them under the same path.


class GenerationRequest(FrozenStruct):
    model: ServedModel
    messages: list[dict[str, Any]]  # With none, the model is only loaded.
    params: SamplingParams
    options: ChatOptions = ChatOptions()
    stop: list[str] = []
    truncate_history: bool = False  # Whether the oldest turns are dropped to fit the context window.


class RequestOutput(FrozenStruct):
    """The state of a request so far. Its `text` only ever grows."""

    text: str = ""
    tool_calls: list[dict[str, Any]] = []  # Each one's `name` and `arguments`, once it has finished.
    waiting_for: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    finish_reason: FinishReason | None = None
    error_type: ErrorType | None = None
    error: str | None = None
    error_param: str | None = None

    @property
    def finished(self) -> bool:
        return bool(self.finish_reason or self.error_type)
