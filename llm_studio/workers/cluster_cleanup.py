"""Cancels a deleted job on its cluster, and removes its folder there."""

from llm_studio.engines.slurm import SlurmJob
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.specs import ClusterCleanupSpec


def run(spec: ClusterCleanupSpec, folder: JobFolder) -> Outcome:
    job = SlurmJob(spec.remote, folder)
    job.use_latest_settings()
    if spec.keeps_files:
        job.cancel_and_wait()
        return Outcome(status="finished")
    was_found, used = job.retrying(job.folder.has), spec.remote.cluster.host
    job.delete()
    if was_found or job.remote.cluster.host == used:
        return Outcome(status="finished")
    place = f"{spec.remote.path} on {used or 'this machine'}"
    return Outcome(status="failed", message=f"The cluster has another host now. Remove {place} yourself.")
