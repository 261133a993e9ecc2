"""How a model writes tool calls, found by rendering sentinel calls as training would, and the parsing of such text.

transformers' `parse_response` reads the formats whose arguments are not JSON. Most tokenizers ship no response template
for it, and one ends a call at its first closing text, which may be a brace. So JSON arguments are read here.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from llm_studio.data.tools import tool_names
from llm_studio.encoding import sentinels
from llm_studio.encoding.chat_format import ChatFormat, Tools
from llm_studio.encoding.encoder import ExampleEncoder

FunctionCall = dict[str, Any]  # Its `name`, and its `arguments` as a dict.
_KEY, _VALUE, _CALL_ID = f"{sentinels.SENTINEL}key", f"{sentinels.SENTINEL}value", "call00001"
_CALLS: list[FunctionCall] = [
    {"name": f"{sentinels.SENTINEL}{word}", "arguments": {_KEY: _VALUE}} for word in ("first", "second")
]
_NAME = r"(?P<name>[\w.-]+)"


@dataclass(frozen=True)
class ToolCallFormat:
    """A reply of calls is `lead`, `opening`, a name, `middle`, arguments, and then `separator` or `closing`."""

    chat: ChatFormat
    lead: str  # Its empty reasoning.
    opening: str
    middle: str
    closing: str
    separator: str | None  # None: the template writes one call at most.
    response_template: dict[str, Any] | None = None  # None if the arguments are JSON.

    @classmethod
    def find(cls, encoder: ExampleEncoder, config: Any) -> Self | None:
        """Returns None unless what the template writes for a call is read back as that call."""
        chat, (first, second) = encoder.chat, (call["name"] for call in _CALLS)
        one, two = (_render_calls(encoder, _CALLS[:count]) for count in (1, 2))
        head, has_name, tail = one.partition(first)
        lead = chat.thinking.empty_reasoning if head.startswith(chat.thinking.empty_reasoning) else ""
        if not (has_name and head.removeprefix(lead).strip()):
            return None
        middle, is_json, closing = tail.partition(arguments := json.dumps({_KEY: _VALUE}))
        separator = two.partition(arguments)[2].partition(second)[0] if is_json and second in two else None
        found = cls(chat, lead, head.removeprefix(lead), middle if is_json else tail[:1], closing, separator)
        templates = [None] if is_json else _iter_response_templates(chat, config, found.opening, tail)
        candidates = (replace(found, response_template=template) for template in templates)
        return next((each for each in candidates if each.parse(one.removeprefix(lead), ()) == _CALLS[:1]), None)

    @cached_property
    def marker(self) -> str:
        """Returns the text with which a call begins, however the model spaces the rest."""
        match = re.match(r"<[^>]+>|\[\w+\]|\S+", self.opening.strip())
        assert match is not None
        return match[0]

    def can_follow(self, text: str) -> bool:
        """Says whether a call may come after this text. Bare JSON, as Llama writes, must be the whole reply."""
        return not (self.marker.startswith("{") and text.strip())

    def parse(self, text: str, tools: Tools) -> list[FunctionCall]:
        """Returns the calls in text that starts with `marker`, or none if any is malformed."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if self.response_template is None:
                calls = list(self._iter_json_calls(text))
            else:
                parsed = self.chat.tokenizer.parse_response(text, self.response_template, prefix="", tools=list(tools))
                calls = [call["function"] for call in parsed["tool_calls"]]
            json.dumps(calls, allow_nan=False, ensure_ascii=False).encode()  # A client could not be sent these.
            # Any JSON answer may begin as Llama's calls do.
            is_call = not self.marker.startswith("{") or not tools or calls[0]["name"] in tool_names(tools)
            is_whole = self.response_template is None or len(calls) == text.count(self.marker)
            if is_call and is_whole and all(isinstance(call["arguments"], dict) for call in calls):
                return calls
        return []

    def _iter_json_calls(self, text: str) -> Iterator[FunctionCall]:
        # Tags between the name and the arguments vary: gpt-oss writes others than its template does.
        middle = (
            _loose_pattern(self.middle) if '"' in self.middle else rf"(?:(?!{re.escape(self.marker)})[^{{]){{0,100}}"
        )
        start: str | None = self.opening
        while not re.fullmatch(rf"\s*{_loose_pattern(self.closing)}", text):
            if not (start and (match := re.match(rf"\s*{_loose_pattern(start)}{_NAME}\s*{middle}", text))):
                raise ValueError("A call is malformed")
            arguments, end = json.JSONDecoder().raw_decode(text, match.end())
            yield {"name": match["name"], "arguments": arguments}
            start, text = self.separator, text[end:]


def _render_calls(encoder: ExampleEncoder, calls: list[FunctionCall]) -> str:
    """Returns what the model is trained to write for these calls, up to the token at which it stops."""
    answer = sentinels.TOOL_CALL | {"tool_calls": [{"type": "function", "id": _CALL_ID, "function": c} for c in calls]}
    text = encoder.render_completion((sentinels.USER,), sentinels.TOOLS, answer)
    for token_id in encoder.chat.eos_token_ids:
        text = text.partition(encoder.chat.tokenizer.decode([token_id]))[0]
    return text


def _loose_pattern(text: str) -> str:
    """Returns a pattern for the text with any spacing, and any call's id."""
    return r"\s*".join(map(re.escape, re.findall(r"\w+|\S", text))).replace(_CALL_ID, r"\w*") + r"\s*"


def _iter_response_templates(chat: ChatFormat, config: Any, opening: str, tail: str) -> Iterator[dict[str, Any]]:
    """Yields a template for arguments that stand in tags, and then transformers' own, which would strip a value."""
    from transformers.cli.serving.utils import get_response_template

    if match := re.fullmatch(rf"(?s)[^<]*(<.*){_KEY}(.*?)(\s*){_VALUE}(\s*)(<[^>]+>)(.+)", tail):
        before_key, before_value, after_value, closing = map(_loose_pattern, match.group(1, 2, 5, 6))
        before_value = before_value.removesuffix(r"\s*") + f"(?:{re.escape(match[3])})?"
        after_value = f"(?:{re.escape(match[4])})?{after_value}"
        calls = {
            "open_pattern": _loose_pattern(opening) + _NAME + r"[^<\w.-]+",
            "close_pattern": closing,
            "repeats": True,
            "content": "xml-inline",
            "content_args": {"tag_pattern": rf"{before_key}(?P<key>[^<>\n]+){before_value}(?P<value>.*?){after_value}"},
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        }
        yield {"start_anchor": sentinels.SENTINEL, "fields": {"tool_calls": calls, "content": {"content": "text"}}}
    if own := get_response_template(chat.processor, config):
        yield own
