"""Examples -> tokens, with an account of every cut and every example that is set aside."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from llm_studio.data.examples import Conversation, Example, Message, text_of
from llm_studio.data.findings import Finding
from llm_studio.encoding.chat_format import ChatFormat, TemplateError, Tools
from llm_studio.encoding.rendering import Rendered, render_answer
from llm_studio.encoding.thinking import Reply
from llm_studio.encoding.tokens import Encoded, Ids, Pictures, Tokens, as_ids, common_prefix
from llm_studio.encoding.truncation import (
    answer_room,
    cut_prompt,
    prompt_room,
    round_starts,
    text_places,
    without_rounds,
)
from llm_studio.encoding.turn_ends import Ending
from llm_studio.settings.config import LengthSettings

_BATCH = 128


@dataclass(frozen=True)
class Attempt:
    """What became of one example."""

    example: Example
    whole: tuple[Tokens, ...]  # Before any cut; empty when the template refuses the example.
    kept: tuple[Tokens, ...]  # Empty when the example is set aside.
    remarks: dict[str, str]  # Finding kinds, with a detail.

    def encoded(self) -> Encoded | None:
        example = self.example
        return Encoded(example.key, example.rows, example.prompt_key, self.kept, example.label) if self.kept else None


class Encoder:
    def __init__(self, chat: ChatFormat, limits: LengthSettings) -> None:
        self.chat, self.limits = chat, limits

    def encode(self, examples: Sequence[Example]) -> tuple[list[Encoded], list[Finding]]:
        encoded, account = [], Account()
        for attempt in self.attempts(examples):
            account.add(attempt)
            if kept := attempt.encoded():
                encoded.append(kept)
        return encoded, account.findings()

    def attempts(self, examples: Sequence[Example]) -> Iterator[Attempt]:
        for start in range(0, len(examples), _BATCH):
            batch = examples[start : start + _BATCH]
            rendered = [self._try_render(example) for example in batch]
            ids = self._ids_of([side for sides in rendered if isinstance(sides, list) for side in sides])
            for example, sides in zip(batch, rendered, strict=True):
                try:
                    if isinstance(sides, TemplateError):
                        raise sides
                    yield self._attempt(example, sides, ids)
                except TemplateError as error:
                    yield Attempt(example, (), (), {"template_error": f"Row {example.rows[0]}: {str(error)[:200]}."})

    def prompt(self, context: Conversation, tools: Tools = (), images: tuple[str, ...] = ()) -> Tokens:
        """What inference sends for a conversation, uncut."""
        text = self.chat.render(context, tools, open_turn=True)
        if not images:
            return Tokens(self.chat.tokenize([text])[0], as_ids([]))
        pictures = Pictures(text, images)
        return Tokens(as_ids(self.chat.with_images(pictures)["input_ids"][0].tolist()), as_ids([]), pictures)

    def _try_render(self, example: Example) -> list[Rendered] | TemplateError:
        try:
            return self._render(example, 0)
        except TemplateError as error:
            return error

    def _render(self, example: Example, dropped_rounds: int) -> list[Rendered]:
        if self.chat.is_prefix_model and not example.images:
            raise TemplateError("this model needs an image in every example")
        sides: list[Rendered] = []
        for context, answer in example.sides:
            context = without_rounds(context, dropped_rounds)
            is_known = sides and not example.rejected_prompt
            prompt = sides[0].prompt if is_known else self.chat.render(context, example.tools, open_turn=True)
            if self.chat.answer_is_separate:
                sides.append(Rendered(prompt, prompt, self._separate(answer).remark))
            else:
                sides.append(self._render_answer(context, example.tools, prompt, answer))
        return sides

    def _render_answer(self, context: Conversation, tools: Tools, prompt: str, answer: Message) -> Rendered:
        return render_answer(self.chat, context, tools, prompt, answer)

    def _separate(self, answer: Message) -> Reply:
        """An answer that the template does not write."""
        return self.chat.thinking.reply(answer)

    def _ids_of(self, sides: Sequence[Rendered]) -> dict[str, Ids]:
        texts = list({text for side in sides for text in (side.prompt, side.whole)})
        return dict(zip(texts, self.chat.tokenize(texts), strict=True))

    def _whole_ids(self, side: Rendered, ids: dict[str, Ids]) -> Ids:
        """Where a token would span the prompt's end, the answer is tokenised alone, as the model must write it."""
        prompt, whole = ids[side.prompt], ids[side.whole]
        if common_prefix(prompt, whole) == len(prompt) or not side.whole.startswith(side.prompt):
            return whole
        apart = np.concatenate([prompt, self.chat.plain_ids(side.whole.removeprefix(side.prompt))])
        return apart if self.chat.tokenizer.decode(apart) == self.chat.tokenizer.decode(whole) else whole

    def _attempt(self, example: Example, texts: list[Rendered], ids: dict[str, Ids]) -> Attempt:
        whole, unsent = self._tokens(example, texts, ids)
        remarks = {side.remark: "" for side in texts if side.remark}
        if unsent:
            remarks["template_mismatch"] = f"Inference ends the prompt of row {example.rows[0]} with {unsent[-60:]!r}."
        words = (text_of(message) for context, answer in example.sides for message in (*context, answer))
        if special := next(filter(None, map(self.chat.special_text.search, words)), None):
            remarks["special_tokens"] = f"Row {example.rows[0]} has {special[0]}."
        kept = self._fit(example, whole)
        if not kept:
            remarks["too_long"] = f"Row {example.rows[0]} needs {max(map(len, whole)):,} tokens."
        elif len(kept) == 2 and kept[0].digest == kept[1].digest:
            kept, remarks["identical_when_cut"] = (), ""
        elif list(map(len, kept)) != list(map(len, whole)):
            remarks["cut"] = f"The limit is {self.limits.max_length:,} tokens."
        return Attempt(example, whole, kept, remarks)

    def _tokens(self, example: Example, texts: list[Rendered], ids: dict[str, Ids]) -> tuple[tuple[Tokens, ...], str]:
        """The sides, and any end of the prompt that they lack: an answer starts where the two renderings part.

        Sides with one prompt part at the same token.
        """
        wholes = [(side.prompt, self._whole_ids(side, ids)) for side in texts]
        starts: dict[str, int] = {}
        for prompt, whole in wholes:
            starts[prompt] = min(common_prefix(ids[prompt], whole), starts.get(prompt, len(ids[prompt])))
        if not all(starts.values()):
            raise TemplateError("the prompt has no tokens in common with the whole conversation")
        prompts = {}
        for text, start in starts.items():
            pictures = Pictures(text, example.images) if example.images else None
            sent = as_ids(self.chat.with_images(pictures)["input_ids"][0].tolist()) if pictures else ids[text]
            prompts[text] = (sent[: len(sent) - (len(ids[text]) - start)], pictures)
        sides = tuple(
            Tokens(prompts[prompt][0], self._answer(answer, whole[starts[prompt] :]), prompts[prompt][1])
            for (prompt, whole), (_, answer) in zip(wholes, example.sides, strict=True)
        )
        unsent = [ids[text][start:] for text, start in starts.items() if start < len(ids[text])]
        return sides, self.chat.tokenizer.decode(unsent[0]) if unsent else ""

    def _answer(self, message: Message, rest: Ids) -> Ids:
        """The answer with its one end-of-turn token, and nothing after it."""
        if self.chat.answer_is_separate:
            return self.chat.separate_answer(self._separate(message).message)
        end, trailer = self._ending(message)
        if trailer is None:
            return np.append(rest, as_ids([end]))
        if len(rest) > len(trailer) > 0 and np.array_equal(rest[-len(trailer) :], trailer):
            rest = rest[: -len(trailer)]
        if not len(rest):
            raise TemplateError("the template leaves the answer out")
        return rest.copy()  # A view would keep the whole rendering alive.

    def _ending(self, answer: Message) -> Ending:
        return self.chat.ends.of_call if "tool_calls" in answer else self.chat.ends.of_text

    def _fit(self, example: Example, whole: tuple[Tokens, ...]) -> tuple[Tokens, ...]:
        limits, longest = self.limits, max(len(side.prompt) for side in whole)
        room = prompt_room([len(side.answer) for side in whole], limits)
        sides = whole
        if example.images:
            if longest >= limits.max_length or longest > (limits.max_prompt_length or longest):
                return ()
        elif longest > room:
            dropped, sides = self._drop_rounds(example, whole, room)
            cut = []
            for side, (context, _) in zip(sides, example.sides, strict=True):
                if (prompt := self._cut(side.prompt, without_rounds(context, dropped), example.tools, room)) is None:
                    return ()
                cut.append(replace(side, prompt=prompt))
            sides = tuple(cut)
        return tuple(replace(side, answer=side.answer[: answer_room(len(side.prompt), limits)]) for side in sides)

    def _cut(self, prompt: Ids, context: Conversation, tools: Tools, room: int) -> Ids | None:
        if len(prompt) <= room:
            return prompt
        return cut_prompt(prompt, text_places(self.chat, context, tools, prompt), room, self.limits)

    def _drop_rounds(self, example: Example, whole: tuple[Tokens, ...], room: int) -> tuple[int, tuple[Tokens, ...]]:
        """How many must go, and the sides without them."""

        def without(count: int) -> tuple[Tokens, ...]:
            texts = self._render(example, count)
            return self._tokens(example, texts, self._ids_of(texts))[0]

        droppable = max(len(round_starts(context)) for context, _ in example.sides) - 1
        if droppable < 1:
            return 0, whole
        fits = bisect.bisect_left(
            range(1, droppable), True, key=lambda n: all(len(s.prompt) <= room for s in without(n))
        )
        return fits + 1, without(fits + 1)


class Account:
    """Gathers the remarks on many attempts into findings."""

    def __init__(self) -> None:
        self._examples: dict[str, list[Example]] = defaultdict(list)
        self._details: dict[str, str] = {}

    def add(self, attempt: Attempt) -> None:
        for kind, detail in attempt.remarks.items():
            self._examples[kind].append(attempt.example)
            self._details.setdefault(kind, detail)

    def findings(self) -> list[Finding]:
        return [Finding.about(kind, examples, self._details[kind]) for kind, examples in self._examples.items()]
