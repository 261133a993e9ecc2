"""The `llm-studio export` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from llm_studio.errors import InputError

from .queue import open_studio
from .terminal import echo, warn

if TYPE_CHECKING:
    from llm_studio.records.run_folder import RunFolder

_FORMAT_HELP = (
    "adapter: the trained weights. merged: a whole model with them merged in. "
    "gguf, gguf-q8_0, gguf-q4_k_m: one file for llama.cpp and Ollama, in 16, 8 or 4 bits."
)


def export(
    run: Annotated[str, typer.Argument(metavar="FOLDER_OR_ID", help="A run folder, or an experiment's id.")],
    output: Annotated[Path, typer.Option(metavar="PATH", help="A new folder, or a file that ends in .zip.")],
    format: Annotated[str, typer.Option(help=_FORMAT_HELP)] = "adapter",
    strength: Annotated[float, typer.Option(help="Scale what a LoRA run learnt: 0.5 is half as strong.")] = 1.0,
) -> None:
    """Export a run's verified weights."""
    from llm_studio.export import archive
    from llm_studio.export.formats import require_verified_export

    archive.check_target(output)
    if folder := find_run_folder(run):
        _export_folder(folder, output, format, strength)
    elif run.isdecimal():
        studio, experiment_id = open_studio(), int(run)
        if strength != 1:  # One that was evaluated has its results in its model card.
            tried = (each for each in studio.strengths.results(experiment_id) if each.status == "finished")
            if (found := next((each for each in tried if each.strength == strength), None)) is None:
                _export_folder(studio.run_folder(experiment_id), output, format, strength)
                return
            experiment_id = found.experiment_id
        studio.exports.save(experiment_id, output, format)
        _report(require_verified_export(studio.run_folder(experiment_id), format), output)
    else:
        raise InputError(f"{run} is neither a run folder nor an experiment's id. See `llm-studio list`.")


def _export_folder(run: "RunFolder", output: Path, format: str, strength: float) -> None:
    from llm_studio.export import archive
    from llm_studio.export.formats import FORMATS, must_be_made, require_verified_export

    if run.is_alive():
        raise InputError("The run has not ended. Let it finish, or stop it.")
    with ExitStack() as stack:
        if strength != 1:
            from llm_studio.training.strength import scaled_copy

            run = stack.enter_context(scaled_copy(run, strength))
        if must_be_made(run, format):
            FORMATS[format].make(run)
        archive.refresh_exports(run)
        archive.save_export(exported := require_verified_export(run, format), output)
        _report(exported, output)


def _report(exported: Path, output: Path) -> None:
    from llm_studio.records.verification import describe_verification, load_verification

    warn(describe_verification(result := load_verification(exported)))
    if result and (check := result.gguf):
        for remark in [*check.remarks, *check.ollama_differences]:
            warn(remark)
        for program, command in check.commands().items():
            warn(f"For {program}, in its folder: {command}")
    echo(str(output))


def find_run_folder(path: str) -> "RunFolder | None":
    from llm_studio.records.run_folder import RunFolder

    folder = RunFolder(Path(path).expanduser().resolve())
    return folder if folder.config_file.is_file() else None
