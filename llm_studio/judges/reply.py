"""Reads the verdict in an LLM judge's reply. Only what the reply states last counts, and prose is never read."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import JsonValue

from llm_studio.judges.prompt import PAIRWISE, YES_OR_NO, ReplyFormat

_VERDICT_KEYS = ("verdict", "winner")
_MARKUP = re.compile(r"[*`\"\[\]#]")
_LABEL = re.compile(r"\b(?:verdict|winner|decision|final answer)(?:(?: is)? ?([:：])| is\b)\s*", re.IGNORECASE)
_CHOICES = {PAIRWISE: r"(?:(?:answer|response|assistant|option)[ _]|it's a |a )?(a|b|tie)", YES_OR_NO: "(yes|no)"}
_ALONE = {kind: re.compile(rf"\s*{choice}[.!。]?\s*", re.IGNORECASE) for kind, choice in _CHOICES.items()}
# After the colon: a choice, not followed by another, and then the end of the line or a reason that is set off from it.
_BEFORE_A_REASON = {
    kind: re.compile(
        rf"{choice}(?!\s*[,/|?]\s*(?-i:{'|'.join(kind.preferences)})\b)(?: wins| is better)?[ \t]*"
        r"(?:$|[.,;:!(—–。，]|-+ |because\b)",
        re.IGNORECASE | re.MULTILINE,
    )
    for kind, choice in _CHOICES.items()
}


class JudgeReply(NamedTuple):
    preference: float | None  # For answer A, or for yes. None if the reply has no readable verdict.
    reason: str


def parse_reply(reply: str, kind: ReplyFormat = PAIRWISE) -> JudgeReply:
    """Reads the last JSON object with a verdict or, from a server that ignores the schema, the last verdict line."""
    text = reply.rpartition("</think>")[2].strip()
    verdict, reason, end = None, reply, 0
    for fields, end in _verdict_objects(text):  # noqa: B007
        verdict = _ALONE[kind].fullmatch(str(next(fields[key] for key in _VERDICT_KEYS if key in fields)))
        reason = f"{fields['reason']}\nVerdict: {verdict[1]}" if verdict and fields.get("reason") else reply
    rest = _MARKUP.sub("", text[end:]).strip()
    if alone := _ALONE[kind].fullmatch(rest.rpartition("\n")[2]):
        verdict, reason = alone, reply
    elif labels := list(_LABEL.finditer(rest)):
        has_colon, value = labels[-1][1], rest[labels[-1].end() :]
        verdict, reason = _BEFORE_A_REASON[kind].match(value) if has_colon else _ALONE[kind].fullmatch(value), reply
    preferences = {word.lower(): preference for word, preference in kind.preferences.items()}
    return JudgeReply(preferences[verdict[1].lower()] if verdict else None, reason.encode(errors="replace").decode())


def _verdict_objects(text: str) -> Iterator[tuple[dict[str, JsonValue], int]]:
    """Yields each outermost JSON object that has a verdict, with lower-case keys, and where it ends."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for brace in re.finditer(r'\{\s*"', text):
        if brace.start() < end:
            continue
        try:
            value, end = decoder.raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue
        if (fields := {key.lower(): each for key, each in value.items()}).keys() & set(_VERDICT_KEYS):
            yield fields, end
