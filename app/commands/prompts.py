"""The `llm-studio prompts` command."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from .data import ColumnRoles, TableFile
from .evaluate import MODEL_HELP, parse_settings
from .foreground import progress_bar, stop_on_signals
from .queue import Overrides
from .terminal import echo, warn


def prompts(
    file: TableFile,
    model: Annotated[str, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)],
    count: Annotated[int, typer.Option(metavar="N", help="How many new prompts to write.")],
    output: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="A new file, for the new prompts alone.")],
    description: Annotated[str | None, typer.Option(help="Who asks, and about what.")] = None,
    columns: ColumnRoles = None,
    overrides: Overrides = None,
) -> None:
    """Have a model write more prompts like those of a table, with no database."""
    from llm_studio.errors import InputError
    from llm_studio.inference.model_names import resolve_model
    from llm_studio.inference.prompts import PromptSet
    from llm_studio.prompt_generation.job import run_prompts_job
    from llm_studio.prompt_generation.plan import endpoint_notices, plan_prompts
    from llm_studio.records.prompts_folder import PromptsFolder
    from llm_studio.settings.loading import load_prompts_config
    from llm_studio.utils.files import default_home, link_or_copy

    if (output := output.expanduser().resolve()).exists() or output.suffix != ".jsonl":
        raise InputError(f"{output} must be a new file whose name ends in .jsonl.")
    given = {"prompts.count": count} | ({"prompts.description": description} if description else {})
    config = load_prompts_config(parse_settings(overrides, columns) | given)
    data = PromptSet.read(file, config.data)
    plan = plan_prompts(resolve_model(model, default_home(), config.model), data, config)
    for note in [*data.notes, *endpoint_notices(plan)]:
        warn(f"Note: {note}")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        plan.write((folder := PromptsFolder(Path(scratch))).plan_file)
        try:
            with stop_on_signals(folder), progress_bar(folder):
                outcome = run_prompts_job(folder)
        finally:
            if folder.prompts_file.exists() and folder.prompts_file.stat().st_size:
                link_or_copy(folder.prompts_file, output)
    echo(f"{outcome.message} They are in {output}" if output.exists() else outcome.message)
