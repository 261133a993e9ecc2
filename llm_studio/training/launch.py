"""Training in one folder with no database: in this process, or in several under torchrun."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from llm_studio.errors import InputError, RunError, listed
from llm_studio.models.hardware import find_gpus
from llm_studio.records.job_log import Interrupted, log, reporting
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config, flattened
from llm_studio.settings.loading import ConfigSource, load_config
from llm_studio.training.preflight import (
    check_devices,
    check_model,
    check_trackers,
    describe_model,
    with_adapter_settings,
)

_LAUNCHER = "LLM_STUDIO_LAUNCHER_PID"
# These may differ when a run is resumed: they do not change what is learnt.
_FREE_ON_RESUME = ("name", "hardware.", "tracking.", "training.checkpoint_", "training.keep_checkpoints")


def train(config: ConfigSource, folder: str | Path, *, resume: bool = False) -> dict[str, Any] | None:
    """Run an experiment in `folder`, with no database or server, and return its report (None without held-out data).

    `config` is a Config, a dict or a YAML file. Under torchrun, every rank makes the same call.
    """
    settings, run = with_adapter_settings(load_config(config)), RunFolder(Path(folder).expanduser().resolve())
    check_trackers(settings)
    in_torchrun = "RANK" in os.environ
    launched = ("1", os.environ.get("WORLD_SIZE"), os.environ.get("LOCAL_WORLD_SIZE"))
    if in_torchrun and (settings.hardware.gpus or str(settings.hardware.processes) not in launched):
        raise InputError("torchrun decides the processes and their GPUs. Remove hardware.processes and hardware.gpus.")
    if in_torchrun and os.environ["RANK"] != "0":
        _run_rank(settings, run)
        return run.report()
    gpus = find_gpus()
    if not in_torchrun:
        check_devices(settings, gpus)
    warnings = check_model(settings, describe_model(settings.model)[0], gpus)
    _check_folder(settings, run, resume)
    with run.claim():
        run.reset()
        run.write_config(settings)
        with reporting(run):
            for warning in warnings:
                log.warning(warning)
            chosen = ",".join(gpus[index].uuid for index in settings.hardware.gpus) if gpus else ""
            launch(settings, run, {"CUDA_VISIBLE_DEVICES": chosen} if chosen else {})
    return run.report()


def _check_folder(config: Config, run: RunFolder, resume: bool) -> None:
    try:
        run.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {run.path}: {error.strerror}. Choose another.") from None
    has_begun = "data_hash" in run.facts()
    if has_begun and not resume:
        raise InputError(f"{run.path} already holds a run. Add --resume to go on with it, or choose another folder.")
    ours = (run.path / "job.lock").exists() or has_begun
    if not ours and any((run.path / name).exists() for name in ("config.yaml", "adapter", "model", "checkpoints")):
        raise InputError(f"{run.path} holds files that a run would replace. Choose an empty folder.")
    if has_begun:
        old, new = (
            flattened(each.model_dump()) | {"training.learning_rate": each.learning_rate}
            for each in (run.config(), config)
        )
        if changed := [k for k in old | new if old.get(k) != new.get(k) and not k.startswith(_FREE_ON_RESUME)]:
            raise InputError(f"A resumed run must keep its settings, but {listed(changed)} changed. Use a new folder.")


def launch(config: Config, run: RunFolder, environment: dict[str, str]) -> None:
    processes = config.hardware.processes
    if "RANK" in os.environ or (processes == 1 and not environment):
        _run_rank(config, run)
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


def _run_rank(config: Config, run: RunFolder) -> None:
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
        _run_rank(run.config(), run)
