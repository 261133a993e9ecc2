"""What a run measures: metrics, sample answers, held-out scores and the report."""

from typing import Any, Literal

from pydantic import ConfigDict, model_validator

from llm_studio.records.answers import TaskScore
from llm_studio.records.record import Record, Value

Verdict = Literal["better", "worse", "no_evidence", "too_few_examples"]
Conclusion = Literal["better", "closer", "learnt", "no_evidence", "too_few_examples", "worse", "harmed"]
CONCLUSIONS = {  # Best first.
    "better": "Better",
    "closer": "Closer",
    "learnt": "Only learnt",
    "no_evidence": "No evidence",
    "too_few_examples": "Too few examples",
    "worse": "Worse",
    "harmed": "Harmed",
}
CLOSENESS = "closeness"  # Stands in a judge's place: which answer is closer to the chosen one.


class MetricsLine(Value):
    """The metrics that apply are further fields, under TRL's names."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]

    step: int
    split: Literal["train", "validation"]
    elapsed: float


class Sample(Value):
    rows: list[int]
    prompt: str
    text: str
    tokens: int
    cut: bool


class SamplesLine(Value):
    step: int
    samples: list[Sample]


class HeldOutResult(Value):
    """One held-out example. Its lists have an entry for the answer, and then one for the rejected answer."""

    key: str
    rows: list[int]
    prompt: str  # The prompt's key.
    label: bool | None
    tokens: list[int]
    before: list[float]  # Summed log-probabilities.
    after: list[float]
    margin: float = 0.0  # How far training moved toward the label.
    status: Literal["suspect", "fixed", "broken", "same"] = "same"


class Change(Value):
    before: float
    after: float


class Likelihood(Change):
    """The mean log-probability a token, and the perplexity that it implies."""

    perplexity_before: float
    perplexity_after: float


class GeneratedLength(Change):
    samples: int
    cut: int


class Accuracy(Value):
    examples: int
    reward_accuracy: float
    reward_accuracy_interval: tuple[float, float]
    ranking_accuracy: Change | None


class ByLength(Value):
    longer_wins: float
    chosen_shorter: Accuracy | None
    chosen_longer: Accuracy | None


class Agreement(Value):
    """How often a judge prefers the answer that the user's own label does."""

    pairs: int
    share: float
    interval: tuple[float, float]


class WinRate(Value):
    """How often one judge prefers the tuned answer. A tie counts half."""

    judge: str | None
    judge_id: str | None = None
    wins: int = 0
    losses: int = 0
    ties: int = 0
    unreadable: int = 0
    win_rate: float | None = None
    win_rate_interval: tuple[float, float] | None = None
    length_controlled_win_rate: float | None = None
    length_controlled_interval: tuple[float, float] | None = None
    verdict: Verdict = "no_evidence"
    agreement: Agreement | None = None
    follows_length: bool = False  # It goes by length even against the user's own labels.

    @property
    def judged(self) -> int:
        return self.wins + self.losses + self.ties


class AnswerFigures(WinRate):
    """The answers, with the win rate that the conclusion goes by."""

    prompts: int
    changed: int
    characters: Change  # An answer's mean length.
    length_is_wanted: bool


class Harm(Value):
    kind: Literal["loops", "empty", "never_ends", "stock", "neutral_text", "smoke_test"]
    message: str


class SmokeFigures(Value):
    tasks: int
    right: Change
    neutral_loss: Change  # A token.
    is_gibberish: bool


class Names(Value):
    """As a sentence calls the two models."""

    start: str = "the starting model"
    tuned: str = "the tuned model"


class TaskChange(Value):
    before: TaskScore
    after: TaskScore


class BaseReport(Record):
    summary: str = ""
    conclusion: Conclusion = "no_evidence"
    cautions: list[str] = []
    harms: list[Harm] = []
    answers: AnswerFigures | None = None  # None until the answers have been compared.
    win_rates: list[WinRate] = []  # Of every judge that has finished, and of closeness.
    smoke_test: SmokeFigures | None = None
    tasks: list[TaskChange] = []
    names: Names = Names()


class AnswersReport(BaseReport):
    """Of an evaluation that has no likelihoods, as on prompts alone."""

    verdict: None = None
    reward_accuracy: None = None


class Report(BaseReport, Accuracy):
    verdict: Verdict
    step: int
    kind: str
    prompts: int
    by_length: ByLength | None
    chosen_likelihood: Likelihood | None
    rejected_likelihood: Likelihood | None
    generated_length: GeneratedLength | None
    picked_on_held_out: bool

    @model_validator(mode="before")
    @classmethod
    def _concluded_from_likelihoods(cls, values: Any) -> Any:
        """A report that was stored with no conclusion has read no answer."""
        if isinstance(values, dict) and "conclusion" not in values:
            return values | {"conclusion": "learnt" if values.get("verdict") == "better" else values.get("verdict")}
        return values


AnyReport = Report | AnswersReport
