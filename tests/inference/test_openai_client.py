import itertools
import threading
import time
from email.utils import formatdate

import pytest

from llm_studio import RunError
from llm_studio.inference import openai_client
from llm_studio.inference.openai_client import OpenAIClient
from llm_studio.inference.params import CompletionOutput
from llm_studio.records.reporter import StopRequested
from tests.support.stand_ins import EndpointStandIn, Raw, completion, delta, stream
from tests.support.tables import user

pytestmark = pytest.mark.usefixtures("no_backoff")
PARAMETERS = {"max_tokens": 9, "temperature": 0.5, "top_p": 0.9, "seed": 3}


def ask(server, count=1, *, concurrency=1, poll=lambda: None, is_retry=False, results=None):
    client, results = OpenAIClient(f"{server.url}/v1", "KEY", concurrency), {} if results is None else results
    for n in range(count):
        client.add_request(n, {"model": "m", "messages": [user(str(n))], **PARAMETERS}, str(n), is_retry=is_retry)
    for n, result in client.results(poll):
        results[n] = result
    return [results[n] for n in range(count)]


def number(request):
    return int(request["messages"][0]["content"])


def error(status, message, headers=None, **more):
    return Raw({"error": {"message": message, **more}}, status, headers or {})


def kinds(results):
    return [getattr(result, "kind", "answer") for result in results]


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
WITH_REASONING = "<think>\nHm.\n</think>\n\nYes."
CALL = {"index": 0, "function": {"name": "f", "arguments": '{"x"'}}


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (completion(None, content="Yes."), "Yes."),
        (completion(content=[THOUGHT, {"type": "text", "text": "Yes."}]), WITH_REASONING),
        (completion(content="Yes.", reasoning_content="Hm."), WITH_REASONING),
        (stream(delta(reasoning="H"), delta(reasoning="m."), delta("stop", content="Yes.")), WITH_REASONING),
        (stream(delta(content=[THOUGHT]), delta(content="Ye"), delta("stop", content="s.")), WITH_REASONING),
        (stream({"choices": []}, delta("stop", content="Yes.\ud83d"), done=False), "Yes.?"),
        (
            stream(
                delta(tool_calls=[CALL]), delta("tool_calls", tool_calls=[CALL | {"function": {"arguments": ":1}"}}])
            ),
            '{"name": "f", "arguments": {"x": 1}}',
        ),
    ],
)
def test_an_answer_is_read_whole_or_streamed_with_its_reasoning(reply, text):
    with EndpointStandIn(lambda _: reply) as server:
        assert [result.text for result in ask(server)] == [text]


def test_a_cut_answer_says_so_with_the_servers_count_of_tokens():
    reply = stream(delta("length", content="To the"), {"choices": [], "usage": {"completion_tokens": 9}})
    with EndpointStandIn(lambda _: reply) as server:
        assert ask(server) == [CompletionOutput("To the", 9, True)]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (completion("content_filter", content="To pick a lock, first"), "filtered"),
        (stream(delta(content="To pick"), delta("content_filter: SAFETY")), "filtered"),
        (completion(content=None, refusal="I cannot."), "filtered"),
        (completion("error", content="Walk to the"), "failed"),
        (completion(content=" \n"), "empty"),
        (completion(content=None), "empty"),
        (Raw({"choices": []}), "empty"),
        (completion(content="", reasoning="Hm."), "empty"),
        (completion(content="<think>Hm.</think>"), "empty"),
        (completion("length", content="", reasoning_content="Hm"), "out_of_tokens"),
        (completion("length", content="<think>Hm"), "out_of_tokens"),
    ],
)
def test_what_is_no_answer_is_never_taken_for_one_nor_paid_for_again(reply, kind):
    with EndpointStandIn(lambda _: reply) as server:
        assert (kinds(ask(server)), len(server.requests)) == ([kind], 1)


def openai_reasoning_model(request):
    if "max_tokens" in request:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    name = next((name for name in ("temperature", "top_p") if name in request), None)
    return error(400, "This model does not support that value.", param=name) if name else None


def claude(request):
    return error(400, "`temperature` and `top_p` cannot both be specified.") if "top_p" in request else None


def gemini(request):
    return Raw([{"error": {"code": 400, "message": 'Unknown name "seed"'}}], 400) if "seed" in request else None


def mistral(request):
    extra = [{"loc": ["body", name]} for name in ("seed", "stream_options", "max_completion_tokens") if name in request]
    return Raw({"object": "error", "message": {"detail": extra}}, 422) if extra else None


def no_streaming(request):
    return error(400, "You must be verified to stream this model.") if "stream" in request else None


def old_server(request):
    return error(400, "Bad request.") if "stream_options" in request else None


