"""Aliases and feedback, through the real server, its workers and the OpenAI client."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import psutil
import pytest

from llm_studio.errors import ConfirmationNeededError, InputError
from llm_studio.models.hardware import GIB, Machine
from llm_studio.studio import Studio
from llm_studio.utils.files import read_json, write_json
from tests.support.processes import TOKEN, Server, job_folder, until
from tests.support.tables import user
from tests.support.traffic import keep


@pytest.fixture
def served(two_runs):
    two_runs.aliases.set("support", 1, confirm=True)
    return two_runs


def connect(server, key=TOKEN):
    return openai.OpenAI(base_url=f"{server.url}v1", api_key=key, max_retries=0, timeout=120)


def ask(client, model="support", **options):
    return client.chat.completions.create(model=model, messages=[user("Hi")], max_tokens=8, temperature=0, **options)


def text(client, model="support"):
    return ask(client, model).choices[0].message.content


def test_promoting_and_rolling_back_fail_no_request_and_a_fault_needs_a_yes(served):
    def keep_asking():
        while not done.is_set():
            answers.append(text(client))

    with Server(served.home) as server, ThreadPoolExecutor() as pool:
        api, client, done, answers = server.client, connect(server), threading.Event(), []
        old, new = text(client, "experiment-1"), text(client, "experiment-2")
        callers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            refused = api.put("api/v1/aliases/support", json={"experiment_id": 2})
            assert refused.status_code == 409 and "breaks a required rule: “Signs off”" in refused.text
            assert text(client) == old != new
            api.put("api/v1/aliases/support", json={"experiment_id": 2, "confirm": True}).raise_for_status()
            assert text(client) == new and "served as support" in api.delete("api/v1/experiments/2").text
            history = api.post("api/v1/aliases/support/rollback").json()["history"]
            assert text(client) == old and api.post("api/v1/aliases/support/rollback").status_code == 400
        finally:
            done.set()
        assert [caller.result() for caller in callers] == [None, None] and set(answers) <= {old, new}
        moves = [(move["action"], move["experiment_id"]) for move in history]
        assert moves == [("promote", 1), ("promote", 2), ("rollback", 1)] and "Signs off" in str(history[1])
        assert api.delete("api/v1/experiments/2").status_code == 204


def test_the_head_to_head_result_counts_for_its_own_two_models_only(served):
    served.aliases.set("other", 2, confirm=True)
    assert served.promotions.find_head_to_head(1, 2) is None
    assert not any("Signs off" in concern for concern in served.promotions.find_concerns(1, 2))
    job = served.jobs.wait(served.aliases.compare("other", 1).id, 200)
    assert served.promotions.find_head_to_head(1, 2).job == job and served.promotions.find_head_to_head(2, 1) is None
    with pytest.raises(ConfirmationNeededError, match="Against experiment 2, experiment 1 breaks a required rule"):
        served.aliases.set("other", 1)


@pytest.mark.parametrize("conclusion", ["harmed", "worse"])
def test_a_run_that_is_harmed_or_worse_needs_a_yes(served, conclusion):
    served.aliases.set("fine", 1)
    path = served.run_folder(1).path / "report.json"
    write_json(path, read_json(path) | {"conclusion": conclusion})
    with pytest.raises(ConfirmationNeededError, match=f"experiment 1 is {conclusion}"):
        served.aliases.set("other", 1)
    assert conclusion in served.aliases.set("other", 1, confirm=True)["history"][0]["overruled"][0]


def test_a_model_that_does_not_answer_is_not_promoted(served):
    (served.run_folder(2).weights_folder() / "adapter_model.safetensors").write_bytes(b"damaged")
    with pytest.raises(InputError, match="does not answer, so the alias stays"):
        served.aliases.set("support", 2, confirm=True)
    assert served.aliases.get("support")["experiment_id"] == 1


def test_a_served_run_cannot_be_resumed_and_one_that_was_is_not_rolled_back_to(served, train_config):
    run = served.experiments.submit(train_config({"training.max_steps": 10**6}))
    with served.supervising():
        until(lambda: served.experiments.get(run.id).progress.get("step"))
        served.experiments.stop(run.id)
        served.experiments.wait(run.id, 60)
        served.aliases.set("other", run.id, confirm=True)
        with pytest.raises(InputError, match="served as other, so it cannot be resumed"):
            served.experiments.resume(run.id)
        served.aliases.set("other", 1, confirm=True)
        served.experiments.resume(run.id)
        served.experiments.stop(run.id)
        served.experiments.wait(run.id, 60)
        with pytest.raises(InputError, match="resumed since it served"):
            served.aliases.rollback("other")


def test_traffic_is_kept_only_when_asked_and_a_kill_loses_no_feedback(served):
    served.aliases.set("other", 2, confirm=True, keep_traffic=True)
    key = served.api_keys.add("Shop", alias="support")["key"]
    with Server(served.home) as server:
        owner, shop = connect(server), connect(server, key)

        def thumb(client, reply, **body):
            return client.post("/feedback", cast_to=object, body={"id": reply.id} | body)

        assert [model.id for model in shop.models.list()] == ["support"]
        for model in ("other", "experiment-1", "missing"):
            with pytest.raises(openai.PermissionDeniedError):
                ask(shop, model)
        unkept, opted_out = ask(shop), ask(owner, "other", store=False)
        assert not (served.home / "traffic.db").exists()
        stored, foreign = ask(shop, store=True, user="ada", metadata={"page": "cart"}), ask(owner, "other")
        chunks = list(ask(owner, "other", stream=True))
        for client, reply in ((shop, unkept), (owner, opted_out), (shop, foreign)):
            with pytest.raises(openai.NotFoundError, match="keep_traffic"):
                thumb(client, reply, good=True)
        for body in ({}, {"better_answer": " "}, {"good": "yes"}):
            with pytest.raises(openai.BadRequestError):
                thumb(shop, stored, **body)
        thumb(owner, chunks[0], good=True)
        thumb(shop, stored, good=False)
        thumb(shop, stored, better_answer="Hello!")
        server.process.kill()
    reopened = Studio(served.home)
    (kept,), (streamed, _) = (reopened.traffic.conversations(name)["conversations"] for name in ("support", "other"))
    assert (kept["good"], kept["better_answer"], kept["user"], kept["metadata"]) == (
        False,
        "Hello!",
        "ada",
        {"page": "cart"},
    )
    assert (kept["messages"], kept["answer"]["content"]) == ([user("Hi")], stored.choices[0].message.content)
    assert streamed["answer"]["content"] == "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (streamed["good"], streamed["experiment_id"]) == (True, 2)
    served.aliases.delete("support")
    assert served.api_keys.find(key) is None


def test_a_locked_file_of_traffic_holds_up_no_answer(served):
    served.aliases.set("support", keep_traffic=True)
    keep(served, 0)
    with Server(served.home) as server, closing(sqlite3.connect(served.home / "traffic.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        reply = ask(client := connect(server))
        assert served.traffic.conversations("support")["total"] == 1
        other.rollback()
        assert client.post("/feedback", cast_to=object, body={"id": reply.id, "good": True})["good"] is True


def test_a_live_alias_answers_while_a_run_trains_and_is_loaded_again_after_a_kill(served, config):
    def live_jobs():
        return [job for job in served.jobs.list() if job.kind == "chat" and job.status == "running"]

    with Server(served.home) as server:
        client, api = connect(server), server.client
        training = served.experiments.submit(config({"training.max_steps": 10**6}))
        until(lambda: served.experiments.get(training.id).status == "running")
        with pytest.raises(openai.InternalServerError, match="taken by training"):
            ask(client)
        api.put("api/v1/aliases/support", json={"live": True}).raise_for_status()
        answer = text(client)
        (job,) = live_jobs()
        psutil.Process(pid := job_folder(served, job.id).pid()).kill()
        until(lambda: [each for each in live_jobs() if job_folder(served, each.id).pid() not in (None, pid)])
        assert text(client) == answer and served.experiments.get(training.id).status == "running"
        with pytest.raises(openai.InternalServerError, match="taken by training"):
            ask(client, "experiment-2")
        api.put("api/v1/aliases/support", json={"live": False}).raise_for_status()
        until(lambda: not live_jobs())


def test_the_user_is_told_before_a_live_model_and_a_run_that_do_not_fit_together(served, config, monkeypatch):
    def with_memory(gib):
        monkeypatch.setattr(Machine, "local", lambda gpus: Machine([], round(gib * GIB), 2, is_local=True))

    with_memory(2)
    with pytest.raises(ConfirmationNeededError, match=r"would keep 2\.0 GiB of the device's 2, which does not fit"):
        served.aliases.set("support", live=True)
    with_memory(3)
    assert served.experiments.check(config()) == []
    served.aliases.set("support", live=True)
    assert "beside the 2.0 GiB that live aliases keep" in served.experiments.check(config())[0]


@pytest.mark.parametrize("name", ["experiment-3", "a/b", "", "naïve", "x" * 65, "-x"])
def test_a_name_that_a_client_could_not_use_is_refused(studio, name):
    with pytest.raises(InputError, match="up to 64 letters"):
        studio.aliases.set(name, 1)
