"""Starting a run's processes: this one, or several under torchrun."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from llm_studio.errors import InputError, RunError
from llm_studio.records.job_log import Interrupted, log
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config

_LAUNCHER = "LLM_STUDIO_LAUNCHER_PID"


def launch(config: Config, run: RunFolder, environment: dict[str, str]) -> None:
    processes = config.hardware.processes
    if "RANK" in os.environ or (processes == 1 and not environment):
        run_rank(config, run)
        return
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"]
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, (os.cpu_count() or 1) // processes))
    with run.log.open("ab") as output:
        subprocess.run(
            [sys.executable, "-P", "-m", *launcher, "-m", "llm_studio.workers", "rank", str(run.path)],
            start_new_session=True,  # Ctrl-C must reach this process alone, which then asks the ranks to stop.
            env=os.environ
            | environment
            | {"OMP_NUM_THREADS": threads, "PYTHONSAFEPATH": "1", _LAUNCHER: str(os.getpid())},
            stdout=output,
            stderr=output,
            check=False,
        )
    if (outcome := run.outcome()) is None:
        cause = f" The others reported: {error}" if (error := run.disconnection()) else ""
        raise Interrupted(f"A training process was killed. Resume the run to go on from its last checkpoint.{cause}")
    if outcome["status"] == "failed":
        raise (InputError if outcome.get("input_error") else RunError)(outcome["message"])


def run_rank(config: Config, run: RunFolder) -> None:
    from llm_studio.training.experiment import run_experiment

    status, message = run_experiment(config, run)
    if os.environ.get("RANK", "0") == "0":
        log.info(message or "Finished.")
        run.finish(status, message)


def run_launched_rank(path: Path) -> None:
    """torchrun gives each rank a session of its own, so a rank must notice for itself that its launcher is gone."""
    launcher = int(os.environ[_LAUNCHER])

    def leave_if_orphaned() -> None:
        with suppress(psutil.Error):
            if psutil.Process(os.getppid()).ppid() == launcher:
                return
        os._exit(1)

    def watch() -> None:
        while True:
            time.sleep(0.2)
            leave_if_orphaned()

    leave_if_orphaned()
    threading.Thread(target=watch, daemon=True).start()
    run = RunFolder(path)
    with run.joined():
        run_rank(run.config(), run)
