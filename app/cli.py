"""The llm-studio command. Exit status: 0 for success, 2 for a mistake in the input, 1 otherwise."""

import io
import os
import sys
from typing import Annotated

import typer

from llm_studio import __version__
from llm_studio.errors import InputError, RunError
from llm_studio.utils.explanations import explain_error
from llm_studio.utils.subprocesses import reduce_gc_overhead

from .commands import (
    bundles,
    chat,
    config,
    data,
    doctor,
    evaluate,
    export,
    pairs,
    prompts,
    queue,
    search,
    serve,
    train,
    users,
)
from .commands.terminal import warn

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(serve.serve)
app.add_typer(data.app, name="data")
app.add_typer(config.app, name="config")
app.command()(train.train)
app.command()(search.search)
app.command()(evaluate.evaluate)
app.command()(pairs.pairs)
app.command()(prompts.prompts)
app.command()(bundles.bundle)
app.command()(bundles.fetch)
app.command("import-run")(bundles.import_run)
app.command()(queue.submit)
app.command("list")(queue.list_experiments)
app.command()(queue.stop)
app.command()(queue.resume)
app.command()(queue.delete)
app.command()(queue.jobs)
app.command()(queue.cancel)
app.command()(users.trash)
app.command()(queue.free)
app.add_typer(users.app, name="users")
app.command()(export.export)
app.command()(chat.chat)
app.command()(doctor.doctor)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"llm-studio {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Preference Studio: teach a language model what people prefer."""


def main() -> None:
    reduce_gc_overhead()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that cannot show every letter.
    try:
        app()
    except (InputError, RunError, OSError) as error:
        warn(f"Error: {explain_error(error)}")
        sys.exit(2 if isinstance(error, InputError) else 1)
