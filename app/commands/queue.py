"""`llm-studio submit`, `list`, `stop` and `resume`: the studio's queue, with or without a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .terminal import say, warn

if TYPE_CHECKING:
    from llm_studio.studio import ServedStudio

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML file of settings.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
Id = Annotated[int, typer.Argument(metavar="ID", help="An experiment's id, as `list` shows it.")]


def open_studio() -> "ServedStudio":
    from llm_studio.studio import ServedStudio

    return ServedStudio()


def submit(
    config: ConfigFile,
    overrides: Overrides = None,
    sweep: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help="Queue a run for each value.")] = None,
) -> None:
    """Queue an experiment, and print its id."""
    from llm_studio.settings.loading import assignment, load_config

    settings = load_config(config, overrides or [])
    grid = dict(assignment(text.replace("=", "=[", 1) + "]" * ("=" in text)) for text in sweep or [])
    submissions = open_studio().submissions
    submission = submissions.plan(settings, None, grid)
    for warning in submission.warnings:
        warn(f"Warning: {warning}")
    for experiment_id in submissions.queue(submission):
        print(experiment_id)


def list_experiments() -> None:
    """List the studio's experiments."""
    from ..phrases import result_text, status_text

    say(f"{'ID':>4}  {'STATUS':<9} {'NAME':<44} DETAIL")
    for each in reversed(open_studio().experiments.list()):
        detail = status_text(each) if each.active else " ".join(filter(None, [result_text(each), each.message]))
        say(f"{each.id:>4}  {each.status:<9} {each.name:<44} {detail}")


def stop(experiment_id: Id) -> None:
    """Stop an experiment. A running one saves a checkpoint first."""
    open_studio().experiments.stop(experiment_id)
    warn(f"Experiment {experiment_id} is stopping.")


def resume(experiment_id: Id) -> None:
    """Queue a stopped or failed experiment again, to go on from its last checkpoint."""
    open_studio().experiments.resume(experiment_id)
    warn(f"Experiment {experiment_id} is queued.")
