import itertools
import threading

import pytest

from llm_studio import InputError, RunError
from llm_studio.settings.loading import load_judge_settings
from llm_studio.utils.endpoint_keys import save_key
from tests.support.answers import judged, kind_and_rude, line, results_folder
from tests.support.stand_ins import FaultyStandIn, JudgeStandIn, Raw, completion, preferring

pytestmark = pytest.mark.usefixtures("no_backoff")
KIND = preferring(lambda text: "Happy" in text)


@pytest.fixture
def folder(tmp_path):
    """Its judge is asked 96 questions: 24 pairs of answers and 24 of labels, in both orders."""
    return results_folder(tmp_path / "results", [*kind_and_rude(), line(99, "Same.", "Same.")])


def test_it_is_asked_concurrently_with_the_rubric_and_never_twice_or_about_equal_answers(folder):
    together = threading.Barrier(3, timeout=30)
    with JudgeStandIn(lambda *answers: KIND(*answers) if together.wait() < 3 else 500) as server:
        settings = server.settings(rubric="Kindness counts.", concurrency=3)
        report = judged(folder, settings)
        assert judged(folder, settings) == report
    sent = [request["messages"][0]["content"] for request in server.requests]
    assert len(set(sent)) == len(sent) == 96 and all(
        "Kindness counts." in each and "Same." not in each for each in sent
    )
    assert (report.conclusion, report.answers.judge, report.answers.agreement.pairs) == ("better", "stand-in", 24)
    assert folder.answers()[0].reason.count("I weighed both.") == 2


def test_verdicts_are_asked_for_by_schema_with_the_reason_first_and_without_it_where_it_is_refused(folder):
    with JudgeStandIn(lambda first, _: f"Verdict: {'A' if 'Happy' in first else 'B'}") as server:
        usual, refusal = server.answer, Raw({"error": {"message": "response_format is not supported"}}, 400)
        server.answer = lambda request: refusal if "response_format" in request else usual(request)
        assert judged(folder, server.settings(concurrency=1)).conclusion == "better"
    first = server.requests[0]
    assert list(first["response_format"]["json_schema"]["schema"]["properties"]) == ["reason", "verdict"]
    assert first.keys() == {"model", "messages", "max_tokens", "response_format", "stream", "stream_options"}
    assert len(server.requests) == 96 + 1


def test_a_liking_for_a_position_is_a_tie(folder):
    with JudgeStandIn(lambda *_: "Verdict: A") as server:
        report = judged(folder, server.settings())
    assert (report.answers.ties, report.conclusion) == (25, "closer") and "position" in report.cautions[0]


def test_an_unreadable_reply_is_asked_again_once(folder):
    seen = set()

    def answer(request):
        is_new = str(request) not in seen
        seen.add(str(request))
        return "Hmm." if is_new or "Question 3?" in str(request) else usual(request)

    with JudgeStandIn(KIND) as server:
        usual, server.answer = server.answer, answer
        report = judged(folder, server.settings())
    assert (len(server.requests), report.conclusion, report.answers.unreadable) == (2 * 96, "better", 1)
    assert "(rows 5)" in report.cautions[0]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("A is better.", "named no verdict"),
        ("Verdict: A, or rather…", "Raise judge.reply_tokens"),
        (completion("length", content="", reasoning="Verdict: A"), "Raise judge.reply_tokens"),
        (completion("content_filter", content="Verdict: A"), "withheld"),
        (completion(content=""), "empty"),
    ],
)
def test_a_judge_with_no_verdicts_fails_early_with_the_cause(folder, reply, cause):
    with JudgeStandIn(lambda *_: reply) as server, pytest.raises(RunError, match=cause):
        judged(folder, server.settings())
    assert len(server.requests) < 100 and folder.report().answers.judge_id == "closeness"


def test_a_judge_with_too_few_verdicts_fails_and_has_no_win_rate(folder):
    with JudgeStandIn(lambda *answers: "Hmm." if "bore" in str(answers) else KIND(*answers)) as server:
        with pytest.raises(RunError, match=r"12 of 24 prompts, too few to count\. Its reply named no verdict"):
            judged(folder, server.settings())
        report = folder.report()
        assert report.win_rates[0].win_rate is None and "Too few verdicts came from stand-in" in report.summary
        server.answer = JudgeStandIn(KIND).answer
        assert judged(folder, server.settings()).conclusion == "better"


