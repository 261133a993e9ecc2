"""Reads a chat reply while it is generated: its text so far, and at the end its tool calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jsonschema import Draft202012Validator
from referencing import Registry

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.tool_calls import FunctionCall, ToolCallFormat
from llm_studio.errors import RunError
from llm_studio.inference.params import ChatOptions
from llm_studio.inference.sequence import SequenceState


class PartialReply(NamedTuple):
    text: str  # With trailing white space.
    is_stable: bool  # Whether it will stay a prefix of the final text.
    calls: Sequence[FunctionCall] = ()


@dataclass(frozen=True)
class ChatReply:
    seq: SequenceState
    chat: ChatFormat
    options: ChatOptions
    call_format: ToolCallFormat | None = None  # Only if there are tools.
    is_continued: bool = False  # The prompt holds the answer's beginning.

    def read(self) -> PartialReply:
        """What may be a tool call is held back until the end, and is text after all if it is none."""
        chat, ids = self.chat, self.seq.output_ids
        generated = self._decode_continuation() if self.is_continued else chat.tokenizer.decode(ids)
        is_stable = self.is_continued or not chat.thinking.ends_in_partial_delimiter(generated)
        if not (self.call_format or self.is_continued):
            return PartialReply(chat.decode_partial(ids), is_stable)
        generated, calls = self._split_calls(generated, self.call_format) if self.call_format else (generated, [])
        text = chat.special_token_pattern.sub("", generated) if self.is_continued else chat.to_readable(generated)
        return PartialReply(text, is_stable, calls)

    def _decode_continuation(self) -> str:
        """Decodes after the prompt's last token, since some tokenizers drop the space before a first word."""
        last, decode = self.seq.prompt.prompt_ids[-1:].tolist(), self.chat.tokenizer.decode
        text = decode([*last, *self.seq.output_ids])
        return text.removeprefix(decode(last))

    def _split_calls(self, generated: str, call_format: ToolCallFormat) -> tuple[str, list[FunctionCall]]:
        delimiters = self.chat.thinking.delimiters
        reasoning, closing, _ = generated.partition(delimiters.between.strip()) if delimiters else ("", "", "")
        start = len(reasoning + closing) if closing else 0  # A call that is only thought about is none.
        text, has_marker = truncate_at_stop(generated[start:], [call_format.marker], is_final=self.seq.finished)
        if not call_format.can_follow(text):
            text, has_marker = generated[start:], False
        if not self.seq.finished:
            return generated[:start] + text, []
        is_whole = has_marker and self.seq.reached_eos
        calls = call_format.parse(generated[start + len(text) :], self.options.tools) if is_whole else []
        if self.seq.reached_eos:
            self._check_calls(calls)
        if not calls:
            return generated, []
        return generated[:start] + text, calls if self.options.parallel_tool_calls else calls[:1]

    def _check_calls(self, calls: list[FunctionCall]) -> None:
        """Refuses a reply that breaks what the request demanded, which a grammar prevents only for JSON arguments."""
        options = self.options
        if options.required_tools and not (calls and all(call["name"] in options.required_tools for call in calls)):
            raise RunError("The model did not write the tool call that tool_choice demands. Try again.")
        schemas = {tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in options.tools}
        for call in (call for call in calls if call["name"] in options.strict_tools):
            # With a registry of its own, the validator fetches no address that a schema refers to.
            validator = Draft202012Validator(schemas[call["name"]], registry=Registry())
            if error := next(validator.iter_errors(call["arguments"]), None):
                raise RunError(f"The model's call of {call['name']} breaks its strict schema: {error.message[:200]}")


def truncate_at_stop(text: str, stops: Sequence[str], *, is_final: bool) -> tuple[str, bool]:
    """Returns the text up to its first stop string, and whether it has one. What may yet become one is held back."""
    if indices := [text.index(stop) for stop in stops if stop in text]:
        return text[: min(indices)], True
    if is_final:
        return text, False
    text = text.rstrip("\ufffd")  # An incomplete UTF-8 character.
    tail = range(max(0, len(text) - max(map(len, stops), default=0)), len(text))
    return text[: next((n for n in tail if any(stop.startswith(text[n:]) for stop in stops)), None)], False
