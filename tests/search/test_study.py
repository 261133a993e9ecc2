import math
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from benchmarks.search_null import simulate
from llm_studio import InputError
from llm_studio.data.examples import Example
from llm_studio.records.search import Confirmation, Score, SearchState, Trial
from llm_studio.reports.scores import PairedScores, score_run
from llm_studio.search.confirmation import compare_scores, describe_result, read_confirmation, split_held_out
from llm_studio.search.space import default_space, list_objectives, own_space, trial_values
from llm_studio.search.study import find_harmed_leader, find_winner, should_prune, suggest_trial
from llm_studio.settings.loading import load_config, validate_settings
from llm_studio.settings.search import SearchConfig
from tests.support.answers import JUDGE, judged_by, kind_and_rude, kindness, line, results_folder
from tests.support.tables import assistant, user

VALUES = {"model": {"name": "any"}, "data": {"train": "any"}, "training": {"learning_rate": 1e-4}}
DEFAULT = load_config(VALUES)


def settings_of(text):
    return validate_settings(SearchConfig, {"search": yaml.safe_load(text)}).search


def space_of(text):
    space = settings_of(f"space: {text}").space
    return own_space(space, VALUES, DEFAULT, list_objectives(space, "dpo", "pairs"))


def run_search(space, score, count, seed=0):
    trials = []
    while len(trials) < count and (trial := suggest_trial(space, trials, seed)):
        trials.append(trial.with_changes(state="complete", result=Score(value=score(trial.settings))))
    return trials


def test_the_default_comes_first_and_each_objective_is_searched_around_its_own_defaults():
    simpo = load_config(VALUES | {"objective": "simpo", "training": {"learning_rate": 1e-6}})
    first, *others = run_search(default_space(DEFAULT, [simpo]), lambda settings: 0.5, 20)
    assert first.settings == {
        "objective.name": "dpo",
        "training.learning_rate": 1e-4,
        "training.epochs": 1,
        "objective.beta": 0.1,
    }
    assert {trial.settings["objective.name"] for trial in others} == {"dpo", "simpo"}
    for settings in (trial.settings for trial in others):
        rate, beta = {"dpo": (1e-4, 0.1), "simpo": (1e-6, 2)}[settings["objective.name"]]
        assert 0.19 <= settings["training.learning_rate"] / rate <= 10.1
        assert 0.19 <= settings["objective.beta"] / beta <= 5.1 and 0.5 <= settings["training.epochs"] <= 4


def test_later_trials_gather_near_the_best_value():
    def distance(settings):
        return abs(math.log10(settings["training.learning_rate"] / 3e-3))

    space = space_of("{training.learning_rate: {low: 1e-8, high: 1, log: true}, lora.rank: {low: 1, high: 64}}")
    trials = run_search(space, lambda settings: 1 / (1 + distance(settings)), 30)
    assert sorted(distance(trial.settings) for trial in trials[15:])[7] < 1.3  # At random, the median is 2.
    assert all(type(trial.settings["lora.rank"]) is int for trial in trials)


def test_a_small_space_is_tried_once_and_a_setting_goes_only_to_objectives_that_have_it():
    space = space_of("{objective: [dpo, sft], objective.beta: [0.1, 3e-1]}")
    assert sorted(list(trial.settings.values()) for trial in run_search(space, len, 99)) == [
        ["dpo", 0.1],
        ["dpo", 0.3],
        ["sft"],
    ]
    own = VALUES | {"objective": {"name": "dpo", "loss": "sigmoid_norm"}}
    assert trial_values(own, "dpo", {"objective.name": "cpo"})["objective"] == {"name": "cpo"}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{data.split_seed: [1, 2]}", "cannot be searched"),
        ("{training.epoch: [1, 2]}", "Did you mean 'epochs'"),
        ("{training.epochs: 2}", "a list of values, or a range"),
        ("{training.epochs: {low: 0, high: 2}}", "greater than 0"),
        ("{training.epochs: {low: 3, high: 2}}", "low must be below high"),
        ("{training.group_by_prompt: {low: 0, high: 1}}", "no number"),
        ("{objective.gamma: [1]}", "none of the search's objectives"),
        ("{objective.name: [dpo, reward]}", "'reward' is no objective"),
    ],
)
def test_a_wrong_space_is_refused_with_its_cause(space, message):
    with pytest.raises(InputError, match=message):
        space_of(space)


def test_the_budget_is_the_earliest_of_those_given_and_else_eight_hours():
    now = datetime.now(UTC)
    assert (
        settings_of("{}").deadline(now) == now + timedelta(hours=8) and settings_of("trials: 5").deadline(now) is None
    )
    for text in ("7:30", "07:30", "'7:30'"):  # YAML reads the first as the number 450.
        deadline = settings_of(f"{{finish_by: {text}, hours: 30}}").deadline(now)
        assert f"{deadline.astimezone():%H:%M}" == "07:30" and now < deadline <= now + timedelta(hours=25)
    with pytest.raises(InputError, match="time of day"):
        settings_of("finish_by: 7")


