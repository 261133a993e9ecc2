"""`llm-studio train`."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .queue import ConfigFile, Overrides
from .terminal import say, warn

if TYPE_CHECKING:
    from llm_studio.records.run_folder import RunFolder


def train(
    config: ConfigFile,
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="The run folder to write.")],
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's last checkpoint.")] = False,
) -> None:
    """Run an experiment here and now, with no database and no server. Ctrl-C saves a checkpoint and stops."""
    import llm_studio
    from llm_studio.evaluation.measures import measures
    from llm_studio.records.run_folder import RunFolder
    from llm_studio.records.verification import describe_verification, verification
    from llm_studio.settings.loading import load_config

    settings, run = load_config(config, overrides or []), RunFolder(output.expanduser().resolve())
    is_main = os.environ.get("RANK", "0") == "0"
    with _stopping_on_signals(run), _progress_bar(run, shown=is_main):
        llm_studio.train(settings, run.path, resume=resume)
    if not is_main:
        return
    if (outcome := run.outcome()) and outcome.message:
        say(outcome.message + (" Add --resume to go on." if outcome.status == "stopped" else ""))
    if report := run.report():
        say("\n".join([report.summary, *(f"  {name}: {value}" for name, value, _ in measures(report))]))
    if weights := run.weights():
        say(f"The weights are in {weights}\n{describe_verification(verification(weights))}")


@contextmanager
def _stopping_on_signals(run: "RunFolder") -> Iterator[None]:
    def stop(number: int, _: Any) -> None:
        if run.progress().phase in ("", "loading") or (run.stop_requested() and number == signal.SIGINT):
            raise KeyboardInterrupt
        warn("Stopping after this step. Press Ctrl-C again to quit at once.")
        run.request_stop()

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _progress_bar(run: "RunFolder", *, shown: bool) -> Iterator[None]:
    """Follows the run folder, as the studio does. Off a terminal, it prints a line for each change."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    from ..phrases import progress_share, progress_text

    console, done = Console(stderr=True), threading.Event()
    bar = Progress(
        BarColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
    )

    def follow() -> None:
        task, told, last, ended = bar.add_task("Starting", total=1), set(), "", False
        while shown and not ended:
            ended = done.wait(0.3)
            progress = run.progress().plain() if run.alive() else {}
            for note in run.facts().notes if progress or (ended and last) else []:
                if note not in told:
                    told.add(note)
                    warn(f"Note: {note}")
            text = progress_text(progress)
            bar.update(task, description=text, completed=progress_share(progress) or 0)
            if progress and text != last and not console.is_terminal:
                warn(text)
            last = text if progress else last

    thread = threading.Thread(target=follow, daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
