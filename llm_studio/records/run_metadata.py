"""The metadata of a run: what it was made from, and how it ran."""

from typing import Any, Literal, Self

from llm_studio.models.ref import ModelKind
from llm_studio.records.record import FrozenStruct, Record

_WORKSPACE_FIELDS = (
    *("rate_is_default", "sweep", "pairs_job", "earlier_rounds", "next_stage", "sft_stage", "is_imported"),
    *("lineage", "expected_work", "search_id"),
)


class AncestorRun(FrozenStruct):
    """A run in the lineage of some weights. It is shared with exports, so it holds no path."""

    name: str
    model: str | None = None  # The model that it began with. This and the rest are unknown for a stranger's adapter.
    objective: str | None = None
    steps: int | None = None
    examples: int | None = None
    experiment: int | None = None  # Its id, while it lies in the same workspace.


class NextStage(FrozenStruct):
    """The experiments to queue from an SFT run's weights, once it has finished."""

    settings: dict[str, Any]
    grid: dict[str, list[Any]]
    dataset_id: int


class RunMetadata(Record):
    """The content of run.json, which a run fills in as it goes."""

    format: int = 4
    rate_is_default: bool = False  # The learning rate was left blank, so a clone's follows its own model.
    sweep: list[int] = []  # The experiments that were queued with it, itself too.
    pairs_job: int | None = None  # The job that made its pairs, and that it followed.
    earlier_rounds: list[int] = []  # The experiments, oldest first.
    next_stage: NextStage | None = None
    sft_stage: int | None = None  # The experiment whose next stage it is.
    is_imported: bool = False
    search_id: int | None = None  # The search of which it was a trial.
    strength: float | None = None  # Set if it has another run's adapter, at this multiple of what that one learnt.
    data_hash: str | None = None  # None until the run has begun.
    dataset_hash: str | None = None  # Of a studio's dataset, so that the run finds it again when it is imported.
    model_hash: str | None = None
    held_out_hash: str | None = None
    revision: str | None = None
    reference_hash: str | None = None  # Of a reference model other than the starting model.
    reference_revision: str | None = None
    lineage: list[AncestorRun] | None = None  # The runs that it goes on from, oldest first, as they were when it began.
    date: str | None = None  # For chat templates that print it.
    model_kind: ModelKind | None = None
    data_kind: str | None = None
    system_text: str | None = None  # If every training example opens with the same one.
    memory_limit: int | None = None  # The tokens that a blank max_length allowed when it began.
    longest_example: int = 0  # In tokens.
    train_examples: int = 0  # Without those that were found unusable; a short run looks only at its own.
    used_examples: int | None = None  # Of those, the ones in a run shorter than an epoch.
    held_out_examples: int = 0
    encoding_seconds: float = 0.0
    versions: dict[str, str] = {}
    notes: list[str] = []
    device: str | None = None
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    layout: str | None = None
    attention: str | None = None  # The attention implementations that it used.
    processes: int = 1
    is_sharded: bool = False
    steps: int | None = None
    micro_batch_tokens: int | None = None
    expected_memory: int | None = None
    expected_seconds: int | None = None
    expected_work: float | None = None  # Of its training, as the time estimate counts it.
    trained_steps: int | None = None  # Of the saved weights.

    def without_workspace_fields(self) -> Self:
        return self.with_workspace_fields(RunMetadata())

    def with_workspace_fields(self, own: "RunMetadata") -> Self:
        """Returns the metadata of a run that was trained elsewhere, with what only this workspace can say of it."""
        return self.with_changes(**{name: getattr(own, name) for name in _WORKSPACE_FIELDS})
