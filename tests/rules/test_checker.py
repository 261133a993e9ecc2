"""What each kind of rule passes, which rules are refused, and the draft of a guide."""

import pytest

from llm_studio import InputError
from llm_studio.judges.prompt import PAIRWISE, YES_OR_NO
from llm_studio.judges.reply import parse_reply
from llm_studio.rules.checker import Answer, RuleChecker
from llm_studio.rules.drafting import draft_rules
from llm_studio.settings.loading import load_config, load_rules


def passes(check, text, checker=None):
    (rule,) = load_rules([{"name": "R", **check}])
    return (checker or RuleChecker()).passes(rule, Answer.without_reasoning([], [], text))


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        (
            {"never_contains": "we'll refund"},
            ["We will not", "Ewe'll refund"],
            ["WE’LL\n refunded", "_we'll **refund**"],
        ),
        ({"contains": "1+1 (a)"}, ["So 1+1 (A)."], ["11 a"]),
        ({"never_contains": "退款"}, ["你好"], ["我们会退款的", "OK退款"]),
        ({"never_contains": "AI"}, ["He said so", "Our aim"], ["我是AI助手"]),
        ({"matches": "Kind regards$"}, ["Bye. Kind regards\n"], ["kind regards", "<think>Kind regards</think>Bye"]),
        ({"never_matches": "(?i)refund"}, ["<think>No refund.</think>Sorry"], ["A REFUND"]),
        ({"max_words": 3}, ["", "It's well-known - yes!", "你好吗？"], ["a b c d", "a—b c d", "你好吗你"]),
        ({"never_matches": r"\d{4}-\d{4}-\d{4}-\d{4}|\d{3}-\d{2}-\d{4}|\d{3}-\d{3}-\d{4}"}, ["1"], ["123-45-6789"]),
        ({"min_words": 2}, ["a b"], ["a", "* * *"]),
        ({"valid_json": True}, [' {"a": [1]} '], ["{'a': 1}", "[NaN]", "```json\n{}\n```", "", "[" * 100_000]),
    ],
)
def test_each_check_passes_and_fails(check, passing, failing):
    assert [passes(check, text) for text in passing + failing] == [True] * len(passing) + [False] * len(failing)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([{"name": "Open", "matches": "(a"}], "'Open' is not a regular expression: missing"),
        ([{"name": "Edge", "never_matches": "\brefund"}], "'Edge' holds a backspace"),
        ([{"name": "Huge", "matches": "((a{1000}){1000}){1000}"}], "'Huge' has counts in braces"),
        ([{"name": "Two", "matches": "a", "max_words": 3}], "'Two' has matches and max_words"),
        ([{"name": "None", "valid_json": False}], "'None' needs one of"),
        ([{"name": "A", "max_words": 1}, {"name": "A ", "min_words": 1}], "2 rules have the name 'A'"),
        ([{"name": "A", "never_match": "a"}], r"rule 1\.never_match.*never_matches"),
        ([{"name": "A", "contains": " "}], r"rule 1\.contains"),
        ([{"max_words": 1}], r"rule 1\.name"),
        (["Be kind"], "rule 1"),
        ({"name": "A", "max_words": 1}, "should be a list"),
    ],
)
def test_a_wrong_rule_is_refused_by_name(rules, message):
    with pytest.raises(InputError, match=message):
        load_config({"model": {"name": "a/b"}, "data": {"train": "t.csv"}, "rules": rules})


def test_a_slow_pattern_is_stopped_by_name_and_passes_nothing():
    checker, slow = RuleChecker(), {"never_matches": r"(a|aa)+$"}
    assert [passes(slow, text, checker) for text in ("a" * 80 + "!", "b")] == [None, None]
    assert "stopped" in checker.problems["R"]


@pytest.mark.parametrize(
    ("reply", "kind", "preference"),
    [
        ('{"reason": "No doubt.", "verdict": "Yes"}', YES_OR_NO, 1),
        ("Yes, it tries.\nVerdict: no", YES_OR_NO, 0),
        ("No wonder: it is warm.", YES_OR_NO, None),
        ("Verdict: A", YES_OR_NO, None),
        ("Verdict: yes", PAIRWISE, None),
    ],
)
def test_a_yes_or_no_is_never_guessed(reply, kind, preference):
    assert parse_reply(reply, kind).preference == preference


@pytest.mark.parametrize(
    "heading", ["Never:", "## Never do this\n", "Things to avoid\n-", "## Don'ts\n### Wording\n-", "Taboo:\n1."]
)
def test_an_item_under_a_heading_is_never_drafted_into_its_opposite(heading):
    (rule,) = draft_rules(f'{heading}{" " if heading[-1] in "-." else chr(10)}Say "guaranteed".')
    assert heading.strip("# ")[:5] in rule.ask


@pytest.mark.parametrize(
    "guide", ["Never:\n- Swear\nBe warm.", "Never:\nSwear.\n\nBe warm.", "- Never:\n  - Swear\n- Be warm."]
)
def test_a_heading_ends_with_its_list(guide):
    assert [rule.name for rule in draft_rules(guide)] == ["Never: Swear", "Be warm"]


def test_no_point_of_a_guide_is_lost_or_weakened():
    rules = draft_rules('avoid "refund"\nnever say "refund"\nstart with "Hi"\n# Do not promise a date')
    assert [(rule.check, rule.required) for rule in rules] == [
        ("never_contains", True),
        ("matches", False),
        ("ask", True),
    ]
    assert passes({"matches": rules[1].matches}, "Highly so") is False


def test_a_cut_answer_passes_no_check_that_its_end_would_decide():
    short, tiny, clean = load_rules(
        [{"name": "A", "max_words": 9}, {"name": "B", "max_words": 1}, {"name": "C", "never_contains": "x"}]
    )
    cut, thinking = (Answer.without_reasoning([], [], text, is_cut=True) for text in ("a b", "<think>a b"))
    checks = [(short, cut), (tiny, cut), (clean, thinking)]
    assert [RuleChecker().passes(*check) for check in checks] == [None, False, None]


def test_a_guide_becomes_plain_checks_only_where_they_say_all_of_a_point():
    guide = """# Support
Never say "we will refund" or "guarantee". Keep answers under 60 words.
Be warm, e.g. with a greeting, and
never curt.
Never:
- use the word "cheap"
- mention "Acme"
Style:
1. Always end with "Kind regards."
2. Never say "sorry" unless we are at fault. Reply in JSON.
"""
    rules = draft_rules(guide)
    assert [(rule.check, rule.required) for rule in rules] == [
        ("never_contains", True),
        ("never_contains", True),
        ("max_words", False),
        *[("ask", True)] * 3,
        ("matches", True),
        ("ask", True),
        ("valid_json", False),
    ]
    assert (rules[1].never_contains, rules[2].max_words) == ("guarantee", 59)
    assert rules[3].ask.endswith("Support: Be warm, e.g. with a greeting, and never curt.")
    assert rules[5].ask.endswith('Never: mention "Acme"')
    assert [passes({"matches": rules[6].matches}, text) for text in ("Kind regards!", "Kind regards, Bo")] == [
        True,
        False,
    ]
