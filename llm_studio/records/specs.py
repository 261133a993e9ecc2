"""What each kind of job is asked to do, and what the queue must know of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, TypeAdapter

from llm_studio.errors import InputError
from llm_studio.records.chat_folder import ChatFolder
from llm_studio.records.clusters import RemoteJob
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.model_spec import LocalModel, ModelSpec
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.search import SearchFolder
from llm_studio.records.users import FIRST_ADMIN
from llm_studio.records.webhook import EndedJob
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.clusters import ClusterSettings
from llm_studio.settings.config import HardwareSettings
from llm_studio.utils.folders import clear_partial
from llm_studio.utils.locations import WorkspacePath
from llm_studio.utils.wording import lower_first


@dataclass(frozen=True)
class ResourceRequest:
    device: str = "auto"  # `none` for a job that computes nothing on this machine.
    processes: int = 1
    gpus: Sequence[int] = ()
    memory: int = 0  # The bytes that it needs on each device, if that is known.
    is_shared: bool = False  # It runs beside whatever else has the device, and holds no job back.

    @classmethod
    def from_hardware(cls, hardware: HardwareSettings, memory: int = 0) -> Self:
        if hardware.cluster:
            return cls("none")
        return cls(hardware.device, hardware.processes, hardware.gpus, memory)

    @classmethod
    def for_models(cls, models: Sequence[ModelSpec], judge: JudgeSettings, device: str) -> Self:
        """A job whose models and judge are all at endpoints needs no device."""
        return cls(device if judge.is_local or any(isinstance(model, LocalModel) for model in models) else "none")


def _load_remote_job(folder: JobFolder) -> RemoteJob | None:
    with suppress(InputError):  # The worker reports a damaged one, which must not hold up the queue or Delete.
        return RemoteJob.load(folder)
    return None


class BaseJobSpec(FrozenStruct):
    """A job's arguments. The module in `llm_studio.workers` that is named after its `kind` runs it."""

    priority: ClassVar[int] = 0  # Higher goes first.
    activity: ClassVar[str] = "other work"  # For those who may not see its title.
    preemptible: ClassVar[bool] = False  # Whether it is asked to end when it is idle and other work waits.
    is_announced: ClassVar[bool] = True  # Whether the webhook hears of its end.

    needs: ResourceRequest = ResourceRequest()
    has_sequel: bool = False

    @property
    def gives_way(self) -> bool:
        """Whether it waits behind all other work, and is paused when that needs its device."""
        return False

    @property
    def title(self) -> str:
        raise NotImplementedError

    def follow_up(self, job_id: int) -> "FollowUpSpec | None":
        """Returns the job to queue when this one has finished."""
        return FollowUpSpec(after=job_id) if self.has_sequel else None

    def awaited_job(self, folder: JobFolder) -> int | None:
        """Returns the job that this one has queued and waits for, which ends with it."""
        return None

    def runs_elsewhere(self, folder: JobFolder) -> bool:
        """Returns whether the work goes on without its worker. Then only a worker can end it, or say how it ended."""
        return (remote := _load_remote_job(folder)) is not None and remote.state == "submitted"

    def saves_on_stop(self, folder: JobFolder) -> bool:
        """Returns whether Stop lets the job save its work, rather than killing it."""
        return False

    def stopped_message(self, folder: JobFolder) -> str:
        """Returns the message for a job that was stopped and left no outcome."""
        return "Cancelled."

    def remove_partial_files(self, folder: JobFolder) -> None:
        """Removes what the job was writing when it was killed."""


class TrainSpec(BaseJobSpec):
    """A training job. Its settings are in the config.yaml of its run folder."""

    activity = "training"

    kind: Literal["train"] = "train"
    is_trial: bool = False  # Of a search.

    @property
    def gives_way(self) -> bool:
        return self.is_trial

    @property
    def title(self) -> str:
        return "Train a trial" if self.is_trial else "Train"

    def saves_on_stop(self, folder: JobFolder) -> bool:
        return folder.progress().phase not in ("", "loading", "copying", "fetching")  # These do not check for Stop.

    def stopped_message(self, folder: JobFolder) -> str:
        return RunFolder(folder.path).describe_resume_point()

    def remove_partial_files(self, folder: JobFolder) -> None:
        RunFolder(folder.path).remove_partial_files()


