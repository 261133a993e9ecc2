"""Tests the endpoint with the official OpenAI client, against the real server and its worker."""

import select
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import openai
import psutil
import pytest

from llm_studio.studio import Studio
from llm_studio_app.endpoint.admission import MAX_REQUESTS
from tests.support.engine import chat_with
from tests.support.processes import TOKEN, Server, job_folder, until
from tests.support.tables import assistant, system, tool, user

HELLO = [user("Hello")]
TOOL = tool("get_time", zone="string")
ENDLESS = {"max_tokens": 2000, "temperature": 0, "messages": HELLO, "model": "experiment-1"}


@pytest.fixture(scope="module")
def server(trained_home, tmp_path_factory):
    studio = Studio(shutil.copytree(trained_home, tmp_path_factory.mktemp("served") / "home"))
    with Server(studio.home, "--base-path", "/studio") as running:
        running.studio = studio
        yield running
        for job in studio.jobs.list():
            studio.jobs.cancel(job.id, now=True)


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server.url}v1", api_key=TOKEN, max_retries=0, timeout=120)


@pytest.fixture
def complete(client):
    return partial(client.chat.completions.create, model="experiment-1", messages=HELLO, max_tokens=12, temperature=0)


def content(reply):
    return reply.choices[0].message.content


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def get_worker(studio):
    (job,) = studio.jobs.list()
    return job.id, psutil.Process(job_folder(studio, job.id).pid())


def test_it_answers_as_the_studio_does_whole_or_in_a_stream(server, client, complete):
    assert (
        [model.id for model in client.models.list()] == [client.models.retrieve("experiment-1").id] == ["experiment-1"]
    )
    messages = [system("Be brief."), *HELLO, assistant("Yes?"), user("Tea")]
    chat = chat_with(server.studio.run_folder(1))
    whole = complete(messages=messages)
    assert content(whole) == chat.generate("tuned", messages, 12, lambda text: True) != content(complete())
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("length", 12)
    *chunks, last, usage = complete(messages=messages, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == content(whole)
    assert (chunks[0].choices[0].delta.role, last.choices[0].finish_reason) == ("assistant", "length")
    assert usage.usage == whole.usage and whole.usage.total_tokens == whole.usage.prompt_tokens + 12
    parts = {"role": "user", "content": [{"type": "text", "text": "Tea"}]}
    echoed = {"role": "assistant", "content": "Yes?", "tool_calls": None, "refusal": None}
    same = [{"role": "developer", "content": "Be brief."}, *HELLO, echoed, parts]
    assert content(
        complete(messages=same, max_tokens=None, max_completion_tokens=12, n=1, presence_penalty=0)
    ) == content(whole)


def test_sampling_follows_its_seed_and_a_stop_ends_the_answer(complete):
    sample = partial(complete, temperature=1.5)
    assert content(sample(seed=-1)) == content(sample(seed=-1)) != content(sample(seed=2))
    assert content(sample()) != content(sample()) and content(sample(top_p=1e-6)) == content(
        sample(top_p=0)
    ) == content(complete())
    text = content(complete(max_tokens=40))
    stop = next(text[n : n + 3] for n in range(8, len(text)) if text.index(text[n : n + 3]) == n)
    stopped = complete(max_tokens=40, stop=stop)
    assert (content(stopped), stopped.choices[0].finish_reason) == (text.partition(stop)[0].rstrip(), "stop")
    chunks = complete(max_tokens=40, stop=["never", stop], stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == content(stopped)


def test_batched_requests_get_the_same_answers_as_alone(complete):
    options = [
        {"messages": [user("tea " * n)], "temperature": n % 3, "seed": n, "max_tokens": 10 + 3 * n}
        for n in range(1, 13)
    ]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda kwargs: content(complete(**kwargs)), options))
    assert together == [content(complete(**kwargs)) for kwargs in options]


def test_n_choices_differ_and_are_the_same_in_a_stream(complete):
    whole, chunks = (complete(n=3, temperature=1.5, seed=4, stream=stream) for stream in (False, True))
    texts, streamed = [choice.message.content for choice in whole.choices], ["", "", ""]
    for chunk in chunks:
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == texts and len(set(texts)) == 3 and whole.usage.completion_tokens == 36
    assert texts[0] == content(complete(temperature=1.5, seed=4))


