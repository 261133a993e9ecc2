"""What a run measures: metrics, sample answers, held-out scores and the report."""

from typing import Literal

from pydantic import ConfigDict

from llm_studio.records.record import Record, Value

Verdict = Literal["better", "worse", "no_evidence", "too_few_examples"]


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


class Report(Record, Accuracy):
    summary: str
    verdict: Verdict
    step: int
    kind: str
    prompts: int
    by_length: ByLength | None
    chosen_likelihood: Likelihood | None
    rejected_likelihood: Likelihood | None
    generated_length: GeneratedLength | None
    picked_on_held_out: bool
