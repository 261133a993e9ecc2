"""The test of a cluster: a small job, and what it shows to be missing or of another version."""

from collections.abc import Iterator
from functools import partial

from pydantic import ValidationError

from llm_studio.bundles.contents import JOB_SCRIPT
from llm_studio.engines.batch_job import BatchStatus, RefusedError
from llm_studio.engines.installation import PACKAGES, Installation, describe_installation
from llm_studio.engines.shell import CommandError, UnreachableError
from llm_studio.engines.slurm import SlurmJob
from llm_studio.models.hardware import GIB, Machine
from llm_studio.records.clusters import ClusterFinding, ClusterTest, RemoteJob
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import PENDING
from llm_studio.records.reporter import StopRequested
from llm_studio.settings.clusters import ClusterSettings, parse_cards, parse_time_limit
from llm_studio.settings.config import HardwareSettings
from llm_studio.utils.wording import comma_list, truncate

_SCRIPT = """#!/bin/bash
trap '' USR1  # The warning of the time limit, which comes at once for so short a job.
folder=$PWD
{setup}
llm-studio doctor --json > "$folder/node.json"
"""
_TIME_LIMIT_MINUTES, _MAX_TRIES = 10, 6
_SSH_REMEDY = "The studio gives no password and accepts no new host key, so 'ssh {}' must log in with no question."
_ok, _warning, _problem = (partial(ClusterFinding, level=level) for level in ("ok", "warning", "problem"))


def run_cluster_test(cluster: ClusterSettings, folder: JobFolder) -> ClusterTest:
    job = SlurmJob(RemoteJob.load(folder) or RemoteJob(cluster=cluster), folder, max_tries=_MAX_TRIES)
    try:
        missing = job.retrying(partial(job.find_missing_programs, "torchrun"), tries=2)
    except UnreachableError as error:
        return _failed(f"{error} {_SSH_REMEDY.format(cluster.host)}")
    except CommandError as error:
        return _failed(f"The set-up commands ended the shell: {error}")
    if missing:
        output = job.folder.shell.run_setup()
        said = f" They printed: {truncate(output, 400)}" if output else ""
        return _failed(f"After the set-up commands, the login node has no {comma_list(missing)}.{said}")
    try:
        job.retrying(job.status, tries=2)
        try:
            return _run_job(job)
        finally:
            job.delete()
            RemoteJob.forget(folder)
    except (RefusedError, UnreachableError) as error:
        return _failed(str(error))
    except CommandError as error:
        return _failed(f"On the login node: {error}")


def _run_job(job: SlurmJob) -> ClusterTest:
    cluster = job.remote.cluster
    hardware = cluster.resolve_device(HardwareSettings())
    job.remote.save(job.local)
    job.retrying(partial(job.folder.upload, {JOB_SCRIPT: _SCRIPT.format(setup=cluster.setup).encode()}))
    job.remote = job.remote.with_changes(state="submitted", attempt=1).save(job.local)
    minutes = min(_TIME_LIMIT_MINUTES, parse_time_limit(cluster.time_limit) // 60)
    job.retrying(partial(job.submit, hardware, time_limit=str(minutes)))

    def poll(status: BatchStatus) -> bool:
        job.report(phase="" if status.is_running else PENDING, cluster_status=status.description)
        if job.local.stop_requested():
            raise StopRequested
        return False

    status, (reply, output) = job.follow(poll), job.retrying(lambda: (job.folder.read("node.json"), job.read_log()))
    try:
        node = Installation.model_validate_json(reply)
    except ValidationError:
        if "--json" in output:
            return _failed("The cluster's llm-studio is an earlier version. Install this one there.")
        cause = truncate(" ".join(output[-600:].split()), 600) or "It left no log, so the node may not see the folder."
        return _failed(f"The test job gave no result. {status.description}. {cause}")
    findings = [_ok(text="A job ran, and its node sees the working folder."), *_compare_versions(node)]
    if (limit := job.retrying(job.find_max_time)) and parse_time_limit(limit) < parse_time_limit(cluster.time_limit):
        findings.append(
            _warning(text=f"The partition allows {limit}, so a job may wait for ever. Lower the time limit.")
        )
    return ClusterTest(findings=[*findings, _check_device(node, cluster)], memory=node.memory, cores=node.cores)


def _compare_versions(node: Installation) -> Iterator[ClusterFinding]:
    own = describe_installation(with_device=False)
    if node.source_hash == own.source_hash:
        yield _ok(text="Its llm-studio has the same code as this one.")
    else:
        yield _warning(text="Its llm-studio is another version: the code differs. Install this one there.")
    for name in PACKAGES:
        # A suffix such as +cpu names the build, which should differ.
        theirs, ours = (each.versions.get(name, "").partition("+")[0] for each in (node, own))
        if not theirs:
            yield _problem(text=f"{name} is not installed on the cluster.")
        elif theirs != ours:
            yield _warning(text=f"{name} is {theirs} on the cluster, and {ours} here.")


def _check_device(node: Installation, cluster: ClusterSettings) -> ClusterFinding:
    found = Machine(node.gpus, node.memory, node.cores).describe()
    if node.device_error:
        return _problem(text=node.device_error)
    if not cluster.cards:
        return _ok(text=f"No cards are set, so it trains on CPUs. The node has {node.memory / GIB:.0f} GiB.")
    if node.device != "cuda":
        return _problem(
            text="The job asked for a GPU, and torch found none. Check the partition and the build of torch."
        )
    stated = parse_cards(cluster.cards).gib
    if node.gpus and abs(node.gpus[0].memory / GIB - stated) > 0.1 * stated:
        return _warning(text=f"Its cards are set to {stated:g} GB, but the job had: {found}. Correct them.")
    return _ok(text=f"torch can use the GPU. The job had: {found}.")


def _failed(text: str) -> ClusterTest:
    return ClusterTest(findings=[_problem(text=text)])
