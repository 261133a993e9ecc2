"""An example is a context and its answers: a pair, one labelled answer, or an answer alone."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from llm_studio.files import fingerprint

Message = dict[str, Any]
Conversation = tuple[Message, ...]

KIND_NAMES = {"pairs": "pairs", "labelled": "labelled answers", "answers": "answers alone"}


@dataclass(frozen=True)
class Example:
    key: str  # Names the example in every version of its dataset.
    rows: tuple[int, ...]  # The user's own row numbers.
    prompt: Conversation
    answer: Message
    rejected: Message | None = None
    rejected_prompt: Conversation | None = None
    label: bool | None = None
    tools: tuple[dict[str, Any], ...] = ()
    images: tuple[str, ...] = ()  # data: URIs, in the order of the prompt's image parts.
    tree: str | None = None  # Examples of one conversation tree share this.

    @cached_property
    def prompt_key(self) -> str:
        return fingerprint([self.prompt, self.tools, self.images])

    @property
    def sides(self) -> list[tuple[Conversation, Message]]:
        """The answer with its context, then the rejected answer with its own."""
        if self.rejected is None:
            return [(self.prompt, self.answer)]
        return [(self.prompt, self.answer), (self.rejected_prompt or self.prompt, self.rejected)]

    def flipped(self) -> "Example":
        if self.rejected is None:
            return replace(self, label=None if self.label is None else not self.label)
        swapped = replace(self, answer=self.rejected, rejected=self.answer)
        if self.rejected_prompt:
            return replace(swapped, prompt=self.rejected_prompt, rejected_prompt=self.prompt)
        return swapped

    def record(self) -> dict[str, Any]:
        """The example in TRL's conversational format."""
        record: dict[str, Any] = {"prompt": list(self.prompt)}
        if self.rejected is not None:
            record |= {"chosen": [self.answer], "rejected": [self.rejected]}
        else:
            record |= {"completion": [self.answer]} | ({} if self.label is None else {"label": self.label})
        optional = {"rejected_prompt": self.rejected_prompt, "tools": self.tools, "images": self.images}
        return record | {name: list(value) for name, value in optional.items() if value}

    def stored(self) -> dict[str, Any]:
        """`record`, with what a worker needs to split the data and to name the user's rows."""
        return self.record() | {"studio_origin": {"key": self.key, "rows": list(self.rows), "tree": self.tree}}

    @classmethod
    def restored(cls, record: dict[str, Any]) -> "Example":
        origin = record["studio_origin"]
        return cls(
            key=origin["key"],
            rows=tuple(origin["rows"]),
            prompt=tuple(record["prompt"]),
            answer=(record.get("chosen") or record["completion"])[0],
            rejected=record.get("rejected", [None])[0],
            rejected_prompt=tuple(record.get("rejected_prompt", ())) or None,
            label=record.get("label"),
            tools=tuple(record.get("tools", ())),
            images=tuple(record.get("images", ())),
            tree=origin["tree"],
        )


def kind_of(example: Example) -> str:
    return "pairs" if example.rejected is not None else "answers" if example.label is None else "labelled"


def text_of(message: Message) -> str:
    """A message as a person would read it."""
    content = message["content"]
    if not isinstance(content, str):
        content = "".join(part.get("text", "[image] ") for part in content)
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [content, *calls]))
