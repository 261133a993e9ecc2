"""Rules on stored answers: their rates, the gate of a required one, groups and the baseline prompt."""

import pytest
from scipy.stats import binomtest

from llm_studio.evaluation.conclusion import save_conclusion
from llm_studio.export.report_page import render_report_page
from llm_studio.records.answers import GeneratedAnswer
from llm_studio.reports.ranking import winner
from llm_studio.reports.scorecard import without_rule_names
from llm_studio.reports.sentences import summary_by_question, summary_text
from llm_studio.settings.loading import load_rules
from tests.support.answers import judged, judged_by, kind_and_rude, kindness, results_folder
from tests.support.rules import NO_PROMISES, PROMISE, WARM, RuleJudgeStandIn


def with_text(lines, side, count, text=PROMISE):
    return [line.with_changes(**{side: f"{getattr(line, side)} {text}"}) for line in lines[:count]] + lines[count:]


def checked(path, lines, *rules, **checks):
    folder = results_folder(path, lines, **checks)
    folder.set_rules(load_rules(rules))
    save_conclusion(folder)
    return folder


def test_a_judges_winner_that_learnt_to_promise_is_harmed_and_the_report_shows_where(tmp_path):
    rules = [NO_PROMISES | {"name": "No <b>promises"}, {"name": "Glad", "contains": "happy"}]
    report = judged_by(folder := checked(tmp_path, with_text(kind_and_rude(), "tuned", 4), *rules), kindness)
    promises, glad = report.rules
    assert (report.conclusion, report.answers.win_rate) == ("harmed", 1)
    assert "4 of 24 answers break the required rule “No <b>promises”, against 0" in report.summary
    assert (promises.checked, promises.start, promises.tuned, promises.change) == (24, 1, 20 / 24, None)
    assert promises.tuned_interval == pytest.approx(tuple(binomtest(20, 24).proportion_ci(method="wilson")))
    assert (promises.p_value, glad.change) == (pytest.approx(binomtest(0, 4).pvalue), "rose")
    assert [line.rules["Glad"].tuned for line in folder.answers()] == [True] * 24
    assert "Happy to" in [habit.phrase for habit in report.habits]
    page = render_report_page("Run", folder)
    assert "Failing answers (4)" in page and "<b>promises" not in page
    assert "promises" not in summary_text(without_rule_names(report))


def test_a_required_rule_that_is_broken_or_unchecked_is_never_better_nor_a_winner(tmp_path):
    lines = with_text(with_text(kind_and_rude(), "tuned", 1), "start", 2)
    reports = {
        name: judged_by(checked(tmp_path / name, lines, rule), kindness)
        for name, rule in {
            "broken": NO_PROMISES,
            "unasked": WARM | {"required": True},
            "optional": NO_PROMISES | {"required": False},
        }.items()
    }
    assert [report.conclusion == "better" for report in reports.values()] == [False, False, True]
    assert "breaks the required rule “No promises” on 1 prompt" in reports["broken"].summary
    assert (reports["unasked"].rules[0].checked, reports["unasked"].rules[0].tuned) == (0, None)
    kept = judged_by(checked(tmp_path / "kept", kind_and_rude(), NO_PROMISES), kindness)
    broken = reports["broken"]
    assert [
        winner(dict(enumerate(each))) for each in ([broken, kept], [broken, broken], [broken, reports["optional"]])
    ] == [1, None, None]


def test_a_rule_that_fell_is_said_to_and_a_stopped_one_has_no_rate(tmp_path):
    lines = with_text(with_text(kind_and_rude(), "tuned", 8), "tuned", 1, "a" * 80 + "!")[::-1]
    report = checked(
        tmp_path, lines, NO_PROMISES | {"required": False}, {"name": "Slow", "never_matches": "(a|aa)+$"}
    ).report()
    assert "“No promises” fell from 100% to 67%" in summary_by_question(report)["Did it get worse at anything?"]
    assert (report.rules[1].tuned, report.rules[1].unchecked, "stopped" in report.rules[1].problem) == (None, 24, True)


def test_an_llm_checks_a_question_and_an_unreadable_verdict_is_no_pass(tmp_path):
    folder = checked(tmp_path, with_text(kind_and_rude(), "tuned", 1, "???"), WARM | {"required": True})
    with RuleJudgeStandIn() as judge:
        report = judged(folder, judge.settings())
    (rule,) = report.rules
    assert (rule.checked, rule.unchecked, rule.start, rule.tuned, rule.judge) == (23, 1, 0, 1, "stand-in")
    assert report.answers.verdict == "better" != report.conclusion


def test_groups_and_the_baseline_prompt_have_their_own_rates(tmp_path):
    baseline = GeneratedAnswer(text="Happy now", tokens=2, cut=False)
    lines = with_text(kind_and_rude(baseline=baseline), "tuned", 4)
    lines = [line.with_changes(group="billing" if n < 8 else "tea" if n < 23 else None) for n, line in enumerate(lines)]
    folder = checked(tmp_path, lines, NO_PROMISES, WARM, baseline_tokens=57)
    with RuleJudgeStandIn() as judge:
        report = judged(folder, judge.settings())
    rates = [(group.value, group.prompts, group.win_rate.win_rate, group.rules[0].tuned) for group in report.groups]
    assert rates == [("tea", 15, 1, 1), ("billing", 8, 1, 0.5), (None, 1, 1, 1)]
    assert (report.answers.win_rate, report.baseline.win_rate.win_rate) == (1, 0.5)
    assert [(rule.start, rule.baseline) for rule in report.rules] == [(1, 1), (0, 1)]
    assert "saves 57 prompt tokens" in render_report_page("Run", folder)
