"""Prompts, two models' answers to them, and judgements of those answers."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from llm_studio.records.provenance import LabelSources
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.records.rules import RuleOutcome
from llm_studio.settings.answers import JudgeSettings
from llm_studio.utils.files import fingerprint

Winner = Literal["tuned", "start", "tie"]
MissingAnswerKind = Literal["refused", "failed", "filtered", "empty", "out_of_tokens"]


class PromptRecord(FrozenStruct):
    """A prompt to generate for, with the dataset's chosen and rejected answers if it has them."""

    key: str
    rows: list[int]
    prompt: list[dict[str, Any]]
    tools: list[dict[str, Any]] = []
    images: list[str] = []
    chosen: str | None = None
    rejected: str | None = None
    labelled_by: str | None = Field(None, exclude_if=lambda judge: judge is None)  # The model that chose, if one did.
    group: str | None = Field(None, exclude_if=lambda value: value is None)  # Its value of `evaluation.group_by`.


class Comparison(FrozenStruct):
    """A prompt and two answers, in the order in which a judge sees them."""

    prompt: list[dict[str, Any]]
    tools: list[dict[str, Any]] = []
    first: str
    second: str
    first_is_cut: bool = False  # Whether it reached max_tokens.
    second_is_cut: bool = False

    @property
    def key(self) -> str:
        return fingerprint([self.prompt, self.tools, self.first, self.second])

    def swapped(self) -> "Comparison":
        return self.with_changes(
            first=self.second, second=self.first, first_is_cut=self.second_is_cut, second_is_cut=self.first_is_cut
        )


class RuleQuestion(FrozenStruct):
    """A rule's yes-or-no question about one answer."""

    prompt: list[dict[str, Any]]
    tools: list[dict[str, Any]] = []
    answer: str
    is_cut: bool = False
    question: str

    @property
    def key(self) -> str:
        return fingerprint([self.prompt, self.tools, self.answer, {"question": self.question}])


JudgeQuestion = Comparison | RuleQuestion


class Judgement(FrozenStruct):
    """A judge's reply to one comparison, in one order, or to a rule's question."""

    comparison: str  # Its key.
    preference: float | None  # For the first answer or for yes, from 0 to 1. None: the judge gave no readable verdict.
    reason: str = ""
    problem: str = Field("", exclude_if=lambda problem: not problem)  # Why there is no verdict, with a remedy.
    is_trained_prompt: bool = Field(False, exclude_if=lambda is_trained: not is_trained)  # The judge was trained on it.


class JudgeEntry(Record):
    """The settings of a judge, stored beside its judgements."""

    settings: JudgeSettings
    asked_at: datetime
    is_imported: bool = False  # Someone else chose its address or model, so nothing is sent to it.


class AnswerLength(FrozenStruct):
    tokens: int
    cut: bool  # Whether it reached max_tokens.


class GeneratedAnswer(AnswerLength):
    text: str


class AnswerPair(PromptRecord):
    """Two models' answers to a prompt. `start` is the other model, even if `tuned` was not trained from it."""

    start: str
    tuned: str
    start_extent: AnswerLength
    tuned_extent: AnswerLength
    chosen_tokens: int | None = None
    first: GeneratedAnswer | None = Field(None, exclude_if=lambda answer: answer is None)  # See `CheckResults.first`.
    # The start's answer with `evaluation.baseline_prompt`.
    baseline: GeneratedAnswer | None = Field(None, exclude_if=lambda answer: answer is None)

    def comparison(self) -> Comparison:
        return Comparison(
            prompt=self.prompt,
            tools=self.tools,
            first=self.tuned,
            second=self.start,
            first_is_cut=self.tuned_extent.cut,
            second_is_cut=self.start_extent.cut,
        )

    def label_comparison(self) -> Comparison | None:
        """Returns the user's chosen and rejected answers, on which a judge's agreement is measured."""
        if self.chosen is None or self.rejected is None or self.labelled_by:
            return None
        return Comparison(prompt=self.prompt, tools=self.tools, first=self.chosen, second=self.rejected)


class JudgedAnswerPair(AnswerPair):
    """A line of answers.jsonl."""

    outcome: Winner | None = None  # By the report's judge. None: it has not judged this prompt.
    reason: str = ""
    harms: list[str] = []  # The defects that the tuned answer has and the start's has not.
    rules: dict[str, RuleOutcome] = Field({}, exclude_if=lambda rules: not rules)  # By the rule's name.


class SmokeTestResult(FrozenStruct):
    right: list[bool]  # For each task.
    neutral_loss: float  # Of the neutral text, summed over its tokens.
    neutral_tokens: int
    vocabulary: int


class TaskScore(FrozenStruct):
    """A metric of an lm-evaluation-harness task."""

    task: str
    metric: str
    value: float | None
    standard_error: float | None


class ModelChecks(FrozenStruct):
    name: str  # For use in sentences.
    smoke: SmokeTestResult | None = None  # None for a model whose likelihoods cannot be had.
    tasks: list[TaskScore] = []


class UnansweredPrompt(FrozenStruct):
    """A prompt that is left out, with the kind of missing answer of each endpoint that gave none."""

    start: MissingAnswerKind | None
    tuned: MissingAnswerKind | None


class CheckResults(Record):
    """Both models' smoke tests and harness tasks, and the cautions from generating their answers."""

    start: ModelChecks
    tuned: ModelChecks
    first: ModelChecks | None = None  # The first model of the tuned one's lineage, unless that is `start`.
    max_tokens: int
    baseline_tokens: float | None = None  # How many the baseline prompt adds to a request, on average.
    unanswered: list[UnansweredPrompt] = []
    label_sources: LabelSources = LabelSources()  # Of the tuned model.
    cautions: list[str] = []
