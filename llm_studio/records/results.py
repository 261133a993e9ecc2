"""What a run measures: metrics, sample answers, held-out scores and the report."""

from typing import Literal

from pydantic import ConfigDict

from llm_studio.records.answers import MissingAnswerKind, TaskScore
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.records.rules import Habit, RuleResult

Verdict = Literal["better", "worse", "no_evidence", "too_few_examples"]
SIGNIFICANT = ("better", "worse")
Conclusion = Literal["better", "closer", "learnt", "no_evidence", "too_few_examples", "worse", "harmed"]
CONCLUSIONS = {  # Best first.
    "better": "Better",
    "closer": "Higher chrF",
    "learnt": "Reward accuracy only",
    "no_evidence": "No evidence",
    "too_few_examples": "Too few examples",
    "worse": "Worse",
    "harmed": "Harmed",
}
CautionSubject = Literal["prompts", "win_rate", "length"]
CHRF_JUDGE = "closeness"  # The judge id under which chrF against the chosen answer is reported.


class MetricsLine(FrozenStruct):
    """A line of metrics.jsonl. The metrics that apply are extra fields, under TRL's names."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]

    step: int
    split: Literal["train", "validation"]
    elapsed: float


class SampleAnswer(FrozenStruct):
    rows: list[int]
    prompt: str
    text: str
    tokens: int
    cut: bool


class SamplesLine(FrozenStruct):
    step: int
    samples: list[SampleAnswer]


class HeldOutResult(FrozenStruct):
    """One held-out example. Its lists have an entry for the answer, and then one for the rejected answer."""

    key: str
    rows: list[int]
    prompt: str  # The prompt's key.
    label: bool | None
    tokens: list[int]
    before: list[float]  # Summed log-probabilities, or a reward model's rewards.
    after: list[float]
    margin: float = 0.0  # How far training moved toward the label.
    status: Literal["suspect", "fixed", "broken", "same"] = "same"


class BeforeAfter(FrozenStruct):
    before: float
    after: float


class Likelihood(BeforeAfter):
    """The mean log-probability per token, and the perplexity that it implies."""

    perplexity_before: float
    perplexity_after: float


class GeneratedLength(BeforeAfter):
    samples: int
    cut: int


class RewardAccuracy(FrozenStruct):
    examples: int
    reward_accuracy: float
    reward_accuracy_interval: tuple[float, float]
    ranking_accuracy: BeforeAfter | None = None


class AccuracyByLength(FrozenStruct):
    longer_wins: float
    chosen_shorter: RewardAccuracy | None
    chosen_longer: RewardAccuracy | None


class CalibrationBin(FrozenStruct):
    """The pairs on which a reward model is about equally sure."""

    low: float
    high: float
    pairs: int
    confidence: float  # The mean probability that it gives the answer that it prefers.
    accuracy: float
    accuracy_interval: tuple[float, float]


class RewardModelMetrics(FrozenStruct):
    calibration: list[CalibrationBin]
    calibration_error: float  # The bins' gaps between confidence and accuracy, weighted by their pairs.
    prefers_longer: float  # The share of pairs in which it does. The labels' is `by_length.longer_wins`.
    length_correlation: float | None  # Of the reward margin with the difference in tokens.
    length_controlled_accuracy: float
    length_controlled_interval: tuple[float, float]
    length_is_wanted: bool


class Agreement(FrozenStruct):
    """How often a judge or a labeller prefers the same answer as another."""

    pairs: int
    share: float
    interval: tuple[float, float]


class WinRate(FrozenStruct):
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
    follows_length: bool = False  # Whether it prefers by length even against the user's own labels.
    rubric: str | None = None  # Of an LLM.
    label: str | None = None  # The wanted one, of a classifier.
    made_labels_as: Literal["judge", "teacher"] | None = None  # Its part in making the training labels.
    failure: str | None = None  # Why it has too few verdicts to count. It then has no win rate.

    @property
    def judged(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def criterion(self) -> str | None:
        """What the judge went by, in the user's words: an LLM's rubric, or a classifier's label."""
        return self.rubric or (self.label and f"The label {self.label}")


