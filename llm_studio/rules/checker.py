"""Checks answers against rules. A check gives True, False, or None if it could not be made."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, NoReturn, Self

import regex

from llm_studio.data.examples import Message
from llm_studio.data.reasoning import split_tags
from llm_studio.judges.verdicts import NO_VERDICT, Judgements
from llm_studio.records.answers import RuleQuestion
from llm_studio.settings.rules import Rule

NOT_ASKED = "No LLM has been asked this yet."
_TOO_SLOW = "Its pattern was stopped for taking too long. Simplify it: repeats inside repeats are the usual cause."
_CUT = "Some answers were cut too early to tell. Raise generation.max_tokens."
_SECONDS = 1.0  # A pattern's time limit, over all answers. It grows with each answer that it has to read.
_SECONDS_PER_CHARACTER = 2e-6
UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"  # Scripts that put no space between words.
)
_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|\w[^\s—{UNSPACED}]*")
_WORD_START = rf"(?<![^\W_{UNSPACED}])"


class Answer(NamedTuple):
    prompt: Sequence[Message]
    tools: Sequence[dict[str, Any]]
    text: str
    is_cut: bool

    @classmethod
    def without_reasoning(
        cls, prompt: Sequence[Message], tools: Sequence[dict[str, Any]], text: str, *, is_cut: bool = False
    ) -> Self:
        return cls(prompt, tools, split_tags(text)[1].strip(), is_cut)

    def question(self, rule: Rule) -> RuleQuestion:
        context = {"prompt": list(self.prompt), "tools": list(self.tools)}
        return RuleQuestion(**context, answer=self.text, is_cut=self.is_cut, question=str(rule.ask))


def rule_questions(rules: Iterable[Rule], answers: Iterable[Answer]) -> list[RuleQuestion]:
    """Returns what an LLM must be asked to check these answers."""
    asked = [rule for rule in rules if rule.ask]
    return [answer.question(rule) for answer in answers for rule in asked] if asked else []


class RuleChecker:
    """Checks one answer after another. `judgements` are an LLM's replies to the rules' questions."""

    def __init__(self, judgements: Judgements | None = None) -> None:
        self.problems: dict[str, str] = {}  # By a rule's name: why some answer could not be checked.
        self._judgements = judgements or {}
        self._spent: Counter[str] = Counter()  # Microseconds beyond the allowance for each answer, by a rule's name.

    def is_stopped(self, rule: Rule) -> bool:
        """Returns whether the rule ran out of time. What it gave until then is no fair sample."""
        return self.problems.get(rule.name) == _TOO_SLOW

    def passes(self, rule: Rule, answer: Answer) -> bool | None:
        passes = self._check(rule, answer)
        if passes and answer.is_cut and (rule.max_words or not answer.text):
            self.problems.setdefault(rule.name, _CUT)
            return None
        return passes

    def _check(self, rule: Rule, answer: Answer) -> bool | None:
        if rule.ask:
            return self._llm_verdict(rule, answer)
        if rule.valid_json:
            return _is_json(answer.text)
        if rule.max_words:
            return count_words(answer.text, rule.max_words + 1) <= rule.max_words
        if rule.min_words:
            return count_words(answer.text, rule.min_words) >= rule.min_words
        is_found = self._search(rule, answer.text)
        return None if is_found is None else is_found == bool(rule.contains or rule.matches)

    def _search(self, rule: Rule, text: str) -> bool | None:
        if self.is_stopped(rule):
            return None
        pattern = _compile(rule.matches or rule.never_matches, rule.contains or rule.never_contains)
        allowance, started = _SECONDS_PER_CHARACTER * (len(text) + 100), time.thread_time()
        try:
            match = pattern.search(text, timeout=_SECONDS + allowance, concurrent=True)
        except (TimeoutError, MemoryError):
            self.problems[rule.name] = _TOO_SLOW
            return None
        self._spent[rule.name] += round(1e6 * (time.thread_time() - started - allowance))
        if self._spent[rule.name] > 1e6 * _SECONDS:
            self.problems[rule.name] = _TOO_SLOW
        return bool(match)

    def _llm_verdict(self, rule: Rule, answer: Answer) -> bool | None:
        judgement = self._judgements.get(answer.question(rule).key) if self._judgements else None
        if judgement is None or judgement.preference is None:
            self.problems[rule.name] = (judgement.problem or NO_VERDICT) if judgement else NOT_ASKED
            return None
        return judgement.preference > 0.5


def count_words(text: str, limit: int | None = None) -> int:
    """Counts words, up to a limit. In a script with no spaces, each character is one."""
    return sum(1 for _ in islice(_WORD.finditer(text), limit))


@lru_cache(maxsize=256)
def _compile(pattern: str | None, words: str | None) -> regex.Pattern[str]:
    if pattern:
        return regex.compile(pattern)
    assert words
    spaced = r"[\s*_]+".join(map(regex.escape, words.split()))
    start = _WORD_START if regex.match(rf"[^\W_{UNSPACED}]", words) else ""
    end = r"(?!\p{Latin})" if regex.fullmatch(r"[a-zA-Z]{1,3}", words) else ""
    return regex.compile(start + regex.sub("['’]", "['’]", spaced) + end, regex.IGNORECASE | regex.FULLCASE)


def _is_json(text: str) -> bool:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is Python's, and not JSON.")

    try:
        json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError):
        return False
    return True
