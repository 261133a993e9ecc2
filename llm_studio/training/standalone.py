"""Training in a folder of the user's choice, with no database."""

import os
from pathlib import Path
from typing import Any

from llm_studio.errors import InputError
from llm_studio.models.description import describe_model
from llm_studio.models.hardware import find_gpus
from llm_studio.records.job_log import job_log, log
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config, flattened
from llm_studio.settings.loading import ConfigSource, load_config
from llm_studio.training.launch import launch, run_rank
from llm_studio.training.preflight import check_devices, check_model, check_trackers, with_adapter_settings
from llm_studio.wording import listed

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
        run_rank(settings, run)
        return run.report()
    gpus = find_gpus()
    if not in_torchrun:
        check_devices(settings, gpus)
    warnings = check_model(settings, describe_model(settings.model)[0], gpus)
    _check_folder(settings, run, resume)
    with run.claim():
        run.reset()
        run.write_config(settings)
        with job_log(run):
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
