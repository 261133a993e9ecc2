"""How one model spells a conversation: its own chat template, extended only where the data needs more."""

import json
import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from llm_studio.data.examples import Example, Message, text_of
from llm_studio.data.images import open_image
from llm_studio.encoding.tokens import Ids, Pictures, as_ids
from llm_studio.errors import InputError

Tools = Sequence[dict[str, Any]]

_NOW = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_MARK = "Qzmark"
_USER: Message = {"role": "user", "content": f"{_MARK}user"}
_TOOL = {"name": f"{_MARK}tool", "description": "d", "parameters": {"type": "object", "properties": {}, "required": []}}
_CALL = {"type": "function", "id": "call00001", "function": {"name": f"{_MARK}call", "arguments": {}}}
_TOOL_TURNS: list[Message] = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": f"{_MARK}result", "name": "n", "tool_call_id": "call00001"},
]


class TemplateError(ValueError):
    """The chat template or the processor refuses a conversation."""


class ChatFormat:
    """Every change goes into the template itself, so other tools render what the studio trained on."""

    def __init__(self, processor: Any, kind: str) -> None:
        self.processor, self.kind = processor, kind
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.notes: list[str] = []
        self.today = date.today()
        if self.tokenizer.eos_token_id is None:
            raise InputError("The model's tokenizer has no end token, so answers could not end. Choose another model.")
        # PaliGemma's processor frames the prompt itself, and attends to all of it at once.
        self.is_prefix_model = type(processor).__name__ == "PaliGemmaProcessor"
        self.answer_is_separate = kind == "seq2seq" or self.is_prefix_model

    def adapt_to(self, examples: Sequence[Example], split_images: bool = False) -> None:
        pixels = getattr(self.processor, "image_processor", None)
        if pixels is not None and hasattr(pixels, "do_image_splitting"):
            pixels.do_image_splitting = split_images
        elif split_images:
            raise InputError("This model's processor cannot split images. Turn model.split_images off.")
        messages = [message for e in examples for context, answer in e.sides for message in (*context, answer)]
        has_tools = any(e.tools for e in examples) or any(m["role"] == "tool" or "tool_calls" in m for m in messages)
        own = self.processor.chat_template
        if isinstance(own, dict):
            self.processor.chat_template = own.get("tool_use" if has_tools else "default", own.get("default"))
        if not self.processor.chat_template:
            self.processor.chat_template = self._plain_template()
            self.notes.append("The model has no chat template, so a plain 'User: / Assistant:' one is used.")
        tools = [{"type": "function", "function": _TOOL}]
        folds_tools = has_tools and not self._shows([_USER, *_TOOL_TURNS], tools, "tool", "call", "result")
        has_system = folds_tools or any(message["role"] == "system" for message in messages)
        if has_system and not self._shows([{"role": "system", "content": f"{_MARK}system"}, _USER], (), "system"):
            self.processor.chat_template = _template("fold_system") + self.processor.chat_template
            self.notes.append("The template has no system role, so system text goes into the first user turn.")
        if folds_tools:
            self.processor.chat_template = _template("fold_tools") + self.processor.chat_template
            self.notes.append(
                "The template knows no tools, so their definitions, calls and results are written as text."
            )

    def render(self, messages: Sequence[Message], tools: Tools = (), *, open_turn: bool) -> str:
        try:
            return self.processor.apply_chat_template(
                self.template_messages(messages),
                tools=list(tools) or None,
                add_generation_prompt=open_turn,
                tokenize=False,
                **self.clock,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise TemplateError(str(error)) from error

    @property
    def clock(self) -> dict[str, Any]:
        """Some templates print the date. A run keeps its first day's, so that it resumes and verifies on any other."""
        template = str(self.processor.chat_template)
        dated, calls = _NOW.subn(lambda call: json.dumps(self.today.strftime(call[2])), template)
        return {"chat_template": dated} if calls else {}

    def template_messages(self, messages: Sequence[Message]) -> list[Message]:
        """Processors' templates take lists of parts, also for text."""
        if self.kind != "vision":
            return list(messages)
        return [
            {**m, "content": [{"type": "text", "text": m["content"]}]} if isinstance(m["content"], str) else m
            for m in messages
        ]

    def tokenize(self, texts: Sequence[str]) -> list[Ids]:
        if not texts:
            return []
        encoded = self.tokenizer(list(texts), add_special_tokens=self.adds_special_tokens(texts[0]), verbose=False)
        return [as_ids(ids) for ids in encoded["input_ids"]]

    def adds_special_tokens(self, text: str) -> bool:
        """A tokenizer's template writes its special tokens; a processor adds a BOS where its template has none."""
        return self.kind == "vision" and not text.startswith(self.tokenizer.bos_token or "\0")

    def separate_answer(self, answer: Message) -> Ids:
        ids = self.tokenizer(text_target=text_of(answer), add_special_tokens=False, verbose=False)["input_ids"]
        return as_ids([*ids, self.tokenizer.eos_token_id])

    def with_images(self, pictures: Pictures) -> dict[str, Any]:
        """The processor's tensors for one prompt: ids with the image tokens filled in, pixels and token types."""
        try:
            inputs = self.processor(
                text=[pictures.text],
                images=[[open_image(image) for image in pictures.images]],
                add_special_tokens=self.adds_special_tokens(pictures.text),
                return_tensors="pt",
            )
        except (ValueError, OSError) as error:
            raise TemplateError(str(error)) from error
        return {name: value for name, value in inputs.items() if name != "labels"}

    @cached_property
    def turn_end(self) -> tuple[int | None, Ids]:
        """The token that the template ends an answer with, if any, and the tokens that it writes after that."""
        text = self.render([_USER, {"role": "assistant", "content": f"{_MARK}answer"}], open_turn=False)
        ids = self._plain_ids(text.rpartition(f"{_MARK}answer")[2])
        markers = {*self.tokenizer.added_tokens_decoder, *self.tokenizer.all_special_ids}
        for index, token in enumerate(ids):
            if token in markers and self.tokenizer.decode([token]).strip():
                return token, as_ids(ids[index + 1 :])
        return None, as_ids([])

    @cached_property
    def end_ids(self) -> list[int]:
        end = None if self.answer_is_separate else self.turn_end[0]
        return list(dict.fromkeys(token for token in (end, self.tokenizer.eos_token_id) if token is not None))

    @cached_property
    def opener_length(self) -> int:
        """The tokens that close the last prompt and open the answer; a cut prompt keeps them."""
        return len(self._plain_ids(self.render([_USER], open_turn=True).rpartition(f"{_MARK}user")[2]))

    @cached_property
    def special_text(self) -> re.Pattern[str]:
        specials = (str(token) for token in self.tokenizer.added_tokens_decoder.values() if token.special)
        return re.compile("|".join(map(re.escape, {self.tokenizer.eos_token, *specials})))

    def _plain_ids(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def _shows(self, messages: list[Message], tools: Tools, *marks: str) -> bool:
        try:
            text = self.render(messages, tools, open_turn=True)
        except TemplateError:
            return False
        return all(_MARK + mark in text for mark in marks)

    def _plain_template(self) -> str:
        framed = self.tokenizer("a")["input_ids"]
        options = {
            "source_only": self.answer_is_separate,
            "opens_with_bos": not self.is_prefix_model and framed[0] == self.tokenizer.bos_token_id,
            "closes_with_eos": self.kind == "seq2seq" and framed[-1] == self.tokenizer.eos_token_id,
            "image_mark": str(getattr(self.processor, "image_token", "")),
        }
        return "".join(f"{{%- set {k} = {json.dumps(v)} -%}}\n" for k, v in options.items()) + _template("plain")


def _template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.jinja").read_text(encoding="utf-8")
