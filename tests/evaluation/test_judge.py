import time

import pytest

from llm_studio import RunError
from llm_studio.evaluation.judge import Comparison, Judge
from tests.support.stand_ins import JudgeStandIn

ONE = [Comparison("Hi", "rude", "kind")]


def tally(decide, **options):
    with JudgeStandIn(decide) as server:
        counts = Judge(f"{server.url}/v1", "model", "secret-key", **options).tally(ONE)
    return [name for name, count in counts.items() if count], server.keys


def test_a_side_must_win_in_both_orders():
    assert tally(lambda a, b: "A" if a == "kind" else "Answer B.") == (["tuned"], ["Bearer secret-key"] * 2)
    assert tally(lambda a, b: "A")[0] == ["tie"]
    assert tally(lambda a, b: "A or B")[0] == ["unreadable"]


def test_passing_faults_are_retried_and_lasting_ones_explained():
    replies = iter([503, 429, "A", "B"])
    assert tally(lambda a, b: next(replies))[0] == ["start"]
    with pytest.raises(RunError, match="status 401"):
        tally(lambda a, b: 401)
    with pytest.raises(RunError, match="did not answer in time"):
        tally(lambda a, b: time.sleep(1), timeout=0.05, tries=1)


def test_nothing_of_the_users_openai_account_goes_to_another_judge(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private-value")
    with JudgeStandIn(lambda a, b: "tie") as server:
        assert Judge(f"{server.url}/v1", "model").tally(ONE)["tie"] == 1
    assert "private-value" not in server.headers
