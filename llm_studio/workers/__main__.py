"""A job's process. It works in one folder, and never opens the database."""

import sys
from collections.abc import Callable
from pathlib import Path

from llm_studio.errors import InputError, RunError
from llm_studio.files import read_json
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.job_log import job_log
from llm_studio.records.mailbox import Mailbox
from llm_studio.records.run_folder import RunFolder
from llm_studio.training.launch import launch, run_launched_rank


def merge(run: RunFolder) -> None:
    import torch

    from llm_studio.export import weights
    from llm_studio.models.runtime import pick_device

    weights.merge(run, torch.device(pick_device(run.config().hardware.model_copy(update={"gpus": []}))))


def _experiment(path: Path) -> None:
    run = RunFolder(path)
    launch(run.config(), run, {})


def _merge(path: Path) -> None:
    job = JobFolder(path)
    job.write_progress("Merging the adapter into the model, and verifying the result")
    merge(RunFolder(Path(read_json(path / "task.json")["run"])))
    job.finish("finished")


def _push(path: Path) -> None:
    from llm_studio.export.bundle import push

    job, task = JobFolder(path), read_json(path / "task.json")
    job.write_progress("Uploading to the Hub")
    job.finish("finished", push(Path(task["folder"]), task["repository"], private=task["private"]))


def _chat(path: Path) -> None:
    from llm_studio.generation.chat import serve_chat

    mailbox, task = Mailbox(path), read_json(path / "task.json")
    serve_chat(RunFolder(Path(task["run"])), mailbox, task["idle_seconds"])
    mailbox.finish("finished")


_JOBS: dict[str, Callable[[Path], None]] = {
    "train": _experiment,
    "rank": run_launched_rank,
    "merge": _merge,
    "push": _push,
    "chat": _chat,
}

if __name__ == "__main__":
    # The supervisor has claimed the folder, and this process has inherited the claim.
    try:
        with job_log(JobFolder(Path(sys.argv[2]))):
            _JOBS[sys.argv[1]](Path(sys.argv[2]))
    except (InputError, RunError):
        sys.exit(1)
