import numpy as np
import pytest

from llm_studio.evaluation.conclusion import save_conclusion
from llm_studio.judges.blind_voting import blind_comparison, pairs_for_voting, vote_key
from llm_studio.judges.verdicts import in_both_orders
from llm_studio.judges.votes import VoteStore
from llm_studio.records.answers import Judgement
from llm_studio.records.results import HeldOutResult
from llm_studio.records.votes import YOU
from llm_studio.reports.conclusion import draw_conclusion
from llm_studio.reports.figures import harm_checks
from llm_studio.reports.likelihoods import build_report
from llm_studio.reports.next_run import suggest_next_run
from llm_studio.reports.ranking import rankings, winner
from llm_studio.reports.sentences import summary_by_question
from llm_studio.reports.win_rates import comparisons_to_judge, judge_result
from llm_studio.settings.config import with_overrides
from llm_studio.settings.loading import load_config
from tests.support.answers import JUDGE, judged_by, kind_and_rude, kindness, line, results_folder, smoke

UNRELATED = [line(n, "Maps.", "Soup.", chosen="1234") for n in range(24)]


def likelihoods(log_ratio, prompts=24):
    scores = {
        "key": "1",
        "rows": [1],
        "label": None,
        "tokens": [4, 4],
        "before": [-9, -9],
        "after": [-9 + log_ratio, -9],
    }
    return build_report([HeldOutResult(prompt=str(n), **scores) for n in range(prompts)], 9, [], [], picked=False)


def vote(folder, count, for_tuned=True):
    folder.blind_votes_file().unlink(missing_ok=True)
    for pair in pairs_for_voting(folder.answers())[:count]:
        answers, winner = {"start": pair.start, "tuned": pair.tuned}, "tuned" if for_tuned else "start"
        VoteStore(folder.blind_votes_file()).add(pair.prompt, answers, winner, key=vote_key(pair))
    save_conclusion(folder)
    return folder.report()


@pytest.mark.parametrize(
    ("lines", "report", "conclusion", "words"),
    [
        ([line(n, "Fine.", "so " * 20) for n in range(9)], likelihoods(1, 9), "harmed", "9 of 9 answers repeat"),
        (kind_and_rude(19), likelihoods(1, 19), "too_few_examples", "this has 19"),
        (kind_and_rude(19), None, "too_few_examples", "this has 19"),
        (kind_and_rude(), likelihoods(-1), "closer", "No judge has compared"),
        (kind_and_rude(5), likelihoods(1), "learnt", "Only 5 prompts got answers"),
        (UNRELATED, likelihoods(-1), "worse", "is 0%"),
        (UNRELATED, likelihoods(1), "learnt", "its answers show no gain"),
        (UNRELATED, likelihoods(0), "no_evidence", "is 50%"),
        ([line(n, "Same.", "Same.") for n in range(24)], likelihoods(0), "no_evidence", "all 24 answers are unchanged"),
        (kind_and_rude(chosen=None), None, "no_evidence", "nothing shows"),
    ],
)
def test_with_no_judge_the_first_row_that_applies_is_taken(tmp_path, lines, report, conclusion, words):
    found = results_folder(tmp_path, lines, report).report()
    assert found.conclusion == conclusion and words in found.summary and all(summary_by_question(found).values())
    assert found.verdict == (report and report.verdict)


def test_likelihoods_alone_never_say_better():
    report = likelihoods(1)
    assert (report.verdict, report.conclusion) == ("better", "learnt") and "not been compared" in report.summary


def test_gibberish_is_never_closer(tmp_path):
    lines = [line(n, "qzx vkw", "ppHa qzx vkw", chosen="Happy to help") for n in range(24)]
    report = results_folder(tmp_path, lines, likelihoods(1), start=smoke(loss=11), tuned=smoke(loss=11)).report()
    assert (report.answers.win_rate, report.conclusion) == (1, "learnt") and "gibberish" in report.summary