def test_no_question_is_paid_for_twice_in_a_workspace_unless_the_judge_would_be_told_otherwise(folder, tmp_path):
    later = [
        line(n, each.start, "Happy now", **each.model_dump(include={"chosen", "rejected"}))
        for n, each in enumerate(kind_and_rude())
    ]
    with JudgeStandIn(KIND) as server:
        judged(folder, server.settings())
        assert judged(results_folder(tmp_path / "later", later), server.settings()).answers.agreement.pairs == 24
        assert len(server.requests) == 96 + 48
        judged(results_folder(tmp_path / "cut", kind_and_rude(1, tuned_cut=True)), server.settings())
        assert len(server.requests) == 96 + 48 + 2 and "was cut" in str(server.requests[-1])


def test_transient_errors_are_retried_and_a_lasting_one_loses_no_judgement(folder):
    count = itertools.count()
    with JudgeStandIn(
        lambda *answers: {3: 503, 9: 429}.get(n := next(count), KIND(*answers) if n < 30 else 500)
    ) as server:
        with pytest.raises(RunError, match="status 500"):
            judged(folder, server.settings())
        assert folder.report().conclusion == "closer" and "has not finished" in folder.report().cautions[0]
        with folder.judgements_file(folder.judges()[0].id).open("a") as file:
            file.write('{"comparison": "torn')
        server.answer, server.requests = JudgeStandIn(KIND).answer, []
        assert judged(folder, server.settings()).conclusion == "better" and len(server.requests) == 96 - 28


def test_a_server_that_hangs_times_out(folder, monkeypatch):
    monkeypatch.setenv("LLM_STUDIO_NETWORK_TIMEOUT", "1")
    with FaultyStandIn(None) as server, pytest.raises(RunError, match="did not answer in time"):
        judged(folder, {"kind": "endpoint", "url": server.url, "model": "m"})


@pytest.mark.parametrize(
    ("status", "words"), [(401, "refused the key"), (404, "Check its address"), (400, "No: Bearer")]
)
def test_a_refusal_is_explained_without_the_key(folder, monkeypatch, status, words):
    monkeypatch.setenv("LLM_STUDIO_JUDGE_KEY", "secret-value")
    with JudgeStandIn(lambda *_: status) as server, pytest.raises(RunError, match=words) as error:
        judged(folder, server.settings())
    assert server.headers[0]["authorization"] == "Bearer secret-value" and "secret-value" not in str(error.value)


def test_one_refused_request_does_not_hold_up_the_rest(folder):
    with JudgeStandIn(KIND) as server:
        usual = server.answer
        server.answer = lambda request: 400 if "Question 3?" in str(request) else usual(request)
        first, again = (judged(folder, server.settings()) for _ in range(2))
    for report in (first, again):
        assert (report.conclusion, report.answers.unreadable) == ("better", 1)


def test_a_key_goes_to_its_own_host_alone(folder, home, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private-value")
    home.mkdir()
    with JudgeStandIn(lambda *_: "private-key\nA") as own, JudgeStandIn(KIND) as other:
        save_key(home, f"{own.url}/v1", "private-key")
        judged(folder, own.settings())
        judged(folder, other.settings())
    assert own.headers[0]["authorization"] == "Bearer private-key" and "private" not in str(other.headers[0])
    assert not any(b"private" in path.read_bytes() for path in folder.path.rglob("*.*"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kind": "endpoint", "model": "m"}, "needs judge.url"),
        ({"kind": "endpoint", "model": "m", "url": "localhost:8000"}, "must start with http"),
        ({"kind": "endpoint", "model": "m", "url": "https://host.invalid/v1?key=secret"}, "no password and no query"),
        ({"kind": "reward_model", "model": "m", "rubric": "Be kind"}, "rubric does not apply"),
        ({"model": "m"}, "model does not apply to the kind 'none'"),
        ({"kind": "model", "modle": "m"}, "Did you mean 'model'"),
    ],
)
def test_a_setting_that_would_be_ignored_or_would_leak_is_refused(settings, words):
    with pytest.raises(InputError, match=words) as error:
        load_judge_settings(settings)
    assert "secret" not in str(error.value)
