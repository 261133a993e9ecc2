"""The clusters that a workspace knows by name, and the record of where on one a job's files are."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from llm_studio.errors import NotFoundError
from llm_studio.models.hardware import Gpu, Machine
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.record import FrozenStruct, Record, WorkspaceRecord
from llm_studio.settings.clusters import ClusterSettings

_REMOTE_JOB_FILE = "remote.json"
REMOTE_FOLDER_PREFIX = "llm-studio-"


class ClusterFinding(FrozenStruct):
    level: Literal["ok", "warning", "problem"]
    text: str


class ClusterTest(FrozenStruct):
    findings: list[ClusterFinding]
    memory: int | None = None  # Of the node that ran it, in bytes.
    cores: int | None = None


class SavedCluster(FrozenStruct):
    settings: ClusterSettings
    last_test: ClusterTest | None = None  # Of these very settings.

    def node(self) -> Machine:
        """Returns a node, to plan for. Until it is tested, one without cards is taken to be like this machine."""
        node = Machine.with_cards(self.settings.cards) if self.settings.cards else Machine.local([])
        if (test := self.last_test) and test.memory and test.cores:
            node = replace(node, memory=test.memory, cores=test.cores)
        return replace(node, is_local=False, cluster=self.settings.name)


class SavedClusters(WorkspaceRecord):
    file_name = "clusters.json"

    clusters: dict[str, SavedCluster] = {}

    def get(self, name: str) -> SavedCluster:
        if name not in self.clusters:
            raise NotFoundError(f"No cluster has the name '{name[:40]}'. Add it in Settings, or choose another.")
        return self.clusters[name]

    def find_machine(self, name: str | None, gpus: Sequence[Gpu]) -> Machine:
        """Returns a node of the cluster, or with no name this machine, which has these `gpus`."""
        return self.get(name).node() if name else Machine.local(gpus)


class RemoteJob(Record):
    """A job's folder on a cluster, and how far the job has come there. It is written before the cluster is touched.

    While its `state` is `submitted`, Slurm may be running it, whatever has become of the worker that follows it.
    """

    cluster: ClusterSettings  # As last used, so that its files can be deleted after the cluster was removed.
    name: str = Field(  # Of its folder and of its Slurm jobs.
        default_factory=lambda: REMOTE_FOLDER_PREFIX + secrets.token_hex(8),
        pattern=f"^{REMOTE_FOLDER_PREFIX}[0-9a-f]{{16}}$",
    )
    state: Literal["idle", "submitted", "finished"] = "idle"
    attempt: int = 0  # Each is submitted at most once. Resume starts a new one, and a requeued job does not.
    message: str = ""  # That of the outcome, once it has finished.

    @classmethod
    def load(cls, folder: JobFolder) -> Self | None:
        return cls.read(folder.path / _REMOTE_JOB_FILE)

    @staticmethod
    def forget(folder: JobFolder) -> None:
        (folder.path / _REMOTE_JOB_FILE).unlink(missing_ok=True)

    def save(self, folder: JobFolder) -> Self:
        self.write(folder.path / _REMOTE_JOB_FILE)
        return self

    def with_latest_settings(self, home: Path) -> Self:
        """Returns it with its cluster's settings as they are now, but for the folder, where its files stay."""
        if (saved := SavedClusters.load(home).clusters.get(self.cluster.name)) is None:
            return self
        return self.with_changes(cluster=saved.settings.model_copy(update={"folder": self.cluster.folder}))

    @property
    def path(self) -> str:
        return f"{self.cluster.folder.rstrip('/')}/{self.name}"
