"""The folder of a pairs job. Its candidates, judgements and votes are append-only."""

from pathlib import Path

from llm_studio.errors import MissingFilesError
from llm_studio.models.ref import ModelRef
from llm_studio.records.job_folder import FolderEntry, JobFolder
from llm_studio.records.model_spec import ModelSpec
from llm_studio.records.pairs import Candidate, GenerationCounts, PairPrompt
from llm_studio.records.provenance import WITH_GUIDE
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.settings.pairs import PairingMethod, PairsConfig
from llm_studio.utils.files import read_json, write_json


class CandidateSource(FrozenStruct):
    """A model that generates `answers` candidates for each prompt."""

    model: ModelSpec
    answers: int
    is_favoured: bool = False  # Whether its answer is the chosen one.
    guide: str | None = None

    @property
    def name(self) -> str:
        return self.model.name + WITH_GUIDE if self.guide else self.model.name


class FollowUpTraining(FrozenStruct):
    """The experiment that is queued once the pairs are made."""

    like: int  # The experiment whose settings it takes.
    earlier_rounds: list[int]  # Oldest first. With none, it begins where that experiment began.


class PairsPlan(Record):
    title: str
    method: PairingMethod
    writers: list[CandidateSource]
    to_train: ModelRef | None  # The model that the pairs are for, unless it is at an endpoint.
    keeps_cut: bool
    config: PairsConfig
    data_hash: str
    notes: list[str]
    dataset_id: int | None = None
    asked_model: str = ""  # As the user named it.
    then: FollowUpTraining | None = None

    @property
    def objective(self) -> str:
        """CPO where the chosen answers are off-policy, since anything unlike the rejected ones satisfies DPO."""
        return "dpo" if self.method == "candidates" else "cpo"


class PairsFolder(JobFolder):
    plan_file = FolderEntry("plan.json")
    prompts_file = FolderEntry("prompts.jsonl")
    validation_file = FolderEntry("validation.jsonl")  # Held-out pairs, copied unchanged from the source run.
    candidates_file = FolderEntry("candidates.jsonl")
    candidate_pairs_file = FolderEntry("matchups.jsonl")
    counts_file = FolderEntry("batch.json")
    votes_file = FolderEntry("votes.jsonl")

    def judgements_file(self, judge_id: str) -> Path:
        return self.path / f"judgements-{judge_id}.jsonl"

    def rule_judgements_file(self, judge_id: str) -> Path:
        return self.path / f"judgements-{judge_id}-rules.jsonl"

    def plan(self, home: Path | None = None) -> PairsPlan:
        if (plan := PairsPlan.read(self.plan_file, home)) is None:
            raise MissingFilesError(f"{self.plan_file} is missing. Restore it, or delete these pairs.")
        return plan

    def prompts(self) -> list[PairPrompt]:
        """Returns the prompts in a fixed random order, so that the first few are a fair trial."""
        return PairPrompt.read_jsonl(self.prompts_file)

    def candidates(self) -> dict[tuple[str, int, int], Candidate]:
        """Returns the candidates by prompt, source and number. A later answer replaces a refusal."""
        return {(each.prompt, each.writer, each.number): each for each in Candidate.read_jsonl(self.candidates_file)}

    def counts(self) -> GenerationCounts:
        return GenerationCounts.read(self.counts_file) or GenerationCounts()

    def datasets(self) -> list[int]:
        """Returns the ids of the datasets that were saved from these pairs."""
        return read_json(self.path / "datasets.json") or []

    def add_dataset(self, dataset_id: int) -> None:
        write_json(self.path / "datasets.json", [*(key for key in self.datasets() if key != dataset_id), dataset_id])