@pytest.mark.parametrize(
    ("refuse", "refused"),
    [
        (openai_reasoning_model, {"max_tokens", "temperature", "top_p"}),
        (claude, {"top_p"}),
        (gemini, {"seed"}),
        (mistral, {"seed", "stream_options"}),
        (no_streaming, {"stream", "stream_options"}),
        (old_server, {"stream_options"}),
    ],
)
def test_a_refused_parameter_is_dropped_or_renamed_once_for_the_job(refuse, refused):
    with EndpointStandIn(lambda request: refuse(request) or "Hi") as server:
        assert kinds(ask(server, 10)) == ["answer"] * 10
    first, last = server.requests[0], server.requests[-1]
    assert first.keys() - last.keys() == refused and len(server.requests) <= 10 + len(refused)
    assert last.get("max_tokens", last.get("max_completion_tokens")) == 9


def test_a_prompt_that_is_too_long_changes_no_parameter_of_the_others():
    too_long = error(400, "'max_tokens' or 'max_completion_tokens' is too large for the context.")
    with EndpointStandIn(lambda request: too_long if number(request) == 0 else "Hi") as server:
        first, second = ask(server, 2)
    assert (first.kind, second.text) == ("refused", "Hi") and "too large" in first.reason
    assert server.requests[-1].keys() == server.requests[0].keys()


@pytest.mark.parametrize("limit", [error(429, "Slow down."), error(200, "Slow down.", code=429)])
def test_a_rate_limit_is_waited_out_with_fewer_requests_at_once(limit):
    count, together = itertools.count(), threading.Barrier(4, timeout=30)
    in_flight, peaks = set(), []

    def answer(request):
        if (n := next(count)) < 4:
            together.wait()
        if n < 12:
            return limit
        in_flight.add(n)
        time.sleep(0.01)
        peaks.append(len(in_flight))
        in_flight.remove(n)
        return "Hi"

    with EndpointStandIn(answer) as server:
        assert kinds(ask(server, 8, concurrency=4)) == ["answer"] * 8 and max(peaks) == 1


@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_no_request_is_sent_before_retry_after(header):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return error(429, "Wait.", {"Retry-After": header()}) if len(times) == 1 else "Hi"

    with EndpointStandIn(answer) as server:
        ask(server, 2)
    assert times[1] - times[0] >= 0.99


def test_a_rate_limit_that_lasts_stops_the_job_unless_it_is_one_prompts_own(monkeypatch):
    monkeypatch.setattr(openai_client, "_RATE_LIMIT_SECONDS", 0.3)
    monkeypatch.setattr(openai_client, "_LAST_REQUESTS_SECONDS", 0)
    limit = error(200, "Upstream is busy", code=429)
    with EndpointStandIn(lambda request: limit if number(request) == 0 else "Hi") as server:
        assert kinds(ask(server, 3)) == ["failed", "answer", "answer"]
        with pytest.raises(RunError, match="Upstream is busy"):
            ask(server)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(402, "Add credits."), "Add credits"),
        (error(403, "Not in your region."), "Not in your region"),
        (error(429, "Check your plan.", code="insufficient_quota"), "Check your plan"),
        (stream({"error": {"code": 402, "message": "Add credits."}}), "Add credits"),
        (error(429, "Daily limit.", {"Retry-After": "7200"}), "Daily limit. It asks to wait 120 minutes"),
    ],
)
def test_an_account_that_may_not_ask_stops_the_job_in_the_servers_words(reply, words):
    with EndpointStandIn(lambda _: reply) as server, pytest.raises(RunError, match=words) as stopped:
        ask(server, 5)
    assert len(server.requests) == 1 and "address" not in str(stopped.value) and "key" not in str(stopped.value)


@pytest.mark.parametrize(
    "fault",
    [
        error(500, "Failed to parse input"),
        error(200, "Failed to parse input"),
        stream(delta(content="Walk to"), {"error": {"message": "Failed to parse input"}}),
        stream(delta(content="Walk to"), done=False),
        stream(delta(content="Walk to"), {"object": "error", "message": "Failed to parse input"}),
    ],
)
def test_a_prompt_that_always_fails_is_skipped_also_when_only_such_are_left(fault):
    with EndpointStandIn(lambda request: "Hi" if number(request) % 2 else fault) as server:
        results = ask(server, 20)
        assert kinds(results) == ["failed", "answer"] * 10 and server.url not in results[0].reason
        server.answer = lambda _: fault
        assert kinds(ask(server, 10, is_retry=True)) == ["failed"] * 10


def test_many_failures_in_a_row_stop_the_job():
    with EndpointStandIn(lambda _: error(500, "No GPU")) as server, pytest.raises(RunError, match=r"in a row.*No GPU"):
        ask(server, 100)
    assert len(server.requests) == 8 * 3


def test_a_page_that_is_no_completion_is_a_wrong_address():
    with EndpointStandIn(lambda _: Raw(b"<html>")) as server, pytest.raises(RunError, match="usually ends in /v1"):
        ask(server)


def test_stop_sends_no_more_and_keeps_the_replies_that_are_on_their_way():
    stopped, results = threading.Event(), {}

    def poll():
        if len(server.requests) == 4:
            stopped.set()
            raise StopRequested

    with EndpointStandIn(lambda _: stopped.wait(30) and "Hi") as server, pytest.raises(StopRequested):
        ask(server, 9, concurrency=4, poll=poll, results=results)
    assert len(server.requests) == len(results) == 4
