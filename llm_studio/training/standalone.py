"""Training in a folder of the user's choice, with no database."""

import os
from pathlib import Path
from typing import Any

from llm_studio.errors import InputError
from llm_studio.export.formats import FORMATS
from llm_studio.inference.model_names import has_changed
from llm_studio.judges.checks import check_judge, check_rules
from llm_studio.models.hardware import Machine, find_gpus
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.records.job_log import job_log, log
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config, flatten_config, with_overrides
from llm_studio.settings.loading import ConfigSource, load_config, read_config_values
from llm_studio.training import preflight
from llm_studio.training.launch import launch, run_rank
from llm_studio.training.survey import survey_model
from llm_studio.utils.wording import comma_list

# These may differ when a run is resumed: they do not change what is learnt.
_MAY_CHANGE_ON_RESUME = (
    *("name", "hardware.", "tracking.", "training.checkpoint_", "training.keep_checkpoints", "training.pause_at"),
    *("generation.", "judge.", "rules", "evaluation.prompts", "evaluation.task", "evaluation.length_is_wanted"),
)
# What a run writes. Its log is only ever added to.
_RUN_ENTRIES = (
    *("config.yaml", "run.json", "report.json", "outcome.json", "progress.json", "reference.json", "probes.json"),
    *("metrics.jsonl", "samples.jsonl", "held_out.jsonl", "adapter", "model", "checkpoints", "stop", *FORMATS),
    *(
        "answers.jsonl",
        "generations.jsonl",
        "checks.json",
        "rules.json",
        "judgements",
        "cards.jsonl",
        "history.json",
        "start_history.json",
        "training_keys.json",
    ),
)
_WRITTEN_BEFORE_TRAINING = ("config.yaml", "run.json", "rules.json", "outcome.json", "progress.json", "stop")


def train(config: ConfigSource, folder: str | Path, *, resume: bool = False) -> dict[str, Any] | None:
    """Run an experiment in `folder`, with no database or server, and return its report (None without held-out data).

    `config` is a Config, a dict or a YAML file. Under torchrun, every rank makes the same call.
    """
    run = RunFolder(Path(folder).expanduser().resolve())
    settings = preflight.with_adapter_settings(load_config(_with_stored_defaults(config, run) if resume else config))
    if cluster := settings.hardware.cluster:
        raise InputError(f"This trains here. To run on {cluster}, use submit; or else clear hardware.cluster.")
    preflight.check_extras(settings)
    hf_config, _ = fetch_model_config(model := ModelRef.from_settings(settings.model))
    preflight.check_hf_config(settings, hf_config)
    survey = survey_model(model)
    settings = preflight.with_learning_rate(settings, survey.parameters)
    if in_torchrun := "RANK" in os.environ:
        _check_torchrun(settings)
    if in_torchrun and os.environ["RANK"] != "0":
        run_rank(settings, run)
    else:
        machine = Machine.local(gpus := find_gpus())
        if not in_torchrun:
            preflight.check_devices(settings, machine)
        warnings = preflight.check_model(preflight.with_torchrun_size(settings), hf_config, survey, machine)
        warnings += check_judge(settings.judge) + check_rules(settings.rules, settings.judge)
        _check_folder(settings, run, resume)
        chosen = ",".join(gpus[index].uuid for index in settings.hardware.gpus) if gpus else ""
        _run_main_process(settings, run, warnings, {"CUDA_VISIBLE_DEVICES": chosen} if chosen else {})
    report = run.report()
    return report.to_dict() if report else None


def _check_torchrun(config: Config) -> None:
    asked, started = config.hardware, preflight.with_torchrun_size(config).hardware
    processes_agree = asked.processes in (1, started.processes) or asked.world_size == started.world_size
    if asked.gpus or not processes_agree or asked.nodes not in (1, started.nodes):
        raise InputError("torchrun decides the processes and their GPUs. Remove hardware.processes, gpus and nodes.")


def _run_main_process(config: Config, run: RunFolder, warnings: list[str], environment: dict[str, str]) -> None:
    with run.acquire_lock():
        run.reset()
        run.write_config(config)
        if config.rules:
            run.set_rules(config.rules)
        with job_log(run):
            for warning in warnings:
                log.warning(warning)
            run.finish(launch(config, run, environment))


def _with_stored_defaults(config: ConfigSource, run: RunFolder) -> dict[str, Any]:
    """Fills in the data, training and evaluation settings that were left out with those that the run began with."""
    values = read_config_values(config)
    if not run.metadata().data_hash:
        return values
    stored, given = _learning_settings(run.config()), flatten_config(values)
    left_out = [key for key in stored if key.startswith(("data.", "training.", "evaluation.")) and key not in given]
    if given.get("training.learning_rate") is None:
        left_out.append("training.learning_rate")
    return with_overrides(values, {key: stored[key] for key in left_out})


def _check_folder(config: Config, run: RunFolder, resume: bool) -> None:
    try:
        run.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {run.path}: {error.strerror}. Choose another.") from None
    has_begun = bool(run.metadata().data_hash)
    if has_begun and not resume:
        raise InputError(f"{run.path} already holds a run. Add --resume to go on with it, or choose another folder.")
    if has_begun:
        old, new = _learning_settings(run.config()), _learning_settings(config)
        changed = [key for key in old | new if old.get(key) != new.get(key)]
        if changed and not (set(changed) <= {"model.name", "model.adapter"} and _has_same_weights(config, run)):
            raise InputError(
                f"A resumed run must keep its settings, but {comma_list(changed)} changed. Use a new folder."
            )
        return
    # An attempt that failed before it began has left its lock and its config, and nothing of worth.
    leftovers = _WRITTEN_BEFORE_TRAINING if run.has_lock_file() else ()
    if taken := [name for name in _RUN_ENTRIES if name not in leftovers and (run.path / name).exists()]:
        raise InputError(
            f"{run.path} holds files that a run would replace: {comma_list(taken)}. Choose an empty folder."
        )


def _has_same_weights(config: Config, run: RunFolder) -> bool:
    """Returns whether the model is a copy of the one that the run began with."""
    return not has_changed(ModelRef.from_settings(config.model), str(run.metadata().model_hash))


def _learning_settings(config: Config) -> dict[str, object]:
    settings = flatten_config(config.model_dump()) | {"training.learning_rate": config.learning_rate}
    return {key: value for key, value in settings.items() if not key.startswith(_MAY_CHANGE_ON_RESUME)}
