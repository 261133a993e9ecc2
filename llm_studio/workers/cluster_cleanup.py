"""Cancels a deleted job on its cluster, and removes its folder there."""

from llm_studio.engines.slurm import SlurmJob
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.specs import ClusterCleanupSpec
from llm_studio.utils.files import default_home


def run(spec: ClusterCleanupSpec, folder: JobFolder) -> Outcome:
    SlurmJob(spec.remote.with_latest_settings(default_home()), folder).delete()
    return Outcome(status="finished")
