"""A workspace that the release of format 3 wrote. Never make its archive again.

Its release.json has what that release's methods returned for it, its made-up keys, and what the release did on
resuming a copy.
"""

import dataclasses
import html
import io
import json
import re
import zipfile
from collections import Counter
from contextlib import suppress
from operator import attrgetter
from urllib.parse import urlsplit

import httpx
import pandas as pd
import pytest
from safetensors.numpy import load_file
from websockets.sync.client import connect

from llm_studio import Studio
from tests.support import stand_ins
from tests.support.processes import TOKEN, Server, until
from tests.support.tables import pairs
from tests.support.workspaces import unpack

ORIGINAL_HOME = "/tmp/workspace"
FINISHED_RUN, STOPPED_RUN, EVALUATION, FINISHED_PAIRS, STOPPED_PAIRS = 1, 2, 5, 7, 8
KEPT_IN_DATABASE_ONLY = {"created_at", "started_at", "ended_at", "position"}
CANCELLED_CHAT_JOB = 9  # It left no outcome in its folder.


@pytest.fixture
def release(home):
    unpack("workspace-format-3", home)
    return json.loads((home / "release.json").read_text())


@pytest.fixture
def judge(release, monkeypatch):
    """The release's judge, on the same port, since the address is part of a judge's id. Tests take turns at it."""
    port = urlsplit(release["judges"]["first"]["url"]).port
    server_class = stand_ins.BurstServer

    def bind(handler):
        with suppress(OSError):
            return server_class(("127.0.0.1", port), handler)

    monkeypatch.setattr(stand_ins, "BurstServer", lambda _, handler: until(lambda: bind(handler)))
    asked = []

    def prefer_longer(first, second):
        asked.append([first, second])
        return stand_ins.preferring(len)(first, second)

    with stand_ins.JudgeStandIn(prefer_longer) as server:
        server.asked = asked
        yield server


def to_json(value, home):
    def encode(part):
        if dataclasses.is_dataclass(part):
            return dataclasses.asdict(part)
        return part.decode() if isinstance(part, bytes) else str(part)

    return json.loads(json.dumps(value, default=encode).replace(str(home), ORIGINAL_HOME))


def assert_keeps(actual, released, path, ignored=()):
    """Fails unless `actual` has all that `released` has. A dict may have gained keys."""
    if isinstance(released, dict):
        for key in released.keys() - set(ignored):
            assert key in actual, f"{path}.{key}"
            assert_keeps(actual[key], released[key], f"{path}.{key}", ignored)
    elif isinstance(released, list):
        assert len(actual) == len(released), path
        for index, item in enumerate(released):
            assert_keeps(actual[index], item, f"{path}[{index}]", ignored)
    else:
        assert actual == (pytest.approx(released) if isinstance(released, float) else released), path


def read_page(page):
    """Returns what rewording a report's page must keep: its prompts and answers in order, and its figures."""
    visible = re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)
    texts = re.findall(r'<div class="text">([^<].*?|<span.*?)</div>', page, flags=re.DOTALL)
    return texts, Counter(re.findall(r"\d+(?:\.\d+)?%?", html.unescape(visible)))


def parse_lines(text):
    return [json.loads(line) for line in text.rstrip("\n").split("\n")]


def assert_returns_as_released(studio, release, methods="", ignored=()):
    """Repeats each of the release's calls whose method starts with `methods`."""
    calls = [call for call in release["calls"] if call["method"].startswith(methods)]
    assert calls
    for call in calls:
        method, arguments, released = call["method"], call["arguments"], call["returned"]
        actual = to_json(attrgetter(method)(studio)(*arguments), studio.home)
        if method.endswith(".html"):
            (texts, figures), (released_texts, released_figures) = read_page(actual), read_page(released)
            remaining = iter(texts)  # A page may have gained texts, such as the rubric.
            assert all(text in remaining for text in released_texts) and figures >= released_figures, method
            continue
        if method.endswith(".export"):
            actual, released = parse_lines(actual), parse_lines(released)
        assert_keeps(actual, released, f"{method}{arguments}", ignored)


def open_socket(server, path="", **options):
    return connect(f"{server.url.replace('http', 'ws', 1)}{path}_s/", proxy=None, **options)


def send(tab, message):
    """Returns all that the server sends in answer to a browser's message."""
    tab.send(message)
    return " ".join(iter(lambda: tab.recv(30), "{}"))


def test_it_opens_whole(release, studio):
    assert studio.notice() is None
    assert studio.votes.tally(FINISHED_RUN) == release["chat_votes"]
    assert_returns_as_released(Studio(studio.home), release)


def test_with_no_database_it_is_rebuilt_from_its_folders(release, home):
    (home / "studio.db").unlink()
    release["calls"] = [call for call in release["calls"] if call["arguments"] != [CANCELLED_CHAT_JOB]]
    assert_returns_as_released(Studio(home), release, ignored=KEPT_IN_DATABASE_ONLY)


