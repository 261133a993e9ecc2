"""`llm-studio train`, `export` and `chat`: commands on one run."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_studio.errors import InputError, RunError

from .queue import ConfigFile, Overrides, open_studio
from .terminal import say, warn

if TYPE_CHECKING:
    from llm_studio.records.run_folder import RunFolder

Run = Annotated[str, typer.Argument(metavar="FOLDER_OR_ID", help="A run folder, or an experiment's id.")]
Answerer = Callable[[list[dict[str, Any]], Callable[[str], bool]], str]


class Format(StrEnum):
    adapter = "adapter"
    merged = "merged"


def train(
    config: ConfigFile,
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="The run folder to write.")],
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's last checkpoint.")] = False,
) -> None:
    """Run an experiment here and now, with no database and no server. Ctrl-C saves a checkpoint and stops."""
    import llm_studio
    from llm_studio.evaluation.measures import grounds
    from llm_studio.export.bundle import describe_verification, verification
    from llm_studio.records.run_folder import RunFolder
    from llm_studio.settings.loading import load_config

    settings, run = load_config(config, overrides or []), RunFolder(output.expanduser().resolve())
    is_main = os.environ.get("RANK", "0") == "0"
    with _stopping_on_signals(run), _progress_bar(run, shown=is_main):
        report = llm_studio.train(settings, run.path, resume=resume)
    if not is_main:
        return
    outcome = run.outcome() or {}
    if outcome.get("message"):
        say(outcome["message"] + (" Add --resume to go on." if outcome["status"] == "stopped" else ""))
    if report:
        say("\n".join([report["summary"], *(f"  {name}: {value}" for name, value, _ in grounds(report))]))
    if weights := run.weights():
        say(f"The weights are in {weights}\n{describe_verification(verification(weights))}")


@contextmanager
def _stopping_on_signals(run: "RunFolder") -> Iterator[None]:
    def stop(number: int, _: Any) -> None:
        if run.progress().get("phase", "loading") == "loading" or (run.stop_requested() and number == signal.SIGINT):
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
            progress = run.progress() if run.alive() else {}
            for note in run.facts().get("notes", []) if progress or (ended and last) else []:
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


def export(
    run: Run,
    output: Annotated[Path, typer.Option(metavar="PATH", help="A new folder, or a file that ends in .zip.")],
    format: Annotated[
        Format, typer.Option(help="The LoRA adapter, or a whole model with it merged in.")
    ] = Format.adapter,
) -> None:
    """Export a run's verified weights."""
    from llm_studio.export import bundle

    folder = _folder(run)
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


def chat(
    run: Run,
    start: Annotated[bool, typer.Option("--start", help="Talk to the starting model instead.")] = False,
    max_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 256,
) -> None:
    """Talk to a run's tuned model, one message a line. Ctrl-D ends the chat."""
    folder, side = _folder(run), "start" if start else "tuned"
    answer = _local_answerer(folder, side, max_tokens) if folder else _queued_answerer(int(run), side, max_tokens)
    messages: list[dict[str, Any]] = []
    shown = ""

    def show(text: str) -> bool:
        nonlocal shown
        if text.startswith(shown) and not text.endswith("\ufffd"):  # Wait for the rest of a split character.
            say(text[len(shown) :], end="")
            shown = text
        return True

    while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.readline()):
        if line.strip():
            shown = ""
            messages.append({"role": "user", "content": line.rstrip("\n")})
            messages.append({"role": "assistant", "content": answer(messages, show)})
            say(messages[-1]["content"].removeprefix(shown))


def _local_answerer(run: "RunFolder", side: str, most: int) -> Answerer:
    run.require_weights()
    from llm_studio.generation.chat import ModelPair

    pair = ModelPair(run)
    return lambda messages, show: pair.answer(side, messages, most, show)


def _queued_answerer(experiment_id: int, side: str, most: int) -> Answerer:
    """Through the queue, so that the chat does not share a device with an experiment."""
    studio = open_studio()
    studio.experiments.get(experiment_id)

    def answer(messages: list[dict[str, Any]], show: Callable[[str], bool]) -> str:
        ticket, waited = studio.chats.ask(experiment_id, {side: messages}, most), None
        while not (reply := studio.chats.poll(experiment_id, ticket))["done"]:
            if reply["waited_for"] not in (None, waited):
                warn(f"Waiting for {(waited := reply['waited_for'])}.")
            show(reply["texts"].get(side, ""))
            time.sleep(0.1)
        if reply["error"]:
            raise RunError(reply["error"])
        return reply["texts"][side]

    return answer


def _folder(run: str) -> "RunFolder | None":
    """None for an experiment's id."""
    from llm_studio.records.run_folder import RunFolder

    folder = RunFolder(Path(run).expanduser().resolve())
    if folder.config_file.is_file():
        return folder
    if not run.isdecimal():
        raise InputError(f"{run} is neither a run folder nor an experiment's id. See `llm-studio list`.")
    return None
