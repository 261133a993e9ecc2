"""The `llm-studio pairs` command."""

from pathlib import Path
from typing import Annotated

import typer

from .data import ColumnRoles, TableFile, print_findings
from .evaluate import MODEL_HELP, parse_settings
from .foreground import progress_bar, stop_on_signals
from .queue import Overrides
from .terminal import echo, warn


def pairs(
    file: TableFile,
    model: Annotated[str, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)],
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Where pairs.jsonl and the work so far go.")],
    columns: ColumnRoles = None,
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from what the folder holds.")] = False,
) -> None:
    """Make pairs from prompts, with no database. Try it first with --set pairs.prompts=10."""
    from llm_studio.pairing import standalone
    from llm_studio.pairing.summary import discard_text
    from llm_studio.records.pairs_folder import PairsFolder
    from llm_studio.utils.wording import pluralize

    from ..formatting import format_duration

    planned = standalone.plan(model, file, parse_settings(overrides, columns))
    for warning in planned.warnings:
        warn(f"Note: {warning}")
    folder = PairsFolder(output.expanduser().resolve())
    with stop_on_signals(folder), progress_bar(folder):
        summary = standalone.run_in_folder(planned, folder, resume=resume)
    counts = f"{pluralize(summary.pairs, 'pair')} from {pluralize(summary.prompts, 'prompt')}"
    echo(f"{counts}, by the method '{planned.plan.method}', in {folder.path / standalone.PAIRS}")
    echo(f"Train on them with the objective {planned.plan.objective}.")
    if summary.set_aside:
        echo(f"Discarded. {discard_text(summary)}")
    for note in summary.notes:
        echo(note)
    print_findings(summary.findings)
    if (outcome := folder.outcome()) and outcome.status == "stopped":
        echo(f"{outcome.message} Add --resume to go on.")
    elif remaining := summary.all_prompts - summary.prompts:
        duration_text = format_duration(summary.seconds_left or 0)
        echo(f"\nThe other {remaining:,} will take about {duration_text} at this pace, and less with a local model.")
        echo("For those, leave out pairs.prompts, and add --resume.")