def test_what_chat_apps_send_is_taken(server, complete):
    plain, named = complete(), [HELLO[0] | {"name": "ada"}]
    assert content(complete(messages=[*named, assistant("")], tools=[TOOL], tool_choice="none")) == content(plain)
    with_tools = complete(messages=named, tools=[TOOL], tool_choice="auto", metadata={"chat": "1"}, user="ada")
    begun, noted = (complete(messages=[*HELLO, last]) for last in (assistant("Happy to"), system("Be brief.")))
    assert all(reply.usage.prompt_tokens > plain.usage.prompt_tokens for reply in (with_tools, begun, noted))
    assert content(complete(frequency_penalty=-2)) != content(plain)
    held = complete(response_format=schema_format({"enum": ["tea", "rain"]}), max_tokens=30)
    assert content(held) in ('"tea"', '"rain"') and content(complete(response_format={"type": "json_object"}))[0] == "{"
    assert not (server.studio.home / "traffic.db").exists()


def test_a_page_of_another_origin_may_call_the_endpoint_with_a_key_and_nothing_else(server):
    asking = {"Origin": "https://shop.example", "Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "authorization,content-type,x-stainless-os"
    with httpx.Client(base_url=server.url, trust_env=False) as browser:
        browser.get(server.link)  # It has the owner's cookie.
        assert browser.get("api/v1/keys").is_success and browser.get("v1/models").status_code == 401
        allowed, refused = (browser.options(path, headers=asking) for path in ("v1/chat/completions", "api/v1/keys"))
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "*")
    assert "access-control-allow-credentials" not in allowed.headers
    assert "access-control-allow-origin" not in refused.headers


@pytest.mark.parametrize(
    ("change", "status", "param", "code"),
    [
        ({"model": "gpt-4"}, 404, "model", "model_not_found"),
        ({"model": "experiment-7"}, 404, "model", "model_not_found"),
        ({"n": 9}, 400, "n", "invalid_value"),
        ({"logprobs": True}, 400, "logprobs", "unsupported_parameter"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, 400, "tools[0].type", "invalid_value"),
        ({"tool_choice": "required"}, 400, "tool_choice", "invalid_value"),
        (
            {"response_format": schema_format({"not": {"type": "string"}})},
            400,
            "response_format",
            "unsupported_parameter",
        ),
        ({"messages": [*HELLO, {"role": "tool", "content": "4"}]}, 400, "messages[1].tool_call_id", "invalid_value"),
        ({"extra_body": {"top_k": 4}}, 400, "top_k", "unsupported_parameter"),
        ({"temperature": 3}, 400, "temperature", "invalid_value"),
        ({"max_completion_tokens": 3}, 400, "max_tokens", "invalid_value"),
        ({"messages": []}, 400, "messages", "invalid_value"),
        ({"messages": [assistant("Hi")]}, 400, "messages", "invalid_value"),
        ({"messages": [user([{"type": "image_url"}])]}, 400, "messages[0].content", "invalid_value"),
        ({"messages": [user("é" * 3000)], "stream": True}, 400, "messages", "context_length_exceeded"),
        ({"messages": [user("a" * 2**22)]}, 413, None, "request_too_large"),
    ],
)
def test_what_cannot_be_done_is_refused_in_openais_format(complete, change, status, param, code):
    with pytest.raises(openai.APIStatusError) as caught:
        complete(**change)
    assert (caught.value.status_code, caught.value.param, caught.value.code) == (status, param, code)


def test_broken_requests_get_that_format_too(server):
    halves = b'{"model": "experiment-1", "messages": [{"role": "user", "content": "\\ud800"}]}'
    for body in (b"{", b"[]", b'{"temperature": NaN}', b"\xff", b"[" * 5000, halves, b'{"\\ud800": 1}'):
        reply = server.client.post("v1/chat/completions", content=body)
        assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error"), body[:30]
    assert server.client.post("v1/embeddings").json()["error"]["code"] == "unknown_url"


