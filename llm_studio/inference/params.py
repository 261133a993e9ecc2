"""The sampling parameters and the outputs of generation, which are the same for local and remote models."""

from typing import Any, NamedTuple

from pydantic import Field

from llm_studio.records.answers import MissingAnswerKind
from llm_studio.records.record import FrozenStruct


class SamplingParams(FrozenStruct):
    """A model's own generation config, such as its repetition penalty, is never applied."""

    max_tokens: int = Field(ge=1)
    temperature: float = Field(0.0, ge=0)  # 0 is greedy decoding.
    top_p: float = Field(1.0, gt=0, le=1)
    seed: int = Field(0, ge=0)
    answers: int = Field(1, ge=1)  # Completions per prompt: OpenAI's `n`.


class ChatOptions(FrozenStruct):
    """What a client of the endpoint may ask for, besides its `SamplingParams`."""

    tools: list[dict[str, Any]] = []
    required_tools: list[str] = []  # The reply must call one of these.
    strict_tools: list[str] = []  # Their arguments must follow their schemas.
    parallel_tool_calls: bool = True
    json_schema: dict[str, Any] | None = None  # That of the reply's text.
    frequency_penalty: float = 0
    presence_penalty: float = 0
    index: int = 0  # Among the completions of its prompt.


class CompletionOutput(NamedTuple):
    text: str
    tokens: int  # Without the EOS token.
    cut: bool  # Whether it ended before an EOS token.


class MissingAnswer(NamedTuple):
    """Why an endpoint gave no answer to one request. It is never chosen, rejected or judged."""

    kind: MissingAnswerKind
    reason: str

    @property
    def is_retryable(self) -> bool:
        """Whether resuming sends the request again. Any other got a whole reply, which was paid for."""
        return self.kind in ("refused", "failed")


def split_begun_answer(messages: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], str]:
    """Returns the turns to answer, and the text of a last turn of the assistant's, which is to be continued."""
    *earlier, last = messages
    return (earlier, last["content"]) if last["role"] == "assistant" else (messages, "")
