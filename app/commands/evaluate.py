"""The `llm-studio evaluate` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .data import ColumnRoles
from .foreground import print_report, progress_bar, stop_on_signals
from .queue import Overrides
from .terminal import echo, warn

MODEL_HELP = "A run folder, an experiment's id, a model or adapter folder, a Hub name, or ENDPOINT#MODEL."


def evaluate(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    data: Annotated[
        str, typer.Option(metavar="FILE", help="A table, which may hold prompts alone; or hf://OWNER/NAME.")
    ],
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the report and the answers go.")],
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="Compare with this, and not its start.")] = None,
    columns: ColumnRoles = None,
    overrides: Overrides = None,
) -> None:
    """Compare two models' answers, with no database. The same command goes on after a stop or a failure."""
    from llm_studio.evaluation import standalone
    from llm_studio.records.evaluation_folder import EvaluationFolder

    planned = standalone.plan(model, data, against, parse_settings(overrides, columns))
    for warning in planned.warnings:
        warn(f"Note: {warning}")
    folder = EvaluationFolder(output.expanduser().resolve())
    with stop_on_signals(folder), progress_bar(folder):
        standalone.run_in_folder(planned, folder)
    if (outcome := folder.outcome()) and outcome.status == "stopped":
        echo(f"{outcome.message} The same command goes on.")
    if report := folder.report():
        print_report(report)
        echo(f"Read the answers in {folder.path / 'report.html'}")


def parse_settings(overrides: list[str] | None, columns: list[str] | None) -> dict[str, Any]:
    """Returns the settings that --set and --map give, by dotted key."""
    from llm_studio.data.column_mapping import parse_assignments
    from llm_studio.settings.loading import parse_override

    mapped = {f"data.columns.{role}": names for role, names in parse_assignments(columns or []).items()}
    return dict(map(parse_override, overrides or [])) | mapped
