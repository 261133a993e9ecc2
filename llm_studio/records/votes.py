"""A person's vote between two answers."""

from datetime import datetime
from functools import lru_cache
from typing import Any, Self

from pydantic import ConfigDict, Field

from llm_studio.records.record import FrozenStruct
from llm_studio.records.users import FIRST_ADMIN

YOU = "you"  # The first admin's name as a labeller, and the id of a blind round's votes as a judge.
TIE, BOTH_BAD, SKIP, UNDONE = "tie", "both_bad", "skip", "undone"


class Vote(FrozenStruct):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    prompt: list[dict[str, Any]]
    answers: dict[str, str]  # By the name of their side.
    winner: str  # The name of a side; or TIE, BOTH_BAD, SKIP or UNDONE.
    at: datetime
    labeller: str = YOU
    user: str = Field(FIRST_ADMIN, exclude_if=lambda user: user == FIRST_ADMIN)  # Who cast it, in a blind round.
    pair_key: str | None = Field(None, alias="matchup")  # None in a chat, where the vote itself defines the pair.
    correction: str | None = None  # The winning answer, as the labeller edited it.

    @classmethod
    @lru_cache(maxsize=4096)  # Every key press reads all votes again.
    def from_json_line(cls, line: bytes) -> Self:
        return super().from_json_line(line)
