"""`llm-studio chat`."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_studio.errors import InputError, RunError

from .export import run_folder_at
from .queue import open_studio
from .terminal import say, warn

if TYPE_CHECKING:
    from llm_studio.records.run_folder import RunFolder
    from llm_studio.studio.chats import Turn


Answerer = Callable[[list[dict[str, Any]], Callable[[str], bool]], str]


def chat(
    model: Annotated[str, typer.Argument(help="A run folder, an experiment's id, a model folder or a Hub name.")],
    start: Annotated[bool, typer.Option("--start", help="Talk to the starting model instead.")] = False,
    max_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 256,
) -> None:
    """Talk to a run's tuned model or to any other, one message a line. Ctrl-D ends the chat."""
    side = "start" if start else "tuned"
    if folder := run_folder_at(model):
        answer = _local_answerer(folder, side, max_tokens)
    elif model.isdecimal():
        answer = _experiment_answerer(int(model), side, max_tokens)
    elif start:
        raise InputError(f"{model} is not a run, so it has no starting model. Leave out --start.")
    else:
        answer = _model_answerer(model, max_tokens)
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


def _local_answerer(run: "RunFolder", side: str, max_tokens: int) -> Answerer:
    tuned, hardware = run.tuned_model(), run.config().hardware
    from llm_studio.generation.chat import Chat

    loaded = Chat({side: tuned if side == "tuned" else run.starting_model()}, hardware.device, hardware.precision)
    return lambda messages, show: loaded.answer(side, messages, max_tokens, show)


def _experiment_answerer(experiment_id: int, side: str, max_tokens: int) -> Answerer:
    studio = open_studio()
    studio.run_folder(experiment_id)
    return lambda messages, show: _follow(studio.chats.ask(experiment_id, {side: messages}, max_tokens), side, show)


def _model_answerer(name: str, max_tokens: int) -> Answerer:
    from llm_studio.models.ref import ModelRef
    from llm_studio.settings.loading import model_settings

    ask = open_studio().chats.with_model(ModelRef.of(model_settings({"name": name})))
    return lambda messages, show: _follow(ask(messages, max_tokens), "model", show)


def _follow(turn: "Turn", name: str, show: Callable[[str], bool]) -> str:
    told = None
    while not (state := turn.poll()).done:
        if state.waiting_for not in (None, told):
            warn(f"Waiting for {(told := state.waiting_for)}.")
        show(state.texts.get(name, ""))
        time.sleep(0.1)
    if state.error:
        raise RunError(state.error)
    return state.texts[name]