def test_its_stopped_run_resumes_to_the_losses_of_the_unbroken_run(release, studio):
    before = studio.results.metrics(STOPPED_RUN)
    studio.experiments.resume(STOPPED_RUN)
    assert studio.experiments.wait(STOPPED_RUN, 200).status == "finished"
    after = studio.results.metrics(STOPPED_RUN)
    assert after[: len(before)] == before
    assert [line["loss"] for line in after] == pytest.approx(release["unbroken_losses"], abs=2e-3)
    assert studio.exports.status(STOPPED_RUN)["adapter"]["passed"]


def test_its_stopped_pairs_resume_and_the_judge_gets_only_what_it_had_not_answered(release, studio, judge):
    released = release["resumed_pairs"]
    studio.pairs.resume(STOPPED_PAIRS)
    summary = to_json(studio.pairs.wait(STOPPED_PAIRS, 200), studio.home)
    assert sorted(judge.asked) == sorted(released["asked"])
    assert {headers["authorization"] for headers in judge.headers} == {f"Bearer {release['endpoint_key']}"}
    assert_keeps(summary, released["summary"], "summary")
    assert_keeps(parse_lines(studio.pairs.export(STOPPED_PAIRS).decode()), parse_lines(released["export"]), "pairs")


def test_judging_again_asks_nothing_and_keeps_every_win_rate(release, studio, judge):
    jobs = [
        studio.results.judge(FINISHED_RUN, release["judges"]["first"]),
        studio.evaluations.judge(EVALUATION, release["judges"]["second"]),
    ]
    assert [studio.jobs.wait(job.id, 200).status for job in jobs] == ["finished", "finished"]
    assert judge.asked == []
    assert studio.evaluations.report(EVALUATION)["answers"]["judge"] == "critic"  # The release went by the last.
    studio.evaluations.pick_judge(EVALUATION, studio.evaluations.folder(EVALUATION).judges()[1].id)
    for call in release["calls"]:
        if call["method"] == "evaluations.report":  # The release listed the judges from the last to the first.
            call["returned"]["win_rates"][:2] = call["returned"]["win_rates"][1::-1]
    methods = ("results.", "evaluations.report", "evaluations.answers")
    assert_returns_as_released(
        studio, release, methods, ignored=("summary", "cautions", "message")
    )  # Those are reworded.


def test_its_exports_are_handed_out_and_its_merged_model_is_made_again(release, studio, tmp_path):
    adapter = zipfile.ZipFile(io.BytesIO(b"".join(studio.exports.stream(FINISHED_RUN))))
    stored = studio.experiments.get(FINISHED_RUN).folder / "adapter/adapter_model.safetensors"
    assert adapter.read(stored.name) == stored.read_bytes()
    released = load_file(studio.exports.save(FINISHED_RUN, tmp_path / "released", "merged") / "model.safetensors")
    studio.exports.merge(FINISHED_RUN, wait=True)
    merged = load_file(studio.exports.save(FINISHED_RUN, tmp_path / "new", "merged") / "model.safetensors")
    assert merged.keys() == released.keys()
    assert all(abs(merged[name] - released[name]).max() < 1e-6 for name in released)


def test_its_dataset_grows_without_the_examples_that_were_dropped_flipped_or_corrected(release, studio):
    before = studio.datasets.examples(3)["examples"]
    grown = studio.datasets.append(3, pd.DataFrame(pairs(95)))
    after = studio.datasets.examples(grown.id)["examples"]
    assert after[: len(before)] == before and len(after) == len(before) + 5


def test_its_links_keys_drafts_and_chat_work_in_a_server(release, studio):
    links, completion = release["links"], release["completion"]
    with Server(studio.home) as server, httpx.Client(base_url=server.url, trust_env=False, timeout=200) as guest:
        assert guest.get(f"shared/{links['experiment']}/").text == studio.results.html(FINISHED_RUN)
        assert guest.get(f"shared/{links['evaluation']}/").text == studio.evaluations.html(EVALUATION)
        assert guest.get(f"shared/{links['revoked']}/").status_code == 404
        with open_socket(server, f"shared/{links['label']}/") as tab:
            page = send(tab, "+ / #")
            assert "Votes of Ana: 5." in page and "Ana has not finished this" in page
            send(tab, f"@ / {json.dumps({'__wave_submission_name__': 'correction_go', 'correction_go': True})}")
        assert server.client.get(f"api/v1/pairs/{FINISHED_PAIRS}").json()["votes"] == {"you": 6, "Ana": 6}
        assert b"Ana has not finished this" in studio.pairs.export(FINISHED_PAIRS)

        for location, text in (("dataset/1/mix", "A mix for later"), ("experiment/1/chat", "And about rain?")):
            with open_socket(server, additional_headers={"Authorization": f"Bearer {TOKEN}"}) as tab:
                assert text in send(tab, f"+ / #{location}")

        def complete(key):
            headers = {"Authorization": f"Bearer {key}"}
            return guest.post("v1/chat/completions", json=completion["request"], headers=headers)

        assert complete(release["revoked_api_key"]).status_code == 401
        assert complete(release["api_key"]).json()["choices"][0]["message"]["content"] == completion["content"]
