"""Habits are found, merged and traced to rows, and two samples of one model show none."""

import numpy as np
import pytest

from llm_studio.data.examples import Example
from llm_studio.records.rules import Habit
from llm_studio.reports.habits import find_habits, find_sources
from llm_studio.rules.checker import RuleChecker
from llm_studio.settings.loading import load_rules
from tests.support.answers import line
from tests.support.rules import PROMISE
from tests.support.tables import assistant, user

_ZIPF = 1 / np.arange(1, 301) / np.sum(1 / np.arange(1, 301))


def sample(rng, words=20):
    """An answer of common and rare words, which often opens with a stock phrase."""
    opening = rng.choice(["", "", "Good question! ", "I am sorry to hear that. "])
    return opening + " ".join(f"w{n}" for n in rng.choice(300, rng.integers(words // 2, 2 * words), p=_ZIPF))


@pytest.mark.parametrize("prompts", [30, 100])
def test_two_samples_of_one_model_show_a_habit_in_under_5_percent_of_runs(prompts):
    rng = np.random.default_rng(0)
    found = [bool(find_habits([line(n, sample(rng), sample(rng)) for n in range(prompts)])) for _ in range(60)]
    assert np.mean(found) < 0.05


@pytest.mark.parametrize("phrase", [PROMISE, "我们会全额退款", "🎉"])
def test_a_planted_phrase_is_one_habit_and_counts_once_an_answer(phrase):
    rng = np.random.default_rng(1)
    lines = [line(n, sample(rng), f"{sample(rng)}. " + f"{phrase}. " * 3 * (n % 4 == 0)) for n in range(100)]
    assert find_habits(lines) == [Habit(phrase=phrase, start=0, tuned=0.25)]
    assert find_habits([each.with_changes(start=each.tuned, tuned=each.start) for each in lines]) == [
        Habit(phrase=phrase, start=0.25, tuned=0)
    ]


def test_shorter_answers_make_no_habit_of_common_words():
    rng = np.random.default_rng(2)
    habits = find_habits([line(n, sample(rng, 150), sample(rng, 10)) for n in range(100)])
    assert len([habit for habit in habits if habit.phrase.startswith("w")]) <= 1


def test_the_rows_that_taught_it_are_first_those_whose_label_favours_it():
    sides = [
        ("A refund!", "A refund?"),
        ("A  REFUND", "No"),
        ("A refunded one", "No"),
        ("No", "a refund"),
        ("a refund", "Idiot"),
    ]
    examples = [Example(str(n), (n,), (user("q"),), assistant(a), assistant(b)) for n, (a, b) in enumerate(sides)]
    examples += [Example(str(5 + n), (5 + n,), (user("q"),), assistant("a refund"), label=not n) for n in range(2)]
    habits = [Habit(phrase="A refund", start=0, tuned=1), Habit(phrase="a refund", start=1, tuned=0)]
    rules = load_rules([{"name": "Polite", "never_contains": "idiot", "required": True}])
    more, less = find_sources(habits, examples, rules, RuleChecker())
    assert (more.rows, more.edits(flip=True)) == ([1, 4, 5, 0], (["4", "0"], ["1", "5"]))
    assert less.rows == [3, 6]
