"""A conversation that the endpoint has kept, and a filter of them."""

from datetime import datetime
from typing import Any, Literal

from llm_studio.records.record import FrozenStruct

FeedbackKind = Literal["good", "bad", "thumb", "corrected", "none"]


class Conversation(FrozenStruct):
    id: str  # The completion's.
    index: int  # Among its choices.
    model: str  # As the client named it: an alias, or experiment-N.
    experiment_id: int
    time: datetime
    seconds: float  # From the request to the end of the answer.
    finish_reason: str
    user: str | None = None
    metadata: dict[str, str] = {}
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] = []
    answer: dict[str, Any]
    good: bool | None = None
    better_answer: str | None = None


class TrafficFilter(FrozenStruct):
    """A field that is None matches any conversation."""

    model: str | None = None
    id: str | None = None
    index: int | None = None
    user: str | None = None
    experiment_id: int | None = None
    feedback: FeedbackKind | None = None
    search: str | None = None
    since: float | None = None