class StrengthSpec(BaseJobSpec):
    """The job of an experiment that has another one's adapter, which it scales, verifies and evaluates."""

    priority = 1

    kind: Literal["strength"] = "strength"
    strength: float

    @property
    def title(self) -> str:
        return f"Evaluate at strength {self.strength:g}"

    def remove_partial_files(self, folder: JobFolder) -> None:
        RunFolder(folder.path).remove_partial_files()


class SearchSpec(BaseJobSpec):
    """A job that queues a search's trials, and follows them. Its settings are in the plan in its folder."""

    priority = 1

    kind: Literal["search"] = "search"
    needs: ResourceRequest = ResourceRequest("none")
    name: str
    plan_hash: str

    @property
    def title(self) -> str:
        return self.name

    def awaited_job(self, folder: JobFolder) -> int | None:
        with suppress(InputError):
            return SearchFolder(folder.path).state().evaluation_id
        return None

    def stopped_message(self, folder: JobFolder) -> str:
        return "Stopped. Resuming goes on with its trials."


class WebhookSpec(BaseJobSpec):
    """A job that announces the end of another. The webhook's address is a secret, so it is not here."""

    priority, is_announced = 1, False

    kind: Literal["webhook"] = "webhook"
    needs: ResourceRequest = ResourceRequest("none")
    ended: EndedJob
    folder: WorkspacePath  # That job's.

    @property
    def title(self) -> str:
        return f"Announce the end of job {self.ended.id}"


class ClusterTestSpec(BaseJobSpec):
    priority = 1

    kind: Literal["cluster_test"] = "cluster_test"
    needs: ResourceRequest = ResourceRequest("none")
    cluster: ClusterSettings

    @property
    def title(self) -> str:
        return f"Test the cluster {self.cluster.name}"


class ClusterCleanupSpec(BaseJobSpec):
    """A job that cancels a deleted job on its cluster and removes its folder there, as soon as that can be reached."""

    priority, is_announced = 1, False

    kind: Literal["cluster_cleanup"] = "cluster_cleanup"
    needs: ResourceRequest = ResourceRequest("none")
    remote: RemoteJob
    keeps_files: bool = False  # While the experiment is in the trash.

    @classmethod
    def for_folder(cls, folder: JobFolder, *, keeps_files: bool = False) -> Self | None:
        """Returns None for a job that has nothing on a cluster."""
        return cls(remote=remote, keeps_files=keeps_files) if (remote := _load_remote_job(folder)) else None

    @property
    def title(self) -> str:
        return f"{'Cancel' if self.keeps_files else 'Delete'} {self.remote.name} on {self.remote.cluster.name}"


class ExportSpec(BaseJobSpec):
    priority = 1

    kind: Literal["export"] = "export"
    run: WorkspacePath
    format: str

    @property
    def title(self) -> str:
        return f"Make the {self.format} model"

    def remove_partial_files(self, folder: JobFolder) -> None:
        clear_partial(Path(self.run, self.format))


class PushSpec(BaseJobSpec):
    priority = 1

    kind: Literal["push"] = "push"
    needs: ResourceRequest = ResourceRequest("none")
    folder: WorkspacePath
    repository: str
    private: bool

    @property
    def title(self) -> str:
        return f"Push to {self.repository}"


class RoundKey(FrozenStruct):
    """Identifies the evaluation of a round of iterative training against the first round's starting model."""

    experiment: int
    first: int
    judge: str  # Its id.


