"""The `llm-studio chat` command."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from llm_studio.errors import InputError, RunError

from .export import find_run_folder
from .queue import open_studio
from .terminal import echo, warn

if TYPE_CHECKING:
    from llm_studio.data.examples import Message
    from llm_studio.records.run_folder import RunFolder


GenerateFn = Callable[[list["Message"], Callable[[str], bool]], str]


def chat(
    model: Annotated[str, typer.Argument(help="A run folder, an experiment's id, a model folder or a Hub name.")],
    start: Annotated[bool, typer.Option("--start", help="Talk to the starting model instead.")] = False,
    max_tokens: Annotated[int, typer.Option(min=1, help="The longest answer.")] = 256,
) -> None:
    """Talk to a run's tuned model or to any other, one message a line. Ctrl-D ends the chat."""
    if folder := find_run_folder(model):
        generate = _load_run_model(folder, "start" if start else "tuned", max_tokens)
    elif start and not model.isdecimal():
        raise InputError(f"{model} is not a run, so it has no starting model. Leave out --start.")
    else:
        generate = _connect_to_worker(model, start, max_tokens)
    messages: list[Message] = []
    printed = ""

    def on_text(text: str) -> bool:
        nonlocal printed
        if text.startswith(printed) and not text.endswith("\ufffd"):  # Wait for the rest of a split character.
            echo(text[len(printed) :], end="")
            printed = text
        return True

    while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.readline()):
        if line.strip():
            printed = ""
            messages.append({"role": "user", "content": line.rstrip("\n")})
            messages.append({"role": "assistant", "content": generate(messages, on_text)})
            echo(messages[-1]["content"].removeprefix(printed))


def _load_run_model(run: "RunFolder", side: str, max_tokens: int) -> GenerateFn:
    run.require_generative()
    tuned, hardware = run.tuned_model(), run.local_device()
    from llm_studio.inference.chat import ChatEngine

    engine = ChatEngine({side: tuned if side == "tuned" else run.starting_model()}, hardware.device, hardware.precision)
    return lambda messages, on_text: engine.generate(side, messages, max_tokens, on_text)


def _connect_to_worker(name: str, start: bool, max_tokens: int) -> GenerateFn:
    from llm_studio.inference.params import SamplingParams
    from llm_studio.serving.protocol import GenerationRequest

    serving, params = open_studio().serving, SamplingParams(max_tokens=max_tokens)
    model = serving.experiment_model(int(name), start=start) if name.isdecimal() else serving.named_model(name)

    def generate(messages: list["Message"], on_text: Callable[[str], bool]) -> str:
        request = GenerationRequest(model=model, messages=messages, params=params, truncate_history=True)
        stream, reported_causes = serving.generate(request), set()
        while not (output := stream.output).finished:
            time.sleep(0.1)
            if (cause := output.waiting_for) and cause == stream.output.waiting_for and cause not in reported_causes:
                reported_causes.add(cause)
                warn(f"Waiting for {cause}.")
            on_text(output.text)
        if output.error:
            raise RunError(output.error)
        return output.text

    return generate
