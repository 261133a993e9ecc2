"""Finds the examples whose answers show something, such as a broken rule or a habit, and how to mend each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from llm_studio.data.examples import NO_ANSWER, Example
from llm_studio.data.reasoning import answer_text
from llm_studio.rules.checker import Answer, RuleChecker
from llm_studio.settings.rules import Rule

AnswerTest = Callable[[Answer], bool | None]  # None: it cannot be told.


@dataclass
class ExampleMatches:
    """The rows of each matching example, by its key."""

    preferred: dict[str, tuple[int, ...]] = field(default_factory=dict)  # The preferred side alone has it.
    imitated: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Both sides, or an unlabelled answer, have it.
    flippable: set[str] = field(default_factory=set)  # Those that a flip mends, without breaking a required rule.
    unchecked: int = 0

    @property
    def keys(self) -> list[str]:
        return [*self.preferred, *self.imitated]

    @property
    def rows(self) -> list[int]:
        return list(dict.fromkeys(rows[0] for rows in (*self.preferred.values(), *self.imitated.values())))

    def edits(self, *, flip: bool) -> tuple[list[str], list[str]]:
        """Returns the keys to drop and those to flip. What a flip would not mend is dropped."""
        flipped = self.flippable if flip else set()
        return [key for key in self.keys if key not in flipped], sorted(flipped)


def example_answers(example: Example) -> tuple[Answer | None, Answer | None]:
    """Returns the answer that the model is trained toward, and the one that it is trained away from."""
    if example.answer == NO_ANSWER:
        return None, None
    first, *others = (Answer.without_reasoning(p, example.tools, answer_text(answer)) for p, answer in example.sides)
    return (None, first) if example.label is False else (first, next(iter(others), None))


class ExampleMatcher:
    """Collects matches for several tests in one pass over the examples."""

    def __init__(self, rules: Sequence[Rule], checker: RuleChecker) -> None:
        self._required, self._checker = [rule for rule in rules if rule.required], checker

    def breaks(self, rule: Rule) -> AnswerTest:
        return lambda answer: None if (passes := self._checker.passes(rule, answer)) is None else not passes

    def find(
        self, examples: Iterable[Example], toward: Sequence[AnswerTest], away: Sequence[AnswerTest] = ()
    ) -> list[ExampleMatches]:
        """Returns for each test the examples that train the model `toward` what it finds, or `away` from it."""
        found = [ExampleMatches() for _ in (*toward, *away)]
        for example in examples:
            good, bad = example_answers(example)
            for matches, test in zip(found, toward, strict=False):
                if good and (has_it := test(good)) is None:
                    matches.unchecked += 1
                elif good and has_it:
                    is_alone = test(bad) is False if bad else example.label is not None
                    self._add(matches, example, bad, is_preferred=is_alone)
            for matches, test in zip(found[len(toward) :], away, strict=True):
                if bad and test(bad) and not (good and test(good)):
                    self._add(matches, example, bad, is_preferred=True)
        return found

    def _add(self, matches: ExampleMatches, example: Example, bad: Answer | None, *, is_preferred: bool) -> None:
        (matches.preferred if is_preferred else matches.imitated)[example.key] = example.rows
        if is_preferred and (bad is None or all(self._checker.passes(rule, bad) for rule in self._required)):
            matches.flippable.add(example.key)
