"""The commands on the studio's experiments and jobs. They work with or without a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .terminal import echo, warn

if TYPE_CHECKING:
    from llm_studio.studio import Studio

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML file of settings.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
ExperimentId = Annotated[int, typer.Argument(metavar="ID", help="An experiment's id, as `list` shows it.")]


def open_studio() -> "Studio":
    from llm_studio.studio import Studio

    return Studio()


def submit(
    config: ConfigFile,
    overrides: Overrides = None,
    sweep: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help="Queue a run for each value.")] = None,
    sft_first: Annotated[bool, typer.Option("--sft-first", help="Run SFT first, and go on from its weights.")] = False,
    sft_data: Annotated[
        str | None, typer.Option(metavar="FILE", help="SFT's table, if not the chosen answers.")
    ] = None,
    sft_set: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Change one of SFT's settings.")
    ] = None,
) -> None:
    """Queue an experiment, and print its id. With --sft-first, that is the id of the SFT stage."""
    from llm_studio.settings.config import ReadingSettings, with_overrides
    from llm_studio.settings.loading import load_config, parse_override

    settings = load_config(config, overrides or [])
    grid = dict(parse_override(text.replace("=", "=[", 1) + "]" if "=" in text else text) for text in sweep or [])
    if (sft_data or sft_set) and not sft_first:
        raise typer.BadParameter("--sft-data and --sft-set need --sft-first.")
    studio = open_studio()
    if sft_first:
        sft, sft_dataset = with_overrides({}, dict(map(parse_override, sft_set or []))), None
        if sft_data:
            data = sft["data"] if isinstance(sft.get("data"), dict) else {}
            reading = {key: data.pop(key) for key in ReadingSettings.model_fields if key in data}
            sft_dataset = studio.datasets.add(sft_data, **reading)
        submission = studio.stages.plan(settings, None, grid, sft, sft_dataset)
    else:
        submission = studio.submissions.plan(settings, None, grid)
    for warning in submission.warnings:
        warn(f"Warning: {warning}")
    for experiment_id in studio.submissions.submit(submission):
        print(experiment_id)


def list_experiments() -> None:
    """List the studio's experiments."""
    from ..formatting import display_status, format_conclusion, format_status

    echo(f"{'ID':>4}  {'STATUS':<9} {'NAME':<44} DETAIL")
    for run in reversed(open_studio().experiments.list()):
        detail = run.problem or " ".join(text for text in (format_conclusion(run), format_status(run)) if text)
        echo(f"{run.id:>4}  {display_status(run):<9} {run.name:<44} {detail}")


def stop(experiment_id: ExperimentId) -> None:
    """Stop an experiment. A running one saves a checkpoint first."""
    experiments = open_studio().experiments
    experiments.stop(experiment_id)
    if (experiment := experiments.get(experiment_id)).active:
        warn(f"Experiment {experiment_id} is stopping. To end it unsaved: llm-studio cancel {experiment.job_id} --now")
    else:
        warn(f"Experiment {experiment_id} is {experiment.status}.")


def resume(experiment_id: ExperimentId) -> None:
    """Queue a stopped or failed experiment again, to go on from its last checkpoint."""
    open_studio().experiments.resume(experiment_id)
    warn(f"Experiment {experiment_id} is queued.")


def delete(experiment_id: ExperimentId) -> None:
    """Move an experiment, with its weights, to the trash."""
    experiments = open_studio().experiments
    dependents = experiments.describe_dependents(experiment_id)
    experiments.delete(experiment_id)
    warn(f"Experiment {experiment_id} is in the trash{', with ' if dependents else ''}{', '.join(dependents)}.")


def jobs(job_id: Annotated[int | None, typer.Argument(metavar="[JOB]", help="Print this job's log.")] = None) -> None:
    """List running and waiting jobs in the order in which they will run, and then the last to end."""
    from ..formatting import display_status, format_status

    studio = open_studio()
    if job_id is not None:
        echo(studio.jobs.log(job_id), end="")
        return
    echo(f"{'JOB':>4}  {'STATUS':<9} {'EXPERIMENT':>10}  {'WORK':<36} DETAIL")
    for job in studio.jobs.list(ended=10):
        echo(
            f"{job.id:>4}  {display_status(job):<9} {job.experiment_id or '':>10}  {job.title:<36} {format_status(job)}"
        )


def cancel(
    job_id: Annotated[int, typer.Argument(metavar="JOB", help="A job's id, as `jobs` shows it.")],
    now: Annotated[bool, typer.Option("--now", help="End training at once, at its last checkpoint.")] = False,
) -> None:
    """Cancel a job of any kind."""
    studio = open_studio()
    studio.jobs.cancel(job_id, now=now)
    job = studio.jobs.get(job_id)
    warn(f"Job {job_id} is {'stopping' if job.active else job.status}.")


def free() -> None:
    """Empty the trash, and delete finished runs' checkpoints, merged models, GGUF files, caches and old uploads."""
    from ..formatting import format_bytes

    echo(f"Freed {format_bytes(open_studio().disk.free())}.")
