"""Which judge decides. The simulations ask a faulty judge beside an honest one, on models of every merit."""

import numpy as np
import pytest

from llm_studio.evaluation.conclusion import save_conclusion
from llm_studio.export.report_page import render_report_page
from llm_studio.records.answers import UnansweredPrompt
from llm_studio.records.provenance import LabelSources
from llm_studio.reports.deciding_judge import deciding_result
from llm_studio.reports.win_rates import judge_result, with_missing_as_losses
from llm_studio.settings.answers import DEFAULT_RUBRIC, JudgeSettings
from tests.support.answers import (
    JUDGE,
    by_merit,
    judged_by,
    judged_with,
    judgements,
    kind_and_rude,
    kindness,
    line,
    results_folder,
)

OTHER = JudgeSettings(kind="model", model="other", rubric="Is it <b>rude</b>?")
HONEST = by_merit(kindness)
RANKS = {"worse": -1, "better": 1}


def simulated_answers(random, count=40):
    """The tuned answers begin with "New", and win at a rate that is drawn too."""
    wins = random.random(count) < random.random()
    return [
        line(n, f"Old {n} " + ("Grump" if win else "Happy"), f"New {n} " + ("Happy" if win else "Grump"))
        for n, win in enumerate(wins)
    ]


def result_of(lines, prefer, judge, **changes):
    result = judge_result(lines, judge, judgements(lines, prefer), length_is_wanted=True)
    return result._replace(win_rate=with_missing_as_losses(result.win_rate.with_changes(**changes), 0))


def rank(*results):
    deciding = deciding_result(None, results, None)
    return deciding and RANKS.get(deciding.win_rate.verdict, 0)


def silent_where_the_tuned_model_loses(random):
    share = random.random()
    return lambda a, b: None if "Grump" in min(a, b) and random.random() < share else HONEST(a, b)


@pytest.mark.parametrize(
    "faulty",
    [
        lambda random: lambda *_: None,
        lambda random: lambda a, b: None if random.random() < 0.3 else HONEST(a, b),
        silent_where_the_tuned_model_loses,
        lambda random: lambda *_: 1.0,
        lambda random: lambda *_: 0.5,
    ],
    ids=["silent", "often unreadable", "silent on losses", "always A", "always a tie"],
)
def test_a_silent_or_broken_judge_never_makes_a_result_better_nor_hides_a_worse_one(faulty):
    random, truths = np.random.default_rng(0), set()
    for _ in range(60):
        lines = simulated_answers(random)
        honest, other = result_of(lines, HONEST, JUDGE), result_of(lines, faulty(random), OTHER)
        truths.add(truth := rank(honest))
        assert rank(honest, other) == truth and rank(other, honest) <= truth
        assert rank(other) != 1 or truth == 1
    assert truths == {-1, 0, 1}


def test_a_judge_that_tosses_a_coin_does_not_hide_a_worse_result():
    random, lines = np.random.default_rng(0), [line(n, f"Old {n} Happy", f"New {n} Grump") for n in range(100)]
    honest = result_of(lines, HONEST, JUDGE)
    assert {rank(result_of(lines, lambda *_: random.integers(2), OTHER), honest) for _ in range(20)} == {-1}


def test_a_self_interested_judge_never_overrides_an_independent_one_nor_hides_a_worse_result():
    random = np.random.default_rng(0)
    for _ in range(60):
        lines = simulated_answers(random)
        honest = result_of(lines, HONEST, JUDGE)
        flatterer = result_of(lines, lambda a, _: float(a.startswith("New")), OTHER, made_labels_as="judge")
        assert rank(flatterer) == 1 and rank(honest, flatterer) == rank(honest)
        assert (rank(flatterer, honest) == -1) == (rank(honest) == -1)


def test_the_first_sound_judge_decides_until_another_is_picked_or_it_is_removed(tmp_path):
    folder = results_folder(tmp_path, kind_and_rude())
    judged_with(folder, lambda *_: None, JudgeSettings(kind="model", model="silent"))
    assert judged_by(folder, kindness).conclusion == "better"
    report = judged_by(folder, lambda text: -kindness(text), OTHER)
    assert report.conclusion == "better" and "Another judge, other, does not confirm this" in " ".join(report.cautions)
    assert judged_by(folder, kindness).answers.judge == "judge"  # Asking again keeps its place.
    folder.pick_judge(OTHER.id)
    save_conclusion(folder)
    assert folder.report().conclusion == "worse" and "agrees with 0%" in " ".join(folder.report().cautions)
    folder.remove_judge(OTHER)
    assert judged_by(folder, lambda text: -kindness(text), OTHER).conclusion == "better"


def test_a_judge_that_contradicts_the_users_labels_does_not_hide_a_worse_result(tmp_path):
    folder = results_folder(
        tmp_path, [each.with_changes(start=each.tuned, tuned=each.start) for each in kind_and_rude()]
    )
    judged_by(folder, lambda text: -kindness(text), OTHER)
    assert judged_by(folder, kindness).conclusion == "worse"


def test_the_headline_and_the_report_name_the_judge_and_its_rubric(tmp_path):
    assert DEFAULT_RUBRIC in judged_by(results_folder(tmp_path / "a", kind_and_rude()), kindness).summary
    folder, rubric = results_folder(tmp_path / "b", kind_and_rude()), "Is it <b>kind</b>? " * 20 + "The end."
    summary = judged_by(folder, kindness, OTHER.model_copy(update={"rubric": rubric})).summary
    assert "judged by other" in summary and "Is it <b>kind</b>?" in summary and "biased" not in summary
    page = render_report_page("Title", folder)
    assert "The end." in page and "The end." not in summary and "<b>kind" not in page


@pytest.mark.parametrize(
    ("judge", "sources", "words"),
    [
        (JUDGE.model_copy(update={"made_labels": True}), LabelSources(), "also made the training labels"),
        (JUDGE, LabelSources(judges=["judge"]), "also made the training labels"),
        (JUDGE, LabelSources(teachers=["judge"]), "also wrote the chosen answers"),
    ],
)
def test_the_headline_says_when_the_judge_made_the_labels(tmp_path, judge, sources, words):
    assert words in judged_by(results_folder(tmp_path, kind_and_rude(), label_sources=sources), kindness, judge).summary


def test_better_must_hold_with_unanswered_prompts_as_losses(tmp_path):
    lines = [
        each.with_changes(start=each.tuned, tuned=each.start) if n < 5 else each
        for n, each in enumerate(kind_and_rude())
    ]
    for side, count, conclusion in (("start", 1, "better"), ("start", 5, "no_evidence"), ("tuned", 5, "no_evidence")):
        unanswered = [UnansweredPrompt(**{"start": None, "tuned": None, side: "filtered"})] * count
        folder = results_folder(tmp_path / f"{side}{count}", lines, unanswered=unanswered)
        folder.set_length_is_wanted(True)
        report = judged_by(folder, kindness)
        assert (report.conclusion, report.unanswered) == (conclusion, {side: {"filtered": count}})
    assert "The prompts with no answer" in report.summary
