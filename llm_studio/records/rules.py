"""The rules of a run or an evaluation, their results, and the habits of a tuned model."""

from typing import Literal

from llm_studio.records.record import FrozenStruct, Record
from llm_studio.settings.rules import Rule

Interval = tuple[float, float]


class StoredRules(Record):
    rules: list[Rule] = []
    labels: dict[str, bool] = {}  # The user's own pass or fail, by a hash of the check, the prompt and the answer.


class RuleOutcome(FrozenStruct):
    """Whether each model's answer to one prompt passes a rule. None: it could not be checked."""

    start: bool | None
    tuned: bool | None
    baseline: bool | None = None
    is_labelled: bool = False  # Whether the user has said so of the tuned answer.
    reason: str = ""  # An LLM's, for the tuned answer.


class RuleResult(FrozenStruct):
    name: str
    required: bool
    id: str
    check: str  # In words.
    checked: int = 0  # The prompts on which both models' answers were checked. 0: the rule has no rates.
    start: float | None = None  # Pass rates.
    tuned: float | None = None
    start_interval: Interval | None = None
    tuned_interval: Interval | None = None
    baseline: float | None = None  # That of the start with the baseline prompt.
    baseline_interval: Interval | None = None
    p_value: float | None = None  # Of a two-sided exact sign test.
    change: Literal["rose", "fell"] | None = None  # None unless it is significant.
    start_failures: int = 0
    tuned_failures: int = 0
    unchecked: int = 0  # The tuned answers that could not be checked.
    problem: str = ""  # Why some could not.
    judge: str | None = None
    labelled: int = 0  # The answers that the user has marked as passing or failing, and
    agreed: int = 0  # those of them on which the check says the same.

    @property
    def blocks(self) -> bool:
        """Whether it keeps the result from being better: it is required, and not shown to hold for every answer."""
        return self.required and bool(self.tuned_failures or self.unchecked)

    @property
    def is_harm(self) -> bool:
        """Whether it is required, and broken more often than at the start. It is a gate, so no test applies."""
        return self.required and self.start is not None and self.tuned is not None and self.tuned < self.start


class Habit(FrozenStruct):
    """A phrase that the tuned model uses far more, or far less, than the start."""

    phrase: str
    start: float  # Shares of answers.
    tuned: float
    rows: list[int] = []  # The first training rows that probably taught it.
    examples: int | None = None  # How many training examples did. None: the training data is not at hand.
