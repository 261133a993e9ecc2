"""Encodes examples as prompt and completion ids, and reports each one that is truncated or skipped."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from llm_studio.data.examples import Conversation, Example, Message, message_text
from llm_studio.data.findings import Finding
from llm_studio.data.reasoning import REASONING_FIELDS
from llm_studio.encoding import truncation
from llm_studio.encoding.chat_format import ChatFormat, TemplateError, Tools
from llm_studio.encoding.sentinels import ANSWER_TEXT, ASSISTANT
from llm_studio.encoding.tokens import PromptImages, TokenIds, TokenizedExample, TokenSequence, common_prefix_length

_BATCH_SIZE = 128
_Sides = tuple[TokenSequence, ...]  # The chosen (or only) side, then the rejected one.


class RenderedSide(NamedTuple):
    prompt: str  # The text that inference sends, with the generation prompt.
    full: str  # The text with the answer.
    issue: str | None  # A kind of finding.


@dataclass(frozen=True)
class EncodingResult:
    """One example's token sequences before and after truncation, with the issues found on the way."""

    example: Example
    untruncated: _Sides  # Empty when the chat template refuses the example.
    truncated: _Sides  # Empty when the example is skipped.
    issues: dict[str, str]  # A detail for each kind of finding.
    turns: tuple[TokenSequence, ...] = ()  # As in `TokenizedExample`. The sides are then its last usable turn.


