"""One row's cells -> its context and answers, whichever way they are spelled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from llm_studio.data.examples import NO_ANSWER, Example, Message, text_of
from llm_studio.data.images import place_images
from llm_studio.data.mapping import Columns, cell_format
from llm_studio.data.messages import parse_history, parse_messages, parse_tools, parse_transcript, structured
from llm_studio.data.reasoning import FIELDS
from llm_studio.data.table import CellError, Row, Table, as_text, is_blank
from llm_studio.records.provenance import Provenance

_SPOKEN = ("prompt", "rejected_prompt", "answer", "rejected_answer", "answer_a", "answer_b")
_STAND_IN: Message = {"role": "assistant", "content": "-"}  # A context is found by its answer.


class SetAside(Exception):
    """A row gives no example. `kind` is the finding that will report it."""

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(detail)
        self.kind, self.detail = kind, detail


@dataclass(frozen=True)
class Side:
    context: list[Message]
    answer: Message


class CellReader:
    def __init__(self, table: Table, columns: Columns) -> None:
        self.table, self.columns = table, columns
        self.rows: dict[int, Row] = dict(table.rows())
        self.formats = {name: cell_format(table, name) for role in _SPOKEN for name in columns.get(role, [])}
        if self.formats.get(prompt := self.name("prompt")) == "text":
            # Beside a plain prompt that it does not quote, "Human: ..." is just an answer.
            first = list(islice(self.rows.values(), 50))
            for name in [name for name, kind in self.formats.items() if kind == "transcript"]:
                if 2 * sum(as_text(row[prompt]).strip() in as_text(row[name]) for row in first) <= len(first):
                    self.formats[name] = "text"

    def name(self, role: str) -> str:
        return self.columns.get(role, [""])[0]

    def cell(self, row: int, role: str) -> Any:
        return self.rows[row][self.name(role)] if role in self.columns else None

    def prompt(self, row: int, role: str = "prompt") -> list[Message]:
        messages: list[Message] = []
        texts = []
        for name in self.columns.get(role, []):
            if self.formats[name] != "text":
                messages += self._messages(row, name, "user")
            elif not is_blank(cell := self.rows[row][name]):
                texts.append(as_text(cell))
        if messages and messages[-1] == {"role": "assistant", "content": ""}:  # A transcript's closing "Assistant:".
            messages.pop()
        return messages + ([{"role": "user", "content": "\n\n".join(texts)}] if texts else [])

    def side(self, row: int, role: str, answer: list[Message] | None = None) -> Side:
        """The row's own turns, up to the answer in the column of `role`."""
        prompt = self.prompt(row)
        turns = self._messages(row, self.name(role), "assistant") if answer is None else answer
        own_prompt = self.prompt(row, "rejected_prompt") if role == "rejected_answer" else []
        if not turns or turns[-1]["role"] != "assistant" or not text_of(turns[-1]).strip():
            raise SetAside("empty", f"Row {row} has no answer in the column '{self.name(role)}'.")
        if not isinstance(turns[-1]["content"], str):
            raise SetAside("unreadable", f"Row {row}, column '{self.name(role)}', has an image in the answer.")
        context = _joined(prompt, turns[:-1])
        if own_prompt:
            context = _with_last_prompt(context, own_prompt) if len(own_prompt) == 1 else own_prompt
        if not any(message["role"] != "system" and text_of(message).strip() for message in context):
            raise SetAside(
                "empty", f"Row {row} has no prompt in the column '{self.name('prompt') or self.name(role)}'."
            )
        with self.reading(row, self.name("history")):
            history = parse_history(self.cell(row, "history"))
        opening = int(context[0]["role"] == "system")
        if history[-1:] == context[opening : opening + 1]:  # The history already ends with the prompt.
            history.pop()
        return Side([*context[:opening], *history, *context[opening:]], turns[-1])

    def example(
        self, key: str, rows: list[int], sides: list[Side], earlier: list[int] | None = None, **facts: Any
    ) -> Example:
        """`earlier` are the rows of the rounds before, from the root down."""
        chain = [*(earlier or []), rows[0]]
        rounds = [self.side(row, "answer") for row in chain[:-1]]
        before = [message for side in rounds for message in (*side.context, side.answer)]
        contexts = [self._with_system(chain[0], _without_thinking(before + side.context)) for side in sides]
        sources = [image for row in chain for image in _listed(self.cell(row, "images"))]
        with self.reading(rows[0], self.name("images") or self.name("prompt") or self.name("answer")):
            distinct = contexts[:1] if contexts[0] == contexts[-1] else contexts
            placed = [place_images(context, sources, self.table) for context in distinct]
            if placed[0][1] != placed[-1][1]:
                raise CellError("gives the two sides different images")
        prompt, other = placed[0][0], placed[-1][0]
        if len(sides) == 2 and prompt == other and _same(sides[0].answer, sides[1].answer):
            raise SetAside("identical")
        tools = next((found for row in reversed(chain) if (found := self._tools(row))), [])
        return Example(
            key=key,
            rows=tuple(dict.fromkeys(rows)),
            prompt=prompt,
            answer=sides[0].answer,
            rejected=sides[1].answer if len(sides) == 2 else None,
            rejected_prompt=None if other == prompt else other,
            tools=tuple(tools),
            images=placed[0][1],
            **facts,
        )

    def question(self, row: int) -> Example:
        """A row of prompts alone. It has NO_ANSWER, unless its conversation ends with one."""
        side = self.side(row, "prompt", [_STAND_IN])
        if side.context[-1]["role"] == "assistant" and len(side.context) > 1:
            return self.example(str(row), [row], [Side(side.context[:-1], side.context[-1])])
        return self.example(str(row), [row], [replace(side, answer=NO_ANSWER)])

    def provenance(self, row: int) -> Provenance | None:
        """A column of this name may also be the user's own, which means something else."""
        if (cell := self.rows[row].get("provenance")) is None:
            return None
        try:
            return Provenance.model_validate(structured(cell))
        except ValueError:
            return None

    @contextmanager
    def reading(self, row: int, column: str) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            raise SetAside("unreadable", f"Row {row}, column '{column}', {error}.") from None

    def _messages(self, row: int, name: str, speaker: str) -> list[Message]:
        cell = self.rows[row][name]
        if is_blank(cell):
            return []
        with self.reading(row, name):
            if self.formats[name] == "transcript":
                return parse_transcript(as_text(cell))
            looks_structured = not isinstance(cell, str) or cell.lstrip().startswith(("[{", "[\n", "[ {", '{"', "[]"))
            if isinstance(cell, list | dict) and self.formats[name] == "text":
                looks_structured = any(key in as_text(cell)[:200] for key in ('"role"', '"from"'))
            elif self.formats[name] == "text":
                looks_structured = False
            return parse_messages(cell) if looks_structured else [{"role": speaker, "content": as_text(cell)}]

    def _with_system(self, row: int, context: list[Message]) -> list[Message]:
        system = self.cell(row, "system")
        if is_blank(system):
            return context
        if context[0]["role"] != "system":
            return [{"role": "system", "content": as_text(system)}, *context]
        texts = dict.fromkeys([as_text(system), text_of(context[0])])
        return [{"role": "system", "content": "\n\n".join(texts)}, *context[1:]]

    def _tools(self, row: int) -> list[dict[str, Any]]:
        name, cell = self.name("tools"), self.cell(row, "tools")
        for role in ("prompt", "answer"):  # OpenAI's format keeps the tools beside the messages.
            if is_blank(cell) and self.formats.get(self.name(role)) == "messages":
                holder = structured(self.cell(row, role))
                name, cell = self.name(role), holder.get("tools") if isinstance(holder, dict) else None
        with self.reading(row, name):
            return parse_tools(cell)


