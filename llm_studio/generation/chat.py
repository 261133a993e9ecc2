"""A run's starting and tuned model, answering side by side."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import peft
import torch

from llm_studio.data.examples import Message
from llm_studio.encoding.chat_format import ChatFormat, TemplateError
from llm_studio.encoding.encoder import Encoder
from llm_studio.encoding.truncation import round_starts, without_rounds
from llm_studio.errors import InputError
from llm_studio.explanations import explain
from llm_studio.export.weights import base_of, load_export
from llm_studio.generation.sampler import stream
from llm_studio.models.runtime import pick_device, pick_precision
from llm_studio.records.mailbox import Mailbox
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import LengthSettings


class ModelPair:
    """The tuned side is the export itself, loaded as any other program would load it."""

    def __init__(self, run: RunFolder) -> None:
        config = run.config()
        hardware = config.hardware.model_copy(update={"gpus": []})
        device = torch.device(pick_device(hardware))
        precision = pick_precision(hardware, device.type)
        self.tuned, processor = load_export(run, run.require_weights(), precision, device)
        source = base_of(run)
        self.encoder = Encoder(ChatFormat(processor, source.kind), LengthSettings())
        self.positions = source.positions
        self.start: Any = None if config.lora else source.load_weights(precision, device)
        self.continues = bool(config.model.adapter)
        if self.continues and config.lora:
            self.tuned.load_adapter(config.model.adapter, adapter_name="start")
        elif self.continues:
            self.start = peft.PeftModel.from_pretrained(self.start, config.model.adapter)

    def answer(self, side: str, messages: list[Message], max_tokens: int, keep_going: Callable[[str], bool]) -> str:
        """`side` is `start` or `tuned`. Old rounds are dropped when the conversation outgrows the model."""
        if self.encoder.chat.is_prefix_model:
            raise InputError("This model answers only about images, and the chat takes text.")
        context = tuple(messages)
        for dropped in range(max(1, len(round_starts(context)))):
            try:
                prompt = self.encoder.prompt(without_rounds(context, dropped))
            except TemplateError as error:
                raise InputError(f"The model's chat template refuses this conversation: {error}") from None
            if not self.positions or len(prompt) < self.positions:
                with self._model(side) as model:
                    return stream(model, self.encoder.chat, prompt, max_tokens, keep_going)
        raise InputError(f"The message is longer than the model's {self.positions:,} tokens. Shorten it.")

    @contextmanager
    def _model(self, side: str) -> Iterator[Any]:
        if side == "tuned" or self.start is not None:
            yield self.tuned if side == "tuned" else self.start
        elif self.continues:
            self.tuned.set_adapter("start", inference_mode=True)
            try:
                yield self.tuned
            finally:
                self.tuned.set_adapter("default", inference_mode=True)
        else:
            with self.tuned.disable_adapter():
                yield self.tuned


def serve_chat(run: RunFolder, mailbox: Mailbox, idle_seconds: float) -> None:
    """Answer requests until none has come for a while; ending gives the device back."""
    mailbox.write_progress("loading")
    pair = ModelPair(run)
    mailbox.write_progress("ready")
    last_used = time.monotonic()
    while time.monotonic() - last_used < idle_seconds and not mailbox.stop_requested():
        for name, request in mailbox.unanswered():
            _reply(pair, mailbox, name, request)
            last_used = time.monotonic()
        time.sleep(0.05)


def _reply(pair: ModelPair, mailbox: Mailbox, name: str, request: dict[str, Any]) -> None:
    texts: dict[str, str] = {}
    try:
        for side, messages in request["conversations"].items():

            def keep_going(text: str, side: str = side) -> bool:
                mailbox.reply(name, texts | {side: text}, done=False)
                return not mailbox.is_cancelled(name)

            texts[side] = (
                "" if mailbox.is_cancelled(name) else pair.answer(side, messages, request["max_tokens"], keep_going)
            )
        mailbox.reply(name, texts, done=True)
    except Exception as error:
        mailbox.reply(name, texts, done=True, error=explain(error))