class ExampleEncoder:
    def __init__(self, chat: ChatFormat, limits: truncation.LengthLimits) -> None:
        self.chat, self.limits = chat, limits

    def encode(self, examples: Sequence[Example]) -> tuple[list[TokenizedExample], list[Finding]]:
        collector = FindingCollector()
        results = map(collector.add, self.encode_each(examples))
        return [tokenized for tokenized in results if tokenized], collector.findings()

    def encode_each(self, examples: Sequence[Example]) -> Iterator[EncodingResult]:
        """Yields a result for each example. Each trained turn is encoded as it would be generated, as a last answer."""
        turns = (turn for each in examples for turn in (*map(each.up_to_turn, each.trained_turns), each))
        results = self._encode_last_answers(turns)
        for example in examples:
            own = list(islice(results, len(example.trained_turns) + 1))
            yield self._join_turns(own) if example.trained_turns else own[0]

    def _join_turns(self, results: list[EncodingResult]) -> EncodingResult:
        is_lost_pair = results[-1].example.rejected and not results[-1].truncated
        usable = [] if is_lost_pair else [result for result in results if result.truncated]
        turns: list[TokenSequence] = []
        for turn in (result.truncated[0] for result in usable):
            if turns and not self.chat.completion_is_separate and (joined := turns[-1].joined_with(turn)):
                turns[-1] = joined
            else:
                turns.append(turn)
        issues = {kind: detail for result in reversed(results) for kind, detail in result.issues.items()}
        return replace((usable or results)[-1], issues=issues, turns=tuple(turns))

    def _encode_last_answers(self, examples: Iterator[Example]) -> Iterator[EncodingResult]:
        while batch := list(islice(examples, _BATCH_SIZE)):
            rendered = [self._try_render(example) for example in batch]
            ids = self._tokenize_texts([side for sides in rendered if isinstance(sides, list) for side in sides])
            for example, sides in zip(batch, rendered, strict=True):
                try:
                    if isinstance(sides, TemplateError):
                        raise sides
                    yield self._encode_example(example, sides, ids)
                except TemplateError as error:
                    detail = f"Row {example.rows[0]}: {str(error)[:200]}."
                    yield EncodingResult(example, (), (), {"template_error": detail})

    def encode_prompt(
        self, context: Conversation, tools: Tools = (), images: tuple[str, ...] = (), begun: str = ""
    ) -> TokenSequence:
        """Returns the prompt ids that inference sends, with no truncation. `begun` is an answer to continue."""
        text = self.chat.render(context, tools, add_generation_prompt=True)
        text += self.chat.thinking.empty_reasoning + begun if begun else ""
        prompt_images = PromptImages(text, images) if images else None
        ids = self.chat.image_prompt_ids(prompt_images) if prompt_images else self.chat.tokenize([text])[0]
        if not prompt_images:
            self.chat.require_embeddings(ids)
        return TokenSequence(ids, ids[:0], prompt_images)

    def render_completion(self, context: Conversation, tools: Tools, answer: Message) -> str:
        """Returns the text that training puts after the prompt for this answer, or nothing if that cannot be told."""
        try:
            prompt = self.chat.render(context, tools, add_generation_prompt=True)
            full = self._render_answer(context, tools, prompt, answer).full
        except TemplateError:
            return ""
        return full.removeprefix(prompt) if full.startswith(prompt) else ""

    def encode_for_inference(self, example: Example) -> tuple[Conversation, TokenIds]:
        """Returns the messages that another program would give the trained model, and their ids."""
        return example.prompt, self.encode_prompt(example.prompt, example.tools, example.images).prompt_ids

    def _try_render(self, example: Example) -> list[RenderedSide] | TemplateError:
        try:
            return self._render(example, 0)
        except TemplateError as error:
            return error

    def _render(self, example: Example, dropped_rounds: int) -> list[RenderedSide]:
        if self.chat.is_prefix_lm and not example.images:
            raise TemplateError("this model needs an image in every example")
        sides: list[RenderedSide] = []
        for context, answer in self._sides(example):
            context = truncation.without_rounds(context, dropped_rounds)
            if not sides or example.rejected_prompt:  # Otherwise the sides share the prompt.
                prompt = self.chat.render(context, example.tools, add_generation_prompt=True)
            if self.chat.completion_is_separate:
                sides.append(RenderedSide(prompt, prompt, self.chat.thinking.prepare_answer(answer).issue))
            else:
                sides.append(self._render_answer(context, example.tools, prompt, answer))
        return sides

    def _sides(self, example: Example) -> list[tuple[Conversation, Message]]:
        """Returns the sides with the reasoning behind the last round's tool calls, which inference sends back."""
        sides = []
        for context, answer in example.sides:
            start = max(truncation.round_starts(context), default=0)
            last_round = list(context[start:])
            for index, (turn, chosen) in enumerate(zip(last_round, example.prompt[start:], strict=False), start):
                if turn == chosen and (thinking := example.turn_fields.get(index, {}).get("thinking")):
                    last_round[index - start] = turn | {"thinking": thinking}
            sides.append(((*context[:start], *map(self.chat.thinking.prepare_past_turn, last_round)), answer))
        return sides

    def _render_answer(self, context: Conversation, tools: Tools, prompt: str, answer: Message) -> RenderedSide:
        """Puts the answer's text after the exact prompt, since many templates open a past turn unlike a new one."""
        chat, prepared = self.chat, self.chat.thinking.prepare_answer(answer)
        full = chat.render([*context, prepared.message], tools)
        if prepared.prefix or not full.startswith(prompt):
            opening = chat.render([*context, ASSISTANT], tools).partition(ANSWER_TEXT)[0]
            if start := next((text for text in (opening, opening.rstrip()) if full.startswith(text)), None):
                full = prompt + (prepared.prefix or chat.thinking.empty_reasoning) + full.removeprefix(start)
        if not full.startswith(prompt) and (bare := tuple(map(_without_reasoning, context))) != context:
            # Some drop a round's reasoning once it has its final answer.
            side = self._render_answer(bare, tools, chat.render(bare, tools, add_generation_prompt=True), answer)
            if side.full.startswith(side.prompt):
                return RenderedSide(prompt, prompt + side.full.removeprefix(side.prompt), side.issue)
        is_complete = all(contains_text(full, text) for text in (prepared.reasoning, prepared.message["content"]))
        return RenderedSide(prompt, full, prepared.issue if is_complete else "text_dropped")

    def _tokenize_texts(self, sides: Sequence[RenderedSide]) -> dict[str, TokenIds]:
        texts = list({text for side in sides for text in (side.prompt, side.full)})
        return dict(zip(texts, self.chat.tokenize(texts), strict=True))

    def _full_ids(self, side: RenderedSide, ids: dict[str, TokenIds]) -> TokenIds:
        """Returns the full text's ids. If a token would span the prompt's end, the answer is tokenized alone."""
        prompt, full = ids[side.prompt], ids[side.full]
        if common_prefix_length(prompt, full) == len(prompt) or not side.full.startswith(side.prompt):
            return full
        separate = np.concatenate([prompt, self.chat.tokenize_plain(side.full.removeprefix(side.prompt))])
        return separate if self.chat.tokenizer.decode(separate) == self.chat.tokenizer.decode(full) else full

    def _encode_example(self, example: Example, texts: list[RenderedSide], ids: dict[str, TokenIds]) -> EncodingResult:
        sides, mismatch = self._split_prompt_completion(example, texts, ids)
        for side in () if example.images else sides:
            self.chat.require_embeddings(side.ids)
        issues = {side.issue: "" for side in texts if side.issue}
        if mismatch:
            issues["template_mismatch"] = f"Inference ends the prompt of row {example.rows[0]} with {mismatch[-60:]!r}."
        contents = (message_text(message) for context, answer in example.sides for message in (*context, answer))
        if special := [match[0] for match in map(self.chat.special_token_pattern.search, contents) if match]:
            issues["special_tokens"] = f"Row {example.rows[0]} has {special[0]}."
        truncated = self._truncate(example, sides)
        if not truncated:
            issues["too_long"] = f"Row {example.rows[0]} needs {max(map(len, sides)):,} tokens."
        elif not self.limits.cuts_answers and _count_answer_tokens(truncated) < _count_answer_tokens(sides):
            sizes = f"{max(map(len, sides)):,} tokens, and the limit is {self.limits.max_length:,}"
            truncated, issues["answer_too_long"] = (), f"Row {example.rows[0]} has {sizes}."
        elif len(truncated) == 2 and truncated[0].digest == truncated[1].digest:
            truncated, issues["identical_when_cut"] = (), ""
        elif list(map(len, truncated)) != list(map(len, sides)):
            issues["cut"] = f"The limit is {self.limits.max_length:,} tokens."
        return EncodingResult(example, sides, truncated, issues)

    def _split_prompt_completion(
        self, example: Example, texts: list[RenderedSide], ids: dict[str, TokenIds]
    ) -> tuple[_Sides, str]:
        """Returns each side's prompt and completion ids, and any end of the inference prompt that training lacks.

        This decides the last-answer mask (TRL's completion mask, or loss mask): the last assistant turn is
        trained, and every earlier turn is prompt. The completion starts where the ids of the prompt and of the full
        conversation first differ. Sides with one prompt split at the same token.
        """
        full_ids = [(side.prompt, self._full_ids(side, ids)) for side in texts]
        starts: dict[str, int] = {}
        for text, full in full_ids:
            starts[text] = min(common_prefix_length(ids[text], full), starts.get(text, len(ids[text])))
        if not all(starts.values()):
            raise TemplateError("the prompt has no tokens in common with the whole conversation")
        prompts = {}
        for text, start in starts.items():
            images = PromptImages(text, example.images) if example.images else None
            sent = self.chat.image_prompt_ids(images) if images else ids[text]
            prompts[text] = (sent[: len(sent) - (len(ids[text]) - start)], images)
        sides = tuple(
            TokenSequence(prompts[text][0], self._completion_ids(answer, full[starts[text] :]), prompts[text][1])
            for (text, full), (_, answer) in zip(full_ids, example.sides, strict=True)
        )
        missing = [ids[text][start:] for text, start in starts.items() if start < len(ids[text])]
        return sides, self.chat.tokenizer.decode(missing[0]) if missing else ""

    def _completion_ids(self, message: Message, rest: TokenIds) -> TokenIds:
        """Returns the answer's ids with one end-of-turn token, and nothing after it."""
        if self.chat.completion_is_separate:
            return self.chat.tokenize_target(self.chat.thinking.prepare_answer(message).message)
        ends = self.chat.end_of_turn
        end, trailer = ends.after_tool_call if "tool_calls" in message else ends.after_text
        if trailer is None:
            return np.append(rest, np.int32(end))
        if len(rest) > len(trailer) > 0 and np.array_equal(rest[-len(trailer) :], trailer):
            rest = rest[: -len(trailer)]
        if not len(rest):
            raise TemplateError("the template leaves the answer out")
        return rest.copy()  # A view would keep the whole rendering alive.

    def _truncate(self, example: Example, sides: _Sides) -> _Sides:
        """Drops the oldest rounds, then prompt text, then the completion's end. Returns () if that is not enough."""
        limits, longest = self.limits, max(len(side.prompt_ids) for side in sides)
        budget = truncation.prompt_budget([len(side.completion_ids) for side in sides], limits)
        if example.images:
            if longest >= limits.max_length or longest > (limits.max_prompt_length or longest):
                return ()
        elif longest > budget:
            dropped, sides = self._drop_rounds(example, sides, budget)
            shortened = []
            for side, (context, _) in zip(sides, self._sides(example), strict=True):
                context = truncation.without_rounds(context, dropped)
                ids = truncation.truncate_prompt(self.chat, context, example.tools, side.prompt_ids, budget, limits)
                if ids is None:
                    return ()
                shortened.append(replace(side, prompt_ids=ids))
            sides = tuple(shortened)
        return tuple(truncation.truncate_completion(side, limits) for side in sides)

    def _drop_rounds(self, example: Example, sides: _Sides, budget: int) -> tuple[int, _Sides]:
        """Returns how many of the oldest rounds must go for the prompts to fit, and the sides without them."""

        def without(count: int) -> _Sides:
            texts = self._render(example, count)
            return self._split_prompt_completion(example, texts, self._tokenize_texts(texts))[0]

        droppable = max(len(truncation.round_starts(context)) for context, _ in example.sides) - 1
        if droppable < 1:
            return 0, sides
        counts = range(1, droppable)
        count = 1 + bisect.bisect_left(counts, True, key=lambda n: all(len(s.prompt_ids) <= budget for s in without(n)))
        return count, without(count)


class FindingCollector:
    """Groups the issues of many encoding results into findings."""

    def __init__(self) -> None:
        self._examples: dict[str, list[Example]] = defaultdict(list)
        self._details: dict[str, str] = {}

    def add(self, result: EncodingResult) -> TokenizedExample | None:
        """Records the result's issues, and returns its example's tokens unless it is skipped."""
        example, sides = result.example, result.truncated
        for kind, detail in result.issues.items():
            self._examples[kind].append(example)
            self._details.setdefault(kind, detail)
        if not sides:
            return None
        return TokenizedExample(example.key, example.rows, example.prompt_key, sides, example.label, result.turns)

    def findings(self) -> list[Finding]:
        return [Finding.from_examples(kind, examples, self._details[kind]) for kind, examples in self._examples.items()]


def _without_reasoning(message: Message) -> Message:
    return {key: value for key, value in message.items() if key not in REASONING_FIELDS}


def _count_answer_tokens(sides: _Sides) -> int:
    return sum(len(side.completion_ids) for side in sides)


def contains_text(rendered: str, text: str) -> bool:
    return text.strip() in rendered or "".join(text.split()) in "".join(rendered.split())
