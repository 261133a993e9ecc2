"""Habits: the phrases that the tuned model uses far more, or far less, than the start.

Phrases are ranked by log-odds with a prior from both models (Monroe, Colaresi and Quinn, 2008), and tested on the same
prompts by a sign test, with the false discovery rate under control.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex
from scipy.special import bdtr

from llm_studio.data.examples import Example
from llm_studio.records.answers import AnswerPair
from llm_studio.records.rules import Habit
from llm_studio.reports.intervals import sign_test
from llm_studio.reports.scorecard import side_answers
from llm_studio.rules.checker import UNSPACED, Answer, RuleChecker
from llm_studio.rules.examples import AnswerTest, ExampleMatcher, ExampleMatches
from llm_studio.settings.rules import Rule

_FALSE_DISCOVERY_RATE = 0.05
_MIN_ANSWERS = 6  # With fewer, a sign test cannot reach 5%.
_MIN_DIFFERENCE = 0.1  # In the share of answers.
_MIN_RATIO = 2  # In uses per token.
_NGRAM, _MAX_TOKENS = 3, 16  # Phrases are found at up to the first length, and extended up to the second.
_SHARED = 0.8  # A phrase takes in the next word if this share of its answers have it too.
_PRIOR_ANSWERS = 4  # The prior's weight.
_MAX_HABITS, _MAX_ROWS = 6, 200  # In each direction; for each habit.
_LETTER = rf"[^\W{UNSPACED}]"
_TOKEN = regex.compile(rf"{_LETTER}+(?:'{_LETTER}+)*|\X(?<=\S)")

_START, _TUNED = 0, 1  # The sides.

Phrase = tuple[str, ...]


class _Use(NamedTuple):
    answer: int  # Twice the prompt's index, plus the side.
    position: int


def find_habits(pairs: Sequence[AnswerPair]) -> list[Habit]:
    """Returns those that are used more and then those that are used less, each with the strongest first."""
    finder = _HabitFinder([sides[name].text for sides in map(side_answers, pairs) for name in ("start", "tuned")])
    return [
        finder.describe(*each) for side in (_TUNED, _START) for each in finder.merge(finder.significant(side), side)
    ]


def has_phrase(phrase: str) -> AnswerTest:
    tokens = _TOKEN.findall(_normalize(phrase))
    longest = max(tokens, key=len, default="")
    # A lookbehind at the start would keep `regex` from searching for the first word as a literal.
    parts = (
        rf"{regex.escape(t)}(?<!{_LETTER}{regex.escape(t)})(?!'?{_LETTER})" if _is_word(t) else regex.escape(t)
        for t in tokens
    )
    pattern = regex.compile(r"\s*".join(parts))

    def test(answer: Answer) -> bool:
        text = _normalize(answer.text)
        return longest in text and bool(pattern.search(text))

    return test


def find_sources(
    habits: Sequence[Habit], examples: Iterable[Example], rules: Sequence[Rule], checker: RuleChecker
) -> list[ExampleMatches]:
    """Returns for each habit the examples that probably taught it."""
    more, less = ([each for each in habits if (each.tuned > each.start) == is_more] for is_more in (True, False))
    toward, away = ([has_phrase(each.phrase) for each in group] for group in (more, less))
    found = ExampleMatcher(rules, checker).find(examples, toward, away)
    by_phrase = {habit.phrase: matches for habit, matches in zip([*more, *less], found, strict=True)}
    return [by_phrase[habit.phrase] for habit in habits]


def with_rows(habits: Sequence[Habit], examples: Iterable[Example]) -> list[Habit]:
    sources = zip(habits, find_sources(habits, examples, [], RuleChecker()), strict=True)
    return [habit.with_changes(rows=found.rows[:_MAX_ROWS], examples=len(found.keys)) for habit, found in sources]


class _HabitFinder:
    def __init__(self, texts: Sequence[str]) -> None:
        self._texts, self._prompts = texts, len(texts) // 2
        self._tokens = [_TOKEN.findall(_normalize(text)) for text in texts]
        self._lengths = [max(1, sum(map(len, self._tokens[side::2]))) for side in (_START, _TUNED)]
        self._uses: dict[Phrase, list[_Use]] = defaultdict(list)
        for answer, tokens in enumerate(self._tokens):
            for size in range(1, _NGRAM + 1):
                for position in range(len(tokens) - size + 1):
                    self._uses[tuple(tokens[position : position + size])].append(_Use(answer, position))
        self._discoveries = self._test()

    def significant(self, side: int) -> Iterator[Phrase]:
        """Yields the phrases that one model uses far more than the other, the strongest first."""
        own_tokens, other_tokens = self._lengths[side], self._lengths[1 - side]
        scores = {}
        for phrase in self._discoveries:
            uses = self._uses[phrase]
            own, other = (len(_answers(uses, each)) for each in (side, 1 - side))
            own_uses = sum(use.answer % 2 == side for use in uses)
            ratio = own_uses / own_tokens / ((len(uses) - own_uses + 1) / other_tokens)
            if own - other >= _MIN_DIFFERENCE * self._prompts and ratio >= _MIN_RATIO:
                scores[phrase] = _log_odds_z(own, other, self._prompts)
        yield from sorted(scores, key=lambda phrase: (-scores[phrase], -len(phrase), phrase))

    def merge(self, phrases: Iterable[Phrase], side: int) -> list[tuple[Phrase, list[_Use]]]:
        """Extends each phrase as far as its answers agree, and leaves out those that lie mostly within earlier ones."""
        merged: list[tuple[Phrase, list[_Use]]] = []
        covered: set[_Use] = set()
        for seed in phrases:
            phrase, uses = self._extend(seed, side)
            spans = [{_Use(u.answer, u.position + n) for n in range(len(phrase))} for u in uses if u.answer % 2 == side]
            if 2 * sum(not covered.isdisjoint(span) for span in spans) < len(spans):
                merged.append((phrase, uses))
                covered.update(*spans)
            if len(merged) == _MAX_HABITS:
                break
        return merged

    def describe(self, phrase: Phrase, uses: list[_Use]) -> Habit:
        """Returns the habit, spelt as in the first answer that has it."""
        text, position = self._texts[uses[0].answer], uses[0].position
        spans = [match.span() for match in _TOKEN.finditer(_normalize(text))]
        text = text if len(text) == len(_normalize(text)) else _normalize(text)
        spelling = " ".join(text[spans[position][0] : spans[position + len(phrase) - 1][1]].split())
        start, tuned = (len(_answers(uses, side)) / self._prompts for side in (_START, _TUNED))
        return Habit(phrase=spelling, start=start, tuned=tuned)

    def _test(self) -> list[Phrase]:
        """Returns the discoveries. Phrases with the same counts in the same answers are one test.

        A phrase must differ in the answers that have it, and also in its uses beyond what the answers' lengths explain.
        """
        tests: dict[tuple[frozenset[int], frozenset[int], int, int], list[Phrase]] = defaultdict(list)
        for phrase, uses in self._uses.items():
            if len(uses) >= _MIN_ANSWERS and _can_be_a_habit(phrase):
                start, tuned, tuned_uses = (
                    _answers(uses, _START),
                    _answers(uses, _TUNED),
                    sum(use.answer % 2 for use in uses),
                )
                tests[frozenset(start - tuned), frozenset(tuned - start), tuned_uses, len(uses)].append(phrase)
        counts = np.array([(len(start), len(tuned), *uses) for start, tuned, *uses in tests], int).reshape(-1, 4)
        losses, gains, in_tuned, in_both = counts.T
        share = self._lengths[_TUNED] / sum(self._lengths)
        by_length = 2 * np.minimum(bdtr(in_tuned, in_both, share), bdtr(in_both - in_tuned, in_both, 1 - share))
        is_found = _discover(np.maximum(sign_test(gains, losses), by_length), sign_test(gains + losses, 0))
        return [phrase for group, found in zip(tests.values(), is_found, strict=True) if found for phrase in group]

    def _extend(self, phrase: Phrase, side: int) -> tuple[Phrase, list[_Use]]:
        uses = self._uses[phrase]
        needed = _SHARED * len(_answers(uses, side))
        for is_left in (False, True):
            while len(phrase) < _MAX_TOKENS:
                by_token = defaultdict(list)
                for use in uses:
                    tokens, index = self._tokens[use.answer], use.position + (-1 if is_left else len(phrase))
                    if 0 <= index < len(tokens):
                        by_token[tokens[index]].append(_Use(use.answer, index) if is_left else use)
                counts = Counter({token: len(_answers(each, side)) for token, each in by_token.items()})
                token, count = next(iter(counts.most_common(1)), ("", 0))
                if count < needed or token in ".!?。":  # What lies beyond a sentence's edge is not the same phrase.
                    break
                phrase, uses = (token, *phrase) if is_left else (*phrase, token), by_token[token]
        return phrase, uses


def _discover(p_values: np.ndarray, smallest: np.ndarray) -> np.ndarray:
    """Applies Benjamini and Hochberg's procedure to the tests whose `smallest` p-value could count (Gilbert, 2005)."""
    rate = _FALSE_DISCOVERY_RATE
    size = next(size for size in range(1, len(smallest) + 2) if np.sum(smallest <= rate / size) <= size)
    is_tested = smallest <= rate / size
    ordered = np.sort(p_values[is_tested])
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / max(1, len(ordered))]
    return is_tested & (p_values <= passing.max(initial=-1))


def _log_odds_z(own: int, other: int, prompts: int) -> float:
    """Returns the log-odds ratio of being in an answer, over its standard error."""
    pooled = (own + other) / (2 * prompts)
    cells = np.array([[own, prompts - own], [other, prompts - other]]) + _PRIOR_ANSWERS * np.array([pooled, 1 - pooled])
    log_odds = np.log(cells[:, 0] / cells[:, 1])
    return float((log_odds[0] - log_odds[1]) / np.sqrt((1 / cells[:, 0]).sum()))


def _answers(uses: Iterable[_Use], side: int) -> set[int]:
    """Returns the prompts whose answer on one side has the phrase, however often."""
    return {use.answer // 2 for use in uses if use.answer % 2 == side}


def _can_be_a_habit(phrase: Phrase) -> bool:
    """A mark such as ! or an emoji can be one alone, but no phrase begins or ends at a comma or a full stop."""
    return phrase[0] not in ".,。，" and phrase[-1] not in ".,。，" and not any(t in ".!?。" for t in phrase[:-1])


def _is_word(token: str) -> bool:
    return bool(regex.match(_LETTER, token))


def _normalize(text: str) -> str:
    return text.lower().replace("’", "'")
