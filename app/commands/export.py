"""`llm-studio export`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from llm_studio.errors import InputError

from .queue import open_studio
from .terminal import say, warn

if TYPE_CHECKING:
    from llm_studio.records.run_folder import RunFolder


Run = Annotated[str, typer.Argument(metavar="FOLDER_OR_ID", help="A run folder, or an experiment's id.")]


class Format(StrEnum):
    adapter = "adapter"
    merged = "merged"


def export(
    run: Run,
    output: Annotated[Path, typer.Option(metavar="PATH", help="A new folder, or a file that ends in .zip.")],
    format: Annotated[
        Format, typer.Option(help="The LoRA adapter, or a whole model with it merged in.")
    ] = Format.adapter,
) -> None:
    """Export a run's verified weights."""
    from llm_studio.export import bundle

    folder = run_folder_at(run)
    if folder is None:
        exports = open_studio().exports
        exports.save(int(run), output, format.value)
        warn(bundle.describe_verification(exports.status(int(run))[format.value]))
    else:
        if folder.alive():
            raise InputError("The run has not ended. Let it finish, or stop it.")
        bundle.check_target(output)
        if format == Format.merged and not folder.merged.is_dir():
            from llm_studio.workers.__main__ import merge

            merge(folder)
        source = bundle.require_verified(folder.merged if format == Format.merged else folder.require_weights())
        bundle.save(source, output)
        warn(bundle.describe_verification(bundle.verification(source)))
    say(str(output))


def run_folder_at(run: str) -> "RunFolder | None":
    """None for an experiment's id."""
    from llm_studio.records.run_folder import RunFolder

    folder = RunFolder(Path(run).expanduser().resolve())
    if folder.config_file.is_file():
        return folder
    if not run.isdecimal():
        raise InputError(f"{run} is neither a run folder nor an experiment's id. See `llm-studio list`.")
    return None