def _joined(prompt: list[Message], lead: list[Message]) -> list[Message]:
    """The prompt, then the turns before the answer. A prompt that those turns repeat appears once."""
    asked = [text_of(message).strip() for message in prompt if message["role"] != "system"]
    said = [text_of(message).strip() for message in lead if message["role"] != "system"]
    if not lead or (said[: len(asked)] != asked and said[-len(asked) :] != asked):
        return prompt + lead
    return lead if lead[0]["role"] == "system" else [m for m in prompt if m["role"] == "system"] + lead


def _with_last_prompt(context: list[Message], prompt: list[Message]) -> list[Message]:
    last = max((index for index, message in enumerate(context) if message["role"] == "user"), default=len(context))
    return [*context[:last], *prompt, *context[last + 1 :]]


def _without_thinking(context: list[Message]) -> list[Message]:
    """Earlier turns' reasoning is not trained, and must not change which prompts are held out."""
    return [{key: value for key, value in message.items() if key != "thinking"} for message in context]


def _same(first: Message, second: Message) -> bool:
    reasoning = all(first.get(name) == second.get(name) for name in FIELDS)
    return reasoning and text_of(first).strip() == text_of(second).strip()


def _listed(cell: Any) -> list[Any]:
    value = structured(cell)
    return [] if is_blank(value) else value if isinstance(value, list) else [value]
