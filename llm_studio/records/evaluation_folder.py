"""An evaluation's folder: what it was asked to compare, and on which prompts."""

from pathlib import Path

from llm_studio.errors import MissingError
from llm_studio.models.ref import ModelRef
from llm_studio.records.answers import Question
from llm_studio.records.record import Record, Value
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.settings.evaluating import EvaluationConfig


class LocalModel(Value):
    name: str  # As a sentence calls it. It is shared in reports, so it is never a path.
    ref: ModelRef
    identity: str


class ServedModel(Value):
    """One at an OpenAI-compatible endpoint."""

    name: str
    url: str


Contender = LocalModel | ServedModel


class EvaluationPlan(Record):
    title: str
    start: Contender
    tuned: Contender
    config: EvaluationConfig
    data_hash: str
    cautions: list[str]


class EvaluationFolder(ResultsFolder):
    @property
    def plan_file(self) -> Path:
        return self.path / "evaluation.json"

    @property
    def questions_file(self) -> Path:
        return self.path / "prompts.jsonl"

    @property
    def examples_file(self) -> Path:
        """The data's own answers to those prompts, whose likelihoods are compared."""
        return self.path / "examples.jsonl"

    def plan(self, home: Path | None = None) -> EvaluationPlan:
        if (plan := EvaluationPlan.read(self.plan_file, home)) is None:
            raise MissingError(f"{self.plan_file} is missing. Restore it, or delete the evaluation.")
        return plan

    def questions(self) -> list[Question]:
        return Question.read_all(self.questions_file)
