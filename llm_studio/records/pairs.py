"""On the way from prompts to pairs: candidates, the matchups of two of them, and people's votes on those."""

from datetime import datetime
from functools import lru_cache
from typing import Any, Self

from llm_studio.records.answers import YOU, Question
from llm_studio.records.record import Record, Value

GIVEN = "given"  # The name of a side that is the data's own answer.
TIE, BOTH_BAD, SKIP, UNDONE = "tie", "both_bad", "skip", "undone"
SPARE = "spare"  # A sound pair of a prompt that has a clearer one.
SET_ASIDE = {  # Why something gives no pair.
    "no_good_answer": "Prompts with no good answer",
    "unfit": "Prompts too long for a model, or refused by its chat template",
    "refused": "Requests that an endpoint refused",
    "empty": "Empty answers",
    "looping": "Answers that repeat themselves",
    "cut": "Answers cut before their end",
    "equal": "Answers equal to another",
    "unreadable": "Comparisons with no readable verdict",
    "flipped": "Judgements that flip with the order",
    "overruled": "Chosen answers that the judge found worse",
    TIE: "Ties",
    BOTH_BAD: "Both answers bad",
    "disputed": "No majority among the labellers",
}


class Prompt(Question):
    tree: str | None = None
    held_out: bool = False  # Its pairs go to the validation file.
    good: dict[str, Any] | None = None  # The message whose text is `chosen`.


class Candidate(Value):
    prompt: str  # Its key.
    writer: int  # Its place among the plan's.
    number: int
    text: str  # Of a refusal, the reason.
    cut: bool = False
    refused: bool = False


class Matchup(Value):
    """Two different answers to one prompt, each under the name of its side."""

    key: str
    prompt: str
    answers: dict[str, str]
    writers: dict[str, str]
    winner: str | None = None  # By the judge, or by where the answers came from. People's votes go before it.
    aside: str | None = None  # Why it has no winner. None while it waits for people.
    judge: str | None = None
    lean: float | None = None  # The judge's preference for the first side, as the mean of both orders.


class Vote(Value):
    """Votes are only ever added: a labeller's last on a matchup is the one that stands."""

    prompt: list[dict[str, Any]]
    answers: dict[str, str]
    winner: str  # The name of a side; or TIE, BOTH_BAD, SKIP or UNDONE.
    at: datetime
    labeller: str = YOU
    matchup: str | None = None  # None for a vote in a chat, which brings its own.
    correction: str | None = None  # The winner's text, as the labeller has put it right.

    @classmethod
    @lru_cache(maxsize=4096)  # Every key press reads them all again.
    def from_line(cls, line: bytes) -> Self:
        return super().from_line(line)


class Discard(Value):
    reason: str
    rows: list[int]
    writer: str
    text: str


class Batch(Record):
    """What the work has come to so far."""

    prompts: int = 0  # Those that are done.
    all_prompts: int = 0
    answers: int = 0
    set_aside: dict[str, int] = {}  # Before any comparison.
    discards: list[Discard] = []  # A few of each reason.
    pace: dict[str, float] = {}  # Seconds a prompt, by stage, without loading.