def test_a_key_opens_the_endpoint_alone_until_it_is_revoked(server, client):
    created = server.client.post("api/v1/keys", json={"name": "Shop"}).json()
    key_client, bearer = client.with_options(api_key=created["key"]), {"Authorization": f"Bearer {created['key']}"}
    assert len(key_client.models.list().data) == 1
    for path in ("", "api/v1/keys", "api/v1/experiments", f"?token={created['key']}", "v1/%2e%2e/api/v1/keys"):
        assert server.client.get(path, headers=bearer).status_code in (401, 404)
    assert (
        created["key"] not in server.client.get("api/v1/keys").text + (server.studio.home / "api_keys.json").read_text()
    )
    server.client.delete(f"api/v1/keys/{created['id']}").raise_for_status()
    with pytest.raises(openai.AuthenticationError, match="revoked"):
        key_client.models.list()
    assert httpx.post(f"{server.url}v1/chat/completions", trust_env=False).status_code == 401


def test_a_client_that_disconnects_stops_its_generation_and_the_queue_has_a_limit(server, client, complete):
    complete()
    job_id, worker = get_worker(server.studio)
    with client.chat.completions.create(**ENDLESS, stream=True) as stream:
        next(stream)
    until(lambda: "Cancelled after" in server.studio.jobs.log(job_id))
    worker.suspend()
    with ThreadPoolExecutor(MAX_REQUESTS + 1) as pool:
        sent = [pool.submit(complete, max_tokens=1) for _ in range(MAX_REQUESTS + 1)]
        refused = until(lambda: next((future for future in sent if future.done()), None))
        worker.resume()
    assert isinstance(refused.exception(), openai.RateLimitError)
    assert sum(future.exception() is None for future in sent) == MAX_REQUESTS
    worker.suspend()
    with pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(**ENDLESS, timeout=1)
    worker.resume()
    until(lambda: job_folder(server.studio, job_id).progress().phase == "idle")
    assert complete() and "after 2000 tokens" not in server.studio.jobs.log(job_id)


def send_head(server, path, length, body=b""):
    """Returns the socket of a request that has been sent only in part."""
    url = httpx.URL(server.url)
    connection = socket.create_connection((url.host, url.port), 60)
    head = f"POST {url.path}{path} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}\r\n"
    connection.sendall(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)
    return connection


def test_the_limits_are_applied_before_a_body_is_read_and_a_client_that_leaves_logs_nothing(server):
    with send_head(server, "v1/chat/completions", 2**23) as too_large:
        assert b" 413 " in too_large.recv(100)
    waiting = [send_head(server, "v1/chat/completions", 9, b"{") for _ in range(MAX_REQUESTS + 1)]
    waiting += [send_head(server, path, 9, b"{") for path in ("api/v1/experiments", "api/v1/datasets")]
    (refused, *_), _, _ = select.select(waiting, [], [], 60)
    assert b" 429 " in refused.recv(100)
    assert server.client.get("api/v1/experiments").is_success
    for connection in waiting:
        connection.close()
    until(lambda: server.client.get("v1/models").is_success)
    assert "Traceback" not in server.process.read("stderr")


def test_a_dead_worker_gives_an_error_and_training_a_prompt_503(server, client, complete, config):
    studio = server.studio
    with pytest.raises(openai.APIError, match="ended before it had answered"):
        for index, _ in enumerate(client.chat.completions.create(**ENDLESS, stream=True)):
            if index == 0:
                get_worker(studio)[1].kill()
    assert content(complete())
    job_id, _ = get_worker(studio)
    training = studio.experiments.submit(config({"training.max_steps": 10**6}))
    for _ in ("while it waits", "while it runs"):
        with pytest.raises(openai.InternalServerError, match=rf"taken by training \(job {training.job_id}\)") as caught:
            complete()
        assert caught.value.status_code == 503
        assert "gave its device" in studio.jobs.wait(job_id, 60).message
    assert [job.kind for job in studio.jobs.list()] == ["train"] and len(client.models.list().data) == 1
    studio.experiments.delete(training.id)