class EvaluateSpec(BaseJobSpec):
    """An evaluation. Its models and settings are in the plan in its folder."""

    priority = 1

    kind: Literal["evaluate"] = "evaluate"
    name: str
    plan_hash: str
    group: list[int] = []  # The experiments that are evaluated on the same prompts, to be compared.
    round: RoundKey | None = None
    asks_endpoint: bool = False

    @property
    def title(self) -> str:
        return f"Evaluate {self.name}"

    def saves_on_stop(self, folder: JobFolder) -> bool:
        return self.asks_endpoint and folder.progress().phase in ("answering_start", "answering_tuned", "judging")


class BaseJudgingSpec(BaseJobSpec):
    priority = 1

    judge: JudgeSettings

    def saves_on_stop(self, folder: JobFolder) -> bool:
        return not self.judge.is_local and folder.progress().phase == "judging"


class JudgeSpec(BaseJudgingSpec):
    kind: Literal["judge"] = "judge"
    results: WorkspacePath

    @property
    def title(self) -> str:
        return f"Ask {self.judge.title} to judge"


class RuleCheckSpec(BaseJudgingSpec):
    """A job that asks an LLM the rules' questions in its folder, about a dataset's answers or a few sample ones."""

    kind: Literal["rule_check"] = "rule_check"
    questions_hash: str

    @property
    def title(self) -> str:
        return f"Ask {self.judge.title} to check rules"


class PairsSpec(BaseJobSpec):
    """A job that makes pairs. Its models and settings are in the plan in its folder."""

    priority = 1

    kind: Literal["pairs"] = "pairs"
    name: str
    plan_hash: str

    @property
    def title(self) -> str:
        return f"Make {lower_first(self.name)}"

    def saves_on_stop(self, folder: JobFolder) -> bool:
        return folder.progress().phase in ("writing", "judging")


class PromptsSpec(BaseJobSpec):
    """A job that writes more prompts for a dataset. Its model and settings are in the plan in its folder."""

    priority = 1

    kind: Literal["prompts"] = "prompts"
    dataset_id: int
    plan_hash: str

    @property
    def title(self) -> str:
        return f"Write prompts for dataset {self.dataset_id}"

    def saves_on_stop(self, folder: JobFolder) -> bool:
        return folder.progress().phase == "writing"


class FollowUpSpec(BaseJobSpec):
    """A job that queues what follows another: training after pairs or SFT, and evaluations after a round."""

    priority, is_announced = 1, False

    kind: Literal["sequel"] = "sequel"
    needs: ResourceRequest = ResourceRequest("none")
    after: int

    @property
    def title(self) -> str:
        return f"Queue what follows job {self.after}"


class ChatSpec(BaseJobSpec):
    """The job that serves chats and the endpoint. Each request names its own model. Live aliases have their own."""

    priority, preemptible, is_announced = 2, True, False

    kind: Literal["chat"] = "chat"
    idle_seconds: float
    hang_seconds: float = 60

    @property
    def title(self) -> str:
        return "Answer for live aliases" if self.needs.is_shared else "Answer chats and requests"

    def remove_partial_files(self, folder: JobFolder) -> None:
        ChatFolder(folder.path).clear_socket()


AnySpec = (
    TrainSpec
    | StrengthSpec
    | SearchSpec
    | WebhookSpec
    | ClusterTestSpec
    | ClusterCleanupSpec
    | ExportSpec
    | PushSpec
    | EvaluateSpec
    | JudgeSpec
    | RuleCheckSpec
    | PairsSpec
    | PromptsSpec
    | FollowUpSpec
    | ChatSpec
)
JobSpec = Annotated[AnySpec, Field(discriminator="kind")]
SPECS: TypeAdapter[AnySpec] = TypeAdapter(JobSpec)

JOB_FILE = "job.json"


class JobEntry(Record):
    """A job's job.json: its worker's arguments, and what rebuilds its row if the database is lost."""

    id: int
    spec: JobSpec
    experiment_id: int | None
    created_at: datetime
    devices: list[str]
    owner: str = FIRST_ADMIN