def test_the_worse_half_is_pruned_at_the_pause_but_never_the_default():
    space = space_of("{training.epochs: [1, 2]}")
    scores = [Score(value=0.1), Score(value=0.6), Score(value=0.4), Score(value=0.9, is_harmed=True), Score(value=0.5)]
    trials = [Trial(number=number, settings={}, at_pause=score) for number, score in enumerate(scores, 1)]
    assert [should_prune(space, trials, trial) for trial in trials] == [False, False, True, True, False]


def test_a_harmed_trial_cannot_win_one_that_breaks_a_rule_comes_last_and_a_tie_goes_to_the_default():
    def winner(*scores):
        found = find_winner([Trial(number=number, settings={}, result=each) for number, each in enumerate(scores, 1)])
        return found and found.number

    harmed, breaking = Score(value=1, is_harmed=True), Score(value=0.9, breaks_rules=True)
    assert winner(harmed, breaking, Score(value=0.1), None) == 3 and winner(harmed, breaking) == 2
    assert winner(Score(value=0.5), Score(value=0.5)) == 1 and winner(harmed, None) is None


def test_the_confirmation_has_no_prompt_that_a_trial_answers_or_that_continues_one():
    def example(number, *turns):
        return Example(f"{number}.{len(turns)}", (number,), turns, assistant("Yes"))

    openings = [example(n, user(f"Q{n}")) for n in range(40)]
    sequels = [example(n, user(f"Q{n}"), assistant("Yes"), user("Why?")) for n in range(10)]
    count, kept = split_held_out([*openings, *sequels], 100)
    answered = sorted([*openings, *sequels], key=lambda each: each.prompt_key)[:count]
    assert count == 25 and len(kept) >= 15 and {each.rows for each in kept}.isdisjoint(each.rows for each in answered)


def test_a_judges_score_is_controlled_for_length_and_a_harm_withdraws_better(tmp_path):
    config = load_config(VALUES | {"judge": JUDGE.model_dump()})
    longer = results_folder(tmp_path / "long", [line(n, "Word " * 9, f"Reply {n} " + "x" * (n * 4)) for n in range(40)])
    judged_by(longer, len)
    rates = longer.report().answers
    assert score_run(longer, config).value == rates.length_controlled_win_rate < rates.win_rate
    kind = results_folder(tmp_path / "kind", kind_and_rude())
    judged_by(kind, kindness)
    assert read_confirmation(kind, config).verdict == "better"
    kind.report().with_changes(harms=[{"kind": "loops", "message": "It loops."}]).write(kind.report_file)
    assert (result := read_confirmation(kind, config)).verdict == "no_evidence" and result.faults == ["It loops."]


def test_many_small_wins_are_not_better_while_the_mean_is_lower():
    assert compare_scores(PairedScores([0.5] * 40, [0.51] * 40)).verdict == "better"
    assert compare_scores(PairedScores([0.5] * 40, [0.51] * 36 + [0] * 4)).verdict == "no_evidence"
    assert compare_scores(PairedScores([0.5] * 19, [0.9] * 19)).verdict == "too_few_examples"


@pytest.mark.parametrize(("measure", "searches"), [("chrf", 600), ("pass_rate", 600), ("win_rate", 40)])
def test_among_equal_trials_the_winner_is_called_better_in_at_most_5_percent_of_searches(measure, searches):
    simulated = simulate(measure, searches, trials=20, prompts=40)
    assert simulated["confirmed"] <= 0.05 * searches < simulated["naive"]
    assert simulate(measure, 10, trials=20, prompts=40, lead=2)["confirmed"] == 10


def test_the_summary_never_recommends_a_harmed_default_and_names_what_strength_may_save():
    scores = (Score(value=0.95, is_harmed=True), Score(value=0.7), None)
    trials = [Trial(number=n, settings={}, result=score, state="complete") for n, score in enumerate(scores, 1)]
    trials[2] = trials[2].with_changes(state="failed", message="No model.")
    assert find_harmed_leader(trials) is trials[0] and find_harmed_leader(trials[1:]) is None
    result = Confirmation(prompts=50, best=0.2, default=0.8, verdict="worse")
    found = {"trials": trials, "best_trial": 2, "harmed_trial": 1, "confirmation": result}
    summary = describe_result(SearchState(measure="win_rate", started_at=datetime.now(UTC), **found))
    assert "those harm the model" in summary and "Keep those" not in summary
    assert "Trial 1 scored highest" in summary and summary.endswith("1 of 3 trials failed. The last: No model.")


def test_a_range_that_another_setting_overrides_is_refused():
    with pytest.raises(InputError, match=r"training\.epochs has no effect while training\.max_steps"):
        space_of("{training.epochs: [1, 2], training.max_steps: [50]}")
