"""The `llm-studio train` command."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from .bundles import PlanFor
from .foreground import print_report, progress_bar, stop_on_signals
from .queue import ConfigFile, Overrides
from .terminal import echo


def train(
    config: ConfigFile,
    output: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The run folder to write. Default: run, beside CONFIG.")
    ] = None,
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's last checkpoint.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check all with no weights, and print the plan.")] = False,
    plan_for: PlanFor = None,
) -> None:
    """Run an experiment here and now, with no database and no server. Ctrl-C saves a checkpoint and stops."""
    import llm_studio
    from llm_studio.bundles.contents import RUN_FOLDER
    from llm_studio.records.run_folder import RunFolder
    from llm_studio.records.verification import describe_verification, load_verification
    from llm_studio.settings.loading import load_config

    if plan_for is not None and not dry_run:
        raise typer.BadParameter("--plan-for needs --dry-run.")
    if dry_run and resume:
        raise typer.BadParameter("--dry-run plans a new run, so it takes no --resume.")
    settings = load_config(config, overrides or [])
    if dry_run:
        echo(json.dumps(llm_studio.dry_run(settings, plan_for=plan_for), indent=2))
        return
    run = RunFolder((output or config.parent / RUN_FOLDER).expanduser().resolve())
    is_main = os.environ.get("RANK", "0") == "0"
    with stop_on_signals(run), progress_bar(run, lambda: run.metadata().notes, enabled=is_main):
        llm_studio.train(settings, run.path, resume=resume)
    if not is_main:
        return
    if (outcome := run.outcome()) and outcome.message:
        echo(outcome.message + (" Add --resume to go on." if outcome.status == "stopped" else ""))
    if report := run.report():
        print_report(report)
    if weights := run.weights_folder():
        echo(f"The weights are in {weights}\n{describe_verification(load_verification(weights))}")
