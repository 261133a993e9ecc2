"""Filters a prompt's candidates, and pairs up those that are left."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import combinations
from typing import NamedTuple

from llm_studio.data.reasoning import split_tags
from llm_studio.records.answers import Comparison
from llm_studio.records.pairs import GIVEN, Candidate, CandidatePair, DiscardedAnswer, PairPrompt
from llm_studio.records.pairs_folder import PairsPlan
from llm_studio.reports.harms import is_repetitive
from llm_studio.rules.checker import Answer
from llm_studio.utils.files import fingerprint


class PromptCandidates(NamedTuple):
    prompt: PairPrompt
    pairs: list[CandidatePair]  # Where one side is meant to be chosen, it comes first and is the winner.
    discards: list[DiscardedAnswer]
    cut: set[str]  # The texts of the answers that had not ended.

    def comparisons(self) -> list[Comparison]:
        prompt, texts = self.prompt, (pair.answers.values() for pair in self.pairs)
        context = partial(Comparison, prompt=prompt.prompt, tools=prompt.tools)
        return [context(first=a, second=b, first_is_cut=a in self.cut, second_is_cut=b in self.cut) for a, b in texts]

    def answers(self) -> dict[str, Answer]:
        """Returns each side's answer, for the rules to check."""
        texts = {side: text for pair in self.pairs for side, text in pair.answers.items()}
        answer = partial(Answer.without_reasoning, self.prompt.prompt, self.prompt.tools)
        return {side: answer(text, is_cut=text in self.cut) for side, text in texts.items()}


class _KeptAnswer(NamedTuple):
    side: str
    text: str
    source: str


def pair_candidates(
    prompt: PairPrompt, plan: PairsPlan, candidates: Mapping[tuple[str, int, int], Candidate]
) -> PromptCandidates:
    """Returns the pairs and the discarded candidates of a prompt that every source has answered."""
    favoured = [_KeptAnswer(GIVEN, str(prompt.chosen), "the data")] if plan.method == "answers" else []
    others: list[_KeptAnswer] = []
    discards, cut = [], set()
    for index, source in enumerate(plan.writers):
        for number in range(source.answers):
            candidate = candidates[prompt.key, index, number]
            if reason := _discard_reason(candidate, [*favoured, *others], keep_cut=plan.keeps_cut):
                discards.append(
                    DiscardedAnswer(reason=reason, rows=prompt.rows, writer=source.name, text=candidate.text)
                )
            else:
                kept = _KeptAnswer(f"{index}.{number}", candidate.text, source.name)
                (favoured if source.is_favoured else others).append(kept)
                cut |= {candidate.text} if candidate.cut else set()
    if plan.method == "candidates":
        pairs = [_pair(prompt, first, second, None) for first, second in _diverse_order(others)]
    else:
        pairs = [_pair(prompt, chosen, rejected, chosen.side) for chosen in favoured for rejected in others]
    return PromptCandidates(prompt, pairs, discards, cut)


def are_equal(first: str, second: str) -> bool:
    return first.split() == second.split()


def _discard_reason(candidate: Candidate, kept: list[_KeptAnswer], *, keep_cut: bool) -> str | None:
    if candidate.missing_kind:
        return candidate.missing_kind
    if candidate.text.strip() and is_repetitive(candidate.text):
        return "looping"
    if candidate.cut and not keep_cut:
        return "cut"
    if not split_tags(candidate.text)[1].strip():
        return "empty"
    return "equal" if any(are_equal(candidate.text, answer.text) for answer in kept) else None


def _diverse_order(answers: list[_KeptAnswer]) -> list[tuple[_KeptAnswer, _KeptAnswer]]:
    """Returns every pair. Those from different sources come first, and those that share no answer before the rest."""
    remaining = sorted(combinations(answers, 2), key=lambda pair: pair[0].source == pair[1].source)
    ordered: list[tuple[_KeptAnswer, _KeptAnswer]] = []
    uses: Counter[_KeptAnswer] = Counter()
    while remaining:
        ordered.append(min(remaining, key=lambda pair: uses[pair[0]] + uses[pair[1]]))
        remaining.remove(ordered[-1])
        uses.update(ordered[-1])
    return ordered


def _pair(prompt: PairPrompt, first: _KeptAnswer, second: _KeptAnswer, winner: str | None) -> CandidatePair:
    return CandidatePair(
        key=fingerprint([prompt.key, first.text, second.text]),
        prompt=prompt.key,
        answers={answer.side: answer.text for answer in (first, second)},
        writers={answer.side: answer.source for answer in (first, second)},
        winner=winner,
    )
