"""OpenAI's penalties, and constrained decoding by a JSON schema or a tool call's format, through llguidance."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import llguidance.hf
import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from llm_studio.data.tools import tool_names
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.tool_calls import ToolCallFormat
from llm_studio.errors import UnsupportedParameterError
from llm_studio.inference.params import ChatOptions
from llm_studio.inference.sequence import LogitsProcessor

# As templates write JSON. With free white space, a small model may write nothing else until it is cut.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ANY_OBJECT = {"type": "object"}


def apply_penalties(options: ChatOptions, logits: Tensor, output_ids: Sequence[int]) -> None:
    if counts := Counter(output_ids):
        penalties = [options.presence_penalty + options.frequency_penalty * count for count in counts.values()]
        logits[list(counts)] -= torch.tensor(penalties, device=logits.device)


class _GrammarMask:
    """Allows only the tokens that follow a grammar.

    It begins once `find_start` gives the tokens of the grammar that are written already, and ends when `is_over`.
    """

    def __init__(
        self,
        matcher: LLMatcher,
        param: str,
        find_start: Callable[[Sequence[int]], list[int] | None],
        is_over: Callable[[Sequence[int]], bool],
    ) -> None:
        self._matcher, self._param, self._find_start, self._is_over = matcher, param, find_start, is_over
        self._consumed: int | None = None

    def __call__(self, logits: Tensor, output_ids: Sequence[int]) -> None:
        if self._is_over(output_ids):
            return
        if self._consumed is not None:
            self._matcher.consume_tokens(list(output_ids[self._consumed :]))
        elif (start := self._find_start(output_ids)) is not None and self._matcher.validate_tokens(start) == len(start):
            self._matcher.consume_tokens(start)
        else:
            return
        self._consumed, allowed = len(output_ids), self._matcher.compute_logit_bias()
        _require_no_error(self._matcher, self._param)
        mask = torch.frombuffer(bytearray(allowed.ljust(len(logits), b"\0")), dtype=torch.uint8)[: len(logits)]
        logits.masked_fill_(mask.to(logits.device) == 0, -torch.inf)


class GrammarBuilder:
    def __init__(self, chat: ChatFormat) -> None:
        self._chat = chat

    def build(self, options: ChatOptions, calls: ToolCallFormat | None) -> LogitsProcessor | None:
        """Returns what holds a reply to its schema, or to a required or strict call, if anything must."""
        has_json_calls = calls is not None and calls.response_template is None
        is_forced = options.required_tools or options.json_schema is not None
        if not (is_forced or (options.strict_tools and has_json_calls)):
            return None
        param = "response_format" if options.json_schema is not None else "tools"
        names = options.required_tools or tool_names(options.tools)
        try:
            tokenizer, alternatives = self._tokenizer, []
        except ValueError as error:
            raise UnsupportedParameterError(
                param, f"This model's tokenizer cannot be held to a schema: {error}"
            ) from None
        if options.json_schema is not None and not options.required_tools:
            alternatives.append(f"{self._literal(self._chat.thinking.empty_reasoning)} {_json(options.json_schema)}")
        rules = []
        if calls:
            rules.append("call: " + " | ".join(self._call(calls, name, options) for name in names))
            opening = calls.lead + calls.opening if is_forced else calls.opening.lstrip()
            more = (
                f"({self._literal(calls.separator)} call)*" if calls.separator and options.parallel_tool_calls else ""
            )
            alternatives.append(f"{self._literal(opening)} call {more} {self._literal(calls.closing)}")
        matcher = LLMatcher(tokenizer, "\n".join([f"start: {' | '.join(alternatives)}", *rules]), log_level=0)
        _require_no_error(matcher, param)

        def find_start(output_ids: Sequence[int]) -> list[int] | None:
            if is_forced or calls is None:
                return []
            before, marker, rest = self._chat.tokenizer.decode(output_ids).partition(calls.marker)
            return self._chat.tokenize_plain(marker + rest).tolist() if marker and calls.can_follow(before) else None

        def has_named_a_tool(output_ids: Sequence[int]) -> bool:
            """Arguments that are not JSON have no grammar, so the model is free once it has written the name."""
            if calls is None or has_json_calls:
                return False
            text = self._chat.tokenizer.decode(output_ids)
            return any(calls.opening + name + calls.middle in text for name in names)

        return _GrammarMask(matcher, param, find_start, has_named_a_tool)

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        return llguidance.hf.from_tokenizer(self._chat.tokenizer, eos_token=list(self._chat.eos_token_ids))

    def _call(self, calls: ToolCallFormat, name: str, options: ChatOptions) -> str:
        if calls.response_template is not None:
            return self._literal(name + calls.middle)
        schema = next(tool["function"].get("parameters") for tool in options.tools if tool["function"]["name"] == name)
        arguments = _json(_ANY_OBJECT | (schema or {}), lenient=name not in options.strict_tools)
        return f"{self._literal(name + calls.middle)} {arguments}"

    def _literal(self, text: str) -> str:
        """Returns Lark for a text, in which a special token must be named by its id."""
        special = {
            str(token): token_id
            for token_id, token in self._chat.tokenizer.added_tokens_decoder.items()
            if str(token) in text and self._tokenizer.is_special_token(token_id)
        }
        pieces = re.split(f"({'|'.join(map(re.escape, special))})", text) if special else [text]
        return " ".join(f"<[{special[piece]}]>" if piece in special else json.dumps(piece) for piece in pieces if piece)


def _json(schema: dict[str, Any], *, lenient: bool = False) -> str:
    return "%json " + json.dumps(schema | {"x-guidance": _JSON_STYLE | {"lenient": lenient}})


def _require_no_error(matcher: LLMatcher, param: str) -> None:
    if matcher.is_error():
        cause = matcher.get_error().partition("\n")[0][:300]
        raise UnsupportedParameterError(param, f"The schema in {param} cannot be enforced: {cause}")