def test_a_judge_decides_and_its_agreement_with_the_users_labels_is_measured(tmp_path):
    folder = results_folder(tmp_path, [*kind_and_rude(), line(99, "Same.", "Same.")], likelihoods(1))
    report = judged_by(folder, kindness)
    assert (report.conclusion, report.answers.win_rate, report.answers.agreement.share) == ("better", 24.5 / 25, 1)
    assert [each.outcome for each in folder.answers()] == ["tuned"] * 24 + ["tie"] and report.cautions == []


def test_no_judge_makes_a_harmed_model_better(tmp_path):
    folder = results_folder(tmp_path, kind_and_rude(), tuned=smoke(right=10))
    assert (judged_by(folder, kindness).answers.verdict, folder.report().conclusion) == ("better", "harmed")


@pytest.mark.parametrize("shorter", [5, 0])
def test_a_win_by_length_is_better_only_when_length_is_wanted(tmp_path, shorter):
    """With none shorter, only the user's own pairs can show that the judge goes by length."""
    texts = ["x" * 4 if n < shorter else f"Answer {n} " + "abcdefghijklmnopqrstuvwxyz"[: 5 + n % 20] for n in range(40)]
    folder = results_folder(
        tmp_path, [line(n, "Ten letters", t, chosen="#", rejected="##") for n, t in enumerate(texts)]
    )
    report = judged_by(folder, len)
    assert report.answers.win_rate_interval[0] > 0.5 and report.conclusion == "no_evidence"
    assert "Length bias may explain" in report.summary
    folder.set_length_is_wanted(True)
    assert judged_by(folder, len).conclusion == "better"


def test_a_judge_that_tosses_a_coin_is_called_better_no_more_often_than_the_interval_allows():
    random, lines = np.random.default_rng(0), kind_and_rude(30, chosen=None)
    keys, verdicts = [each.key for each in in_both_orders(comparisons_to_judge(lines))], []
    for _ in range(300):
        tosses = {key: Judgement(comparison=key, preference=random.integers(2)) for key in keys}
        verdicts.append(judge_result(lines, JUDGE, tosses, length_is_wanted=True).win_rate.verdict)
    assert verdicts.count("better") <= 10 and verdicts.count("worse") <= 10


def test_the_users_votes_count_by_whole_rounds_with_their_share_of_equal_answers(tmp_path):
    lines = [line(n, "Same.", "Same.") if n % 3 == 0 else each for n, each in enumerate(kind_and_rude(90))]
    folder = results_folder(tmp_path, lines)
    assert 20 <= sum(blind_comparison(each).first == each.tuned for each in pairs_for_voting(lines)) <= 40
    assert vote(folder, 19).answers.judge == "closeness"
    answers = vote(folder, 39).answers
    assert (answers.judge, answers.wins, answers.ties, folder.report().conclusion) == (YOU, 20, 9, "better")
    judged_by(folder, kindness)
    assert (vote(folder, 60, for_tuned=False).conclusion, folder.report().answers.judged) == ("worse", 90)


def test_judgements_of_other_answers_do_not_count(tmp_path):
    assert judged_by(results_folder(tmp_path, kind_and_rude()), kindness).conclusion == "better"
    report = results_folder(tmp_path, UNRELATED).report()
    assert report.conclusion == "no_evidence" and "has not finished" in report.cautions[0]


def test_runs_rank_by_conclusion_and_none_wins_without_a_gain(tmp_path):
    reports = {
        1: results_folder(tmp_path / "1", UNRELATED, likelihoods(1)).report(),
        2: results_folder(tmp_path / "2", kind_and_rude(), likelihoods(1), tuned=smoke(right=0)).report(),
        3: results_folder(tmp_path / "3", kind_and_rude(), likelihoods(0)).report(),
        4: likelihoods(0),
    }
    answered = {key: reports[key] for key in (1, 2, 3)}
    assert (rankings(answered), winner(answered), winner({2: reports[2], 4: reports[2]})) == ([[3, 1, 2]], 3, None)
    assert (rankings(reports), winner(reports)) == ([[3, 1, 2], [4]], None)


