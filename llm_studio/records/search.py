"""A search's folder: its plan, and its trials and result so far."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue, computed_field

from llm_studio.errors import MissingFilesError
from llm_studio.records.job_folder import FolderEntry, JobFolder
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.records.results import Verdict
from llm_studio.settings.config import PATH_KEYS, flatten_config, with_overrides
from llm_studio.settings.search import SearchSettings, Space
from llm_studio.utils.locations import WorkspacePath

Measure = Literal["win_rate", "pass_rate", "chrf"]
MEASURES: dict[Measure, str] = {"win_rate": "Win rate", "pass_rate": "Rules' pass rate", "chrf": "chrF"}


class Score(FrozenStruct):
    value: float  # From 0 to 1.
    is_harmed: bool = False
    breaks_rules: bool = False  # A required one.

    @property
    def for_ranking(self) -> float:
        """Returns the value, put below that of any run without the same fault."""
        return self.value - 2 * self.breaks_rules - 4 * self.is_harmed


class SearchSpace(FrozenStruct):
    dimensions: Space
    # By objective and key: the default, of which a sampled number is a multiple. Empty for a user's own space.
    scales: dict[str, dict[str, float]] = {}
    integers: list[str] = []
    default: dict[str, JsonValue]  # The default settings' values of the dimensions.
    objective: str  # Theirs.


class Trial(FrozenStruct):
    number: int  # 1 has the default settings.
    settings: dict[str, JsonValue]
    params: dict[str, float] = {}  # What Optuna sampled.
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    experiment_id: int | None = None
    at_pause: Score | None = None
    result: Score | None = None  # Once it is complete.
    message: str = ""
    seconds: float | None = None  # From the start of the search to the trial's end.
    training_seconds: float = 0.0
    answering_seconds: float = 0.0  # From its last step to its score.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float | None:
        return self.result.value if self.result else None


class Confirmation(FrozenStruct):
    """The winner beside the default settings, on prompts that no trial answered."""

    prompts: int
    best: float
    default: float | None  # None if the default settings' trial did not complete.
    verdict: Verdict | None = None  # None unless these are two different runs.
    win_rate: float | None = None  # Of the winner over the default. A tie counts half.
    win_rate_interval: tuple[float, float] | None = None
    faults: list[str] = []  # The winner's harms and broken rules on these prompts.


class SearchState(Record):
    """The content of search.json."""

    measure: Measure
    started_at: datetime  # It moves on by the time for which the search was stopped.
    trials: list[Trial] = []
    best: str | None = None  # The winner's run folder, relative to this file's.
    best_trial: int | None = None
    harmed_trial: int | None = None  # One that scored above the winner. Its weights are kept, for other strengths.
    evaluation_id: int | None = None  # That which gives the confirmation.
    confirmation: Confirmation | None = None
    summary: str = ""


class SearchPlan(Record):
    name: str
    dataset_id: int
    settings: dict[str, Any]  # Of the first trial, as they were given, without data or paths.
    paths: dict[str, WorkspacePath] = {}  # By dotted key.
    search: SearchSettings
    space: SearchSpace
    selection_prompts: int
    confirmation_prompts: int

    def values(self) -> dict[str, Any]:
        return with_overrides(self.settings, self.paths)


def split_paths(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns settings without their paths, and the paths, which a plan stores so that its workspace can move."""
    paths = {key: path for key, path in flatten_config(values).items() if key in PATH_KEYS and path}
    return with_overrides(values, dict.fromkeys(paths)), paths


class SearchFolder(JobFolder):
    plan_file = FolderEntry("plan.json")
    state_file = FolderEntry("search.json")
    confirmation_file = FolderEntry("confirmation.jsonl")  # The examples that are kept from the trials.

    def plan(self, home: Path) -> SearchPlan:
        if (plan := SearchPlan.read(self.plan_file, home)) is None:
            raise MissingFilesError(f"{self.plan_file} is missing. Restore it, or delete the search.")
        return plan

    def state(self) -> SearchState:
        if (state := SearchState.read(self.state_file)) is None:
            raise MissingFilesError(f"{self.state_file} is missing. Restore it, or delete the search.")
        return state
