"""The commands for training on another machine: `bundle`, `fetch` and `import-run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from .queue import ConfigFile, Overrides, open_studio
from .terminal import echo, warn

PlanFor = Annotated[str | None, typer.Option(metavar="CARDS", help="Another machine's cards: 4x80 is 4 of 80 GB.")]


def bundle(
    config: ConfigFile,
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to write, or a name that ends in .zip.")],
    overrides: Overrides = None,
    plan_for: PlanFor = None,
) -> None:
    """Write a folder that trains on any machine: config.yaml, the data, any local model, and job.sbatch."""
    from llm_studio.settings.loading import load_config

    for warning in open_studio().bundles.save(load_config(config, overrides or []), output, plan_for=plan_for):
        warn(f"Warning: {warning}")
    echo(f"The bundle is in {output}. There, run 'llm-studio train config.yaml' or 'sbatch job.sbatch'.")


def fetch(config: ConfigFile) -> None:
    """Download every Hub model that a config needs, so that it trains on a node with no network."""
    from huggingface_hub.utils import disable_progress_bars

    from llm_studio.bundles.downloads import download_models
    from llm_studio.settings.loading import load_config
    from llm_studio.training.preflight import check_extras

    if not sys.stderr.isatty():
        disable_progress_bars()
    check_extras(settings := load_config(config))
    for name in download_models(settings):
        echo(name)


def import_run(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A trained bundle, a run folder, or a zip of one.")],
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Keep the run's trust_remote_code, and its model's code.")
    ] = False,
) -> None:
    """Make an experiment of a run that was trained elsewhere, and print its id."""
    experiment = open_studio().bundles.import_run(folder, trust_remote_code=trust_remote_code)
    print(experiment.id)
