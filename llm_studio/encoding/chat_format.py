"""A model's chat template and tokenizer (or processor), which together turn a conversation into token ids."""

import json
import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from itertools import accumulate
from typing import Any

from llm_studio.data.examples import Message, message_text
from llm_studio.data.images import open_image
from llm_studio.encoding.end_of_turn import EndOfTurnTokens
from llm_studio.encoding.thinking import ThinkingFormat
from llm_studio.encoding.tokens import PromptImages, TokenIds, as_token_ids
from llm_studio.errors import InputError

Tools = Sequence[dict[str, Any]]

_STRFTIME_NOW = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_MAX_CHARACTERS_PER_TOKEN = 32  # On average over a prompt. Prose has about 4.
_PIECE_CHARACTERS, _TOKENS_PER_CUT = 16_384, 8


class TemplateError(ValueError):
    """The chat template or the processor refuses a conversation."""


class ChatFormat:
    def __init__(
        self, processor: Any, kind: str, model_eos_ids: Sequence[int] = (), vocab_size: int | None = None
    ) -> None:
        """`model_eos_ids` are the EOS tokens of the model's generation config, and `vocab_size` is the model's."""
        self._vocab_size = vocab_size
        self.processor, self.kind, self._model_eos_ids = processor, kind, model_eos_ids
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.notes: list[str] = []
        self.today = date.today()
        self.pad_token_id: int | None = None  # Only a reward model needs one.
        if self.tokenizer.eos_token_id is None:
            raise InputError("The model's tokenizer has no end token, so answers could not end. Choose another model.")
        # PaliGemma's processor formats the prompt itself, and attends to all of it at once.
        self.is_prefix_lm = type(processor).__name__ == "PaliGemmaProcessor"
        self.completion_is_separate = kind == "seq2seq" or self.is_prefix_lm

    def set_template(self, template: str) -> None:
        self.processor.chat_template = template
        for cached in ("thinking", "end_of_turn"):
            vars(self).pop(cached, None)

    @cached_property
    def thinking(self) -> ThinkingFormat:
        return ThinkingFormat(self.processor.chat_template, self.try_render)

    @cached_property
    def end_of_turn(self) -> EndOfTurnTokens:
        return EndOfTurnTokens(self.tokenizer, self.try_render, self._model_eos_ids)

    @cached_property
    def eos_token_ids(self) -> list[int]:
        """The tokens at which generation stops. Read it only once the chat template is final."""
        return self.end_of_turn.model_eos_ids if self.completion_is_separate else self.end_of_turn.eos_token_ids

    def try_render(self, messages: list[Message], **kwargs: Any) -> str:
        """Returns what `render` does, or an empty text when the template refuses the messages."""
        try:
            return self.render(messages, **kwargs)
        except TemplateError:
            return ""

    def try_render_prompt(self, *messages: Message, **kwargs: Any) -> str:
        return self.try_render(list(messages), add_generation_prompt=True, **kwargs)

    def render(
        self, messages: Sequence[Message], tools: Tools = (), *, add_generation_prompt: bool = False, **kwargs: Any
    ) -> str:
        kwargs |= {"tools": list(tools) or None, "add_generation_prompt": add_generation_prompt, **self.date_kwargs}
        try:
            return self.processor.apply_chat_template(self.template_messages(messages), tokenize=False, **kwargs)
        except Exception as error:  # A template is a program, and can raise anything.
            raise TemplateError(str(error)) from error

    @property
    def date_kwargs(self) -> dict[str, str]:
        """The arguments that fix a template's date. A run keeps its first day's, to resume and verify on any other."""
        template = str(self.processor.chat_template)
        dated, calls = _STRFTIME_NOW.subn(lambda call: json.dumps(self.today.strftime(call[2])), template)
        return {"chat_template": dated} if calls else {}

    def template_messages(self, messages: Sequence[Message]) -> list[Message]:
        """Returns the messages as the template takes them: a processor's needs lists of parts, also for text."""
        if self.kind != "vision":
            return list(messages)
        return [
            {**m, "content": [{"type": "text", "text": m["content"]}]} if isinstance(m["content"], str) else m
            for m in messages
        ]

    def tokenize(self, texts: Sequence[str]) -> list[TokenIds]:
        if not texts:
            return []
        encoded = self.tokenizer(list(texts), add_special_tokens=self.adds_special_tokens(texts[0]), verbose=False)
        return [as_token_ids(ids) for ids in encoded["input_ids"]]

    def is_surely_longer(self, text: str, limit: int) -> bool:
        """Returns whether a text has more tokens than `limit`, without the time and memory that all of them take."""
        if not limit < len(text) <= limit * _MAX_CHARACTERS_PER_TOKEN:
            return len(text) > limit
        pieces = (text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS))
        counts = (len(self.tokenize_plain(piece)) - _TOKENS_PER_CUT for piece in pieces)
        return any(count > limit for count in accumulate(counts))

    def require_embeddings(self, ids: TokenIds) -> None:
        """Refuses a token that was added to the tokenizer and not to the model, as a pad token often is."""
        if self._vocab_size and len(ids) and ids.max() >= self._vocab_size:
            raise TemplateError(f"the model has no embedding for the token {self.tokenizer.decode([ids.max()])}")

    @property
    def tokenizer_adds_bos(self) -> bool:
        return self.tokenizer("a")["input_ids"][0] == self.tokenizer.bos_token_id

    def adds_special_tokens(self, text: str) -> bool:
        """Returns whether to add a BOS. A tokenizer's template writes its own, but a processor's may leave it out."""
        return self.kind == "vision" and not text.startswith(self.tokenizer.bos_token or "\0")

    def tokenize_target(self, answer: Message) -> TokenIds:
        """Returns the completion ids, with EOS, of an answer that the chat template does not render."""
        ids = self.tokenizer(text_target=message_text(answer), add_special_tokens=False, verbose=False)["input_ids"]
        return as_token_ids([*ids, self.tokenizer.eos_token_id])

    def process_images(self, prompt: PromptImages) -> dict[str, Any]:
        """Returns the processor's tensors for one prompt: ids with image tokens expanded, pixels and token types."""
        try:
            inputs = self.processor(
                text=[prompt.text],
                images=[[open_image(image) for image in prompt.images]],
                add_special_tokens=self.adds_special_tokens(prompt.text),
                return_tensors="pt",
            )
        except (ValueError, OSError) as error:
            raise TemplateError(str(error)) from error
        return {name: value for name, value in inputs.items() if name != "labels"}

    def image_prompt_ids(self, prompt: PromptImages) -> TokenIds:
        return as_token_ids(self.process_images(prompt)["input_ids"][0].tolist())

    def decode_completion(self, ids: Sequence[int]) -> str:
        """Returns generated ids as readable text, with any reasoning in <think> tags."""
        return self.decode_partial(ids).rstrip()

    def decode_partial(self, ids: Sequence[int]) -> str:
        """Returns what `decode_completion` does, but keeps trailing white space, since more tokens may follow."""
        if not self.thinking.delimiters:
            return self.tokenizer.decode(ids, skip_special_tokens=True).lstrip()
        return self.to_readable(self.tokenizer.decode(ids))

    def to_readable(self, generated: str) -> str:
        """Returns generated text without its special tokens, and with any reasoning in <think> tags."""
        return self.special_token_pattern.sub("", self.thinking.to_think_tags(generated)).lstrip()

    @cached_property
    def special_token_pattern(self) -> re.Pattern[str]:
        specials = (str(token) for token in self.tokenizer.added_tokens_decoder.values() if token.special)
        specials = (text for text in specials if text not in ("<think>", "</think>"))  # These mean what they say.
        return re.compile("|".join(map(re.escape, {self.tokenizer.eos_token, *specials})))

    def tokenize_plain(self, text: str) -> TokenIds:
        return as_token_ids(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