def test_a_run_that_no_judge_has_read_is_never_ranked_with_one_that_was_judged(tmp_path):
    judged, unjudged = (results_folder(tmp_path / name, kind_and_rude()) for name in "ab")
    reports = {1: judged_by(judged, lambda text: -kindness(text)), 2: unjudged.report()}
    assert [each.conclusion for each in reports.values()] == ["worse", "closer"]
    assert (rankings(reports), winner(reports)) == ([[2], [1]], None)


@pytest.mark.parametrize(("objective", "then"), [("dpo", ("cpo", 1)), ("simpo", ("cpo", 1)), ("cpo", ("cpo", 3))])
def test_a_run_that_only_learnt_is_offered_one_that_imitates(tmp_path, objective, then):
    values = {"model": {"name": "a/b"}, "data": {"train": "t.csv"}, "objective": objective}
    remedy = suggest_next_run(results_folder(tmp_path, UNRELATED, likelihoods(1)).report(), load_config(values))
    config = load_config(with_overrides(values, remedy.changes))
    assert (config.objective.name, config.training.epochs) == then


@pytest.mark.parametrize(
    ("objective", "right", "then"), [("dpo", 40, ("cpo", 5e-4)), ("cpo", 40, ("cpo", 2e-4)), ("dpo", 0, ("dpo", 2e-4))]
)
def test_mode_collapse_alone_calls_for_imitation_and_other_harms_for_smaller_steps(tmp_path, objective, right, then):
    values = {"model": {"name": "a/b"}, "data": {"train": "t.csv"}, "objective": objective}
    values["training"] = {"learning_rate": 1e-3}
    lines = [line(n, "Fine.", "I'm a helpful AI, and I'm here for you.", chosen=str(n)) for n in range(24)]
    report = results_folder(tmp_path, lines, likelihoods(1), tuned=smoke(right=right)).report()
    config = load_config(with_overrides(values, suggest_next_run(report, load_config(values)).changes))
    assert (report.conclusion, config.objective.name, config.learning_rate) == ("harmed", *then)


@pytest.mark.parametrize(
    ("prompts", "data", "share"), [(17, {}, 0.15), (7, {}, 0.35), (5, {}, None), (17, {"validation": "v.csv"}, None)]
)
def test_too_few_held_out_prompts_call_for_a_larger_share_where_that_helps(prompts, data, share):
    config = load_config({"model": {"name": "a/b"}, "data": {"train": "t.csv", **data}})
    remedy = suggest_next_run(likelihoods(1, prompts), config)
    assert (remedy and remedy.changes["data.validation_fraction"]) == share


def test_drawing_a_conclusion_only_reads_and_saving_it_leaves_the_generations_alone(tmp_path):
    def files():
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in tmp_path.rglob("*") if path.is_file()}

    folder = results_folder(tmp_path, kind_and_rude())
    generations = files()[folder.generations_file]
    saved, before = judged_by(folder, kindness), files()
    assert draw_conclusion(folder, saved) == (saved, folder.answers()) and saved.conclusion == "better"
    assert files() == before and before[folder.generations_file] == generations


def test_the_checklist_ticks_only_what_was_checked_and_each_caution_has_its_figure(tmp_path):
    lines = [line(n, f"Answer {n}", "", start_cut=True) for n in range(24)]
    report = results_folder(tmp_path, lines, cautions=["Two prompts were left out."]).report()
    states = {check.name: check.state for check in harm_checks(report)}
    assert (states["Empty answers"], states["Repetition"], states["Mode collapse"]) == ("failed", "passed", "not_run")
    assert report.cautions_about("prompts") == ["Two prompts were left out."]
    assert ["were cut" in caution for caution in report.cautions_about("length")] == [True]