class AnswerMetrics(WinRate):
    """Statistics of the answers, with the win rate of the deciding judge."""

    prompts: int
    changed: int
    characters: BeforeAfter  # An answer's mean length.
    length_is_wanted: bool


class Harm(FrozenStruct):
    kind: Literal["loops", "empty", "never_ends", "stock", "no_answer", "neutral_text", "smoke_test", "rule"]
    message: str
    against: Literal["start", "first"] = "start"  # `first`: the first model of the lineage.


class SmokeTestMetrics(FrozenStruct):
    tasks: int
    right: BeforeAfter
    neutral_loss: BeforeAfter  # Per token.
    is_gibberish: bool


class ModelNames(FrozenStruct):
    """The two models' names, for use in sentences."""

    start: str = "the starting model"
    tuned: str = "the tuned model"


class TaskComparison(FrozenStruct):
    before: TaskScore
    after: TaskScore


class GroupResult(FrozenStruct):
    value: str | None  # Of `evaluation.group_by`.
    prompts: int
    win_rate: WinRate | None  # By the deciding judge.
    rules: list[RuleResult]


class BaselineResult(FrozenStruct):
    """The tuned model against the starting model with `evaluation.baseline_prompt`."""

    prompts: int
    win_rate: WinRate | None
    characters: float  # The mean length of that model's answers.
    tokens_saved: float | None  # On each request. None for a model at an endpoint, whose tokenizer is not known.


class BaseReport(Record):
    summary: str = ""
    conclusion: Conclusion = "no_evidence"
    cautions: list[str] = []
    caution_subjects: dict[str, CautionSubject] = {}  # By caution. One that is not here is about the prompts.
    harms: list[Harm] = []
    answers: AnswerMetrics | None = None  # None until the answers have been compared.
    win_rates: list[WinRate] = []  # Of every judge that has finished, and of chrF.
    rules: list[RuleResult] = []
    habits: list[Habit] = []
    has_sought_habits: bool = False  # That is done once, since it takes seconds and only the answers bear on it.
    groups: list[GroupResult] = []
    baseline: BaselineResult | None = None
    smoke_test: SmokeTestMetrics | None = None
    tasks: list[TaskComparison] = []
    names: ModelNames = ModelNames()
    trained_prompts: int = 0  # Those that were left out, since a model or a run that it continues trained on them.
    unanswered: dict[Literal["start", "tuned"], dict[MissingAnswerKind, int]] = {}  # Prompts, by model and kind.
    kl: float | None = None  # From the start, in nats per answer. It is measured for an adapter's strengths.
    reward_model: RewardModelMetrics | None = None  # Only a reward model's run has these, and it has no answers.

    @property
    def is_blocked_by_rules(self) -> bool:
        return any(rule.blocks for rule in self.rules)

    @property
    def chrf_win_rate(self) -> WinRate | None:
        return next((rate for rate in self.win_rates if rate.judge_id == CHRF_JUDGE), None)

    def cautions_about(self, subject: CautionSubject) -> list[str]:
        return [caution for caution in self.cautions if self.caution_subjects.get(caution, "prompts") == subject]


class AnswersReport(BaseReport):
    """The report of an evaluation without likelihoods, such as one on prompts alone."""

    verdict: None = None
    reward_accuracy: None = None


class Report(BaseReport, RewardAccuracy):
    verdict: Verdict
    step: int
    kind: str
    prompts: int
    by_length: AccuracyByLength | None
    chosen_likelihood: Likelihood | None = None
    rejected_likelihood: Likelihood | None = None
    generated_length: GeneratedLength | None = None
    picked_on_held_out: bool


AnyReport = Report | AnswersReport
