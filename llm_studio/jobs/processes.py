"""Starting, finding and killing a job's processes. They outlive whoever started them."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from llm_studio.errors import RunError
from llm_studio.jobs.devices import CPU
from llm_studio.records.job_folder import JobFolder
from llm_studio.store.workspace import Workspace
from llm_studio.utils.fork_server import JOB_VARIABLE, get_job_tag
from llm_studio.utils.subprocesses import start_process


def build_environment(workspace: Workspace) -> dict[str, str]:
    """Returns the environment of a process that works for the workspace. It has the Hub token, not the login token."""
    withheld = ("LLM_STUDIO_TOKEN", "RANK", JOB_VARIABLE)
    environment = {name: value for name, value in os.environ.items() if name not in withheld}
    environment["LLM_STUDIO_HOME"] = str(workspace.home)
    if token := workspace.secret("hub_token"):
        environment["HF_TOKEN"] = token
    return environment


def start_worker(workspace: Workspace, folder: JobFolder, devices: list[str]) -> None:
    """Starts a job's worker. It inherits the folder's lock, so there is no moment when it runs and the lock is free."""
    environment = build_environment(workspace) | {JOB_VARIABLE: str(folder.path)}
    # Without one, the job keeps what this process sees: a GPU that NVML does not know of must not be hidden.
    if gpus := [device for device in devices if device != CPU]:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    with folder.acquire_lock() as lock:
        worker = start_process("llm_studio.workers.__main__", [folder.path], environment, log=folder.log, lock=lock)
        folder.record_pid(worker.pid)


def find_job_processes(folder: JobFolder) -> list[psutil.Process]:
    """Returns the job's worker and all that it has started, whatever has become of their parents or of the folder."""
    job, found = str(folder.path), []
    tag = get_job_tag(job)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(JOB_VARIABLE) == job or tag in str(Path(f"/proc/{process.pid}/fd/0").readlink()):
                found.append(process)
    return found


def kill_processes(found: Iterable[psutil.Process]) -> None:
    for process in found:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def kill_job(folder: JobFolder) -> None:
    """Kills the job's processes, and returns once the last is gone."""
    deadline = time.monotonic() + 20
    while (found := find_job_processes(folder)) or folder.is_alive():
        kill_processes(found)
        if time.monotonic() > deadline:
            raise RunError("The job's processes have not ended yet. Try again in a moment.")
        time.sleep(0.05)
