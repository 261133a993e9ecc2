"""Saved Slurm clusters. `hardware.cluster` names one."""

import builtins
from typing import Any

from llm_studio.models.hardware import Machine
from llm_studio.records.clusters import SavedCluster, SavedClusters
from llm_studio.records.specs import ClusterTestSpec
from llm_studio.settings.clusters import ClusterSettings
from llm_studio.settings.config import Config
from llm_studio.settings.loading import validate_settings
from llm_studio.studio.descriptions import Job
from llm_studio.studio.resource import StudioResource


class Clusters(StudioResource):
    def add(self, name: str, **settings: Any) -> dict[str, Any]:
        """Saves a cluster, in place of any that has its name. Nothing is sent until it is tested or used."""
        cluster = validate_settings(ClusterSettings, {"name": name, **settings})
        with SavedClusters.editing(self._workspace.home) as saved:
            if not (known := saved.clusters.get(cluster.name)) or known.settings != cluster:
                saved.clusters[cluster.name] = SavedCluster(settings=cluster)
        self._log(f"saved the cluster {cluster.name}")
        return _describe(saved.get(cluster.name))

    def list(self) -> builtins.list[dict[str, Any]]:
        """Returns each one's settings, and the `findings` of its last test with them."""
        return [_describe(cluster) for cluster in self.load().clusters.values()]

    def test(self, name: str) -> Job:
        """Queue a small job on the cluster. It fails, or finishes with a message, if anything is missing or differs."""
        job = self._dispatcher.start(ClusterTestSpec(cluster=self.load().get(name).settings))
        return self._studio.jobs.get(job.id)

    def remove(self, name: str) -> None:
        """Forgets a cluster. Experiments that have begun there go on, and can still be resumed or deleted."""
        with SavedClusters.editing(self._workspace.home) as saved:
            saved.get(name)
            del saved.clusters[name]
        self._log(f"removed the cluster {name}")

    def load(self) -> SavedClusters:
        return SavedClusters.load(self._workspace.home)

    def machine(self, config: Config) -> Machine:
        """Returns the machine that the config would run on."""
        return self.find_machine(config.hardware.cluster)

    def find_machine(self, name: str | None) -> Machine:
        return self._studio.aliases.load().reserve_memory(self.load().find_machine(name, self._supervisor.gpus()))

    def latest_tests(self) -> dict[str, Job]:
        """Returns the latest test of each cluster, by its name."""
        latest = {spec.cluster.name: key for key, spec in reversed(self._dispatcher.specs(ClusterTestSpec).items())}
        return {name: self._studio.jobs.get(job_id) for name, job_id in latest.items()}


def _describe(cluster: SavedCluster) -> dict[str, Any]:
    findings = cluster.last_test and [finding.to_dict() for finding in cluster.last_test.findings]
    return cluster.settings.model_dump() | {"findings": findings}
