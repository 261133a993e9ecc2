"""`llm-studio chat`."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_studio.errors import RunError

from .export import Run, run_folder_at
from .queue import open_studio
from .terminal import say, warn

if TYPE_CHECKING:
    from llm_studio.records.run_folder import RunFolder


Answerer = Callable[[list[dict[str, Any]], Callable[[str], bool]], str]


def chat(
    run: Run,
    start: Annotated[bool, typer.Option("--start", help="Talk to the starting model instead.")] = False,
    max_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 256,
) -> None:
    """Talk to a run's tuned model, one message a line. Ctrl-D ends the chat."""
    folder, side = run_folder_at(run), "start" if start else "tuned"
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


def _local_answerer(run: "RunFolder", side: str, max_tokens: int) -> Answerer:
    run.require_weights()
    from llm_studio.generation.chat import ModelPair

    pair = ModelPair(run)
    return lambda messages, show: pair.answer(side, messages, max_tokens, show)


def _queued_answerer(experiment_id: int, side: str, max_tokens: int) -> Answerer:
    """Through the queue, so that the chat does not share a device with an experiment."""
    studio = open_studio()
    studio.experiments.get(experiment_id)

    def answer(messages: list[dict[str, Any]], show: Callable[[str], bool]) -> str:
        ticket, waited = studio.chats.ask(experiment_id, {side: messages}, max_tokens), None
        while not (reply := studio.chats.poll(experiment_id, ticket))["done"]:
            if reply["waited_for"] not in (None, waited):
                warn(f"Waiting for {(waited := reply['waited_for'])}.")
            show(reply["texts"].get(side, ""))
            time.sleep(0.1)
        if reply["error"]:
            raise RunError(reply["error"])
        return reply["texts"][side]

    return answer
