"""The records of a pairs job: its prompts, the generated candidates, and the pairs of them."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from llm_studio.records.answers import MissingAnswerKind, PromptRecord
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.records.votes import BOTH_BAD, TIE

GIVEN = "given"  # The name of a side that is the data's own answer.
SPARE = "spare"  # A valid pair whose prompt has another with a wider margin.
RankedBy = Literal["llm", "reward_model", "rules"]
DISCARD_REASONS = {
    "no_good_answer": "Prompts with no good answer",
    "unfit": "Prompts too long for a model, or refused by its chat template",
    "refused": "Requests that an endpoint refused",
    "failed": "Requests that failed at an endpoint",
    "filtered": "Answers that an endpoint withheld",
    "out_of_tokens": "Answers that ran out of tokens while reasoning",
    "empty": "Empty answers",
    "looping": "Answers that repeat themselves",
    "cut": "Answers cut before their end",
    "equal": "Answers equal to another",
    "unreadable": "Comparisons with no readable verdict",
    "flipped": "Judgements that flip with the order",
    "overruled": "Chosen answers that the judge or the rules found worse",
    "breaks_rule": "Pairs whose better answer breaks a required rule, or could not be checked",
    TIE: "Ties",
    BOTH_BAD: "Both answers bad",
    "disputed": "No majority among the labellers",
}


class PairPrompt(PromptRecord):
    tree: str | None = None
    held_out: bool = False  # Its pairs go to the validation file.
    good: dict[str, Any] | None = None  # The message whose text is `chosen`.
    metadata: dict[str, str] = {}


class Candidate(FrozenStruct):
    prompt: str  # Its key.
    writer: int  # An index into the plan's `writers`.
    number: int
    text: str  # If the answer is missing, the reason.
    cut: bool = False
    refused: bool = False  # Whether its request was refused or failed, so that resuming sends it again.
    missing: MissingAnswerKind | None = None

    @property
    def missing_kind(self) -> MissingAnswerKind | None:
        return self.missing or ("refused" if self.refused else None)


class CandidatePair(FrozenStruct):
    """Two different answers to one prompt, each under the name of its side."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    key: str
    prompt: str  # Its key.
    answers: dict[str, str]
    writers: dict[str, str]  # The name of the model behind each side.
    winner: str | None = None  # By the judge, or by where the answers came from. People's votes override it.
    discard_reason: str | None = Field(None, alias="aside")  # None while it has a winner or waits for votes.
    judge: str | None = None
    preference: float | None = Field(None, alias="lean")  # The judge's, for the first side, over both orders.
    barred: list[str] = []  # The sides that are not shown to keep the required rules, and are never chosen.
    is_by_rules: bool = False  # Whether the rules chose the winner.

    @property
    def is_wholly_barred(self) -> bool:
        return len(self.barred) == len(self.answers)


class DiscardedAnswer(FrozenStruct):
    reason: str
    rows: list[int]
    writer: str
    text: str


class GenerationCounts(Record):
    """How many prompts and candidates a pairs job has processed so far."""

    prompts: int = 0  # The finished ones.
    all_prompts: int = 0
    answers: int = 0
    set_aside: dict[str, int] = {}  # Discarded before judging, by reason.
    discards: list[DiscardedAnswer] = []  # A few of each reason.
    notes: list[str] = []  # Which rows got no answer or no verdict, and which settings an endpoint refused.
    ranked_by: RankedBy | None = None
    pace: dict[str, float] = {}  # Seconds a prompt, by stage, without loading.

    @property
    def has_retryable_requests(self) -> bool:
        return any(self.set_aside.get(kind) for kind in ("refused", "failed"))
