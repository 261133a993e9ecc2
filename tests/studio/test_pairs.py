import json
import threading
from collections import Counter

import psutil
import pytest

from llm_studio import InputError
from llm_studio.pairing.summary import discard_text
from llm_studio.studio import Studio
from llm_studio.utils.files import read_json_lines
from tests.support.pairing import grade, graded_writer, grader, keys, prompts
from tests.support.processes import job_folder, until
from tests.support.stand_ins import JudgeStandIn


def hold(server, after):
    """Its requests after so many hang, until the returned event is set."""
    usual, released = server.answer, threading.Event()

    def answer(request):
        if server.requests.index(request) >= after:
            released.wait(60)
        return usual(request)

    server.answer = answer
    return released


def test_kills_while_generating_and_judging_lose_and_double_nothing(studio):
    with graded_writer() as writer, grader() as judge:
        holds = [(writer, hold(writer, 13), "candidates"), (judge, hold(judge, 13), "judgements-*")]
        job = studio.pairs.start(
            writer.model(), prompts(20), settings={"judge": judge.settings(), "generation.answers": 2}
        )
        folder = job_folder(studio, job.id)
        for server, released, name in holds:
            until(lambda s=server: len(s.requests) == 13 + 4)
            (path,) = until(lambda n=name: list(folder.path.glob(f"{n}.jsonl")))
            until(lambda p=path: len(read_json_lines(p)) == 13)
            with path.open("ab") as file:
                file.write(b'{"half a li')
            psutil.Process(folder.pid()).kill()
            released.set()
        summary = studio.pairs.wait(job.id, 120)
    assert (summary["status"], summary["pairs"], studio.jobs.get(job.id).restarts) == ("finished", 20, 2)
    for server, _, name in holds:
        sent = [json.dumps(request) for request in server.requests]
        again = {request for request, count in Counter(sent).items() if count > 1}
        assert (len(sent), again) == (44, set(sent[13:17]))  # Only those whose reply never came.
        assert len(read_json_lines(next(folder.path.glob(f"{name}.jsonl")))) == 40
    lines = [json.loads(line) for line in studio.pairs.export(job.id).splitlines()]
    assert [line["prompt"][0]["content"] for line in lines] == list(prompts(20)["prompt"])
    assert {grade(line["chosen"][0]["content"]) for line in lines} == {4}


def test_a_trial_takes_the_rest_and_held_out_prompts_stay_so_and_all_outlives_the_database(studio, config):
    dataset = studio.datasets.add(prompts(15)[:12], "asked", validation=prompts(15)[12:])
    assert dataset.kind == "prompts"
    with pytest.raises(InputError, match="Make pairs"):
        studio.experiments.submit(config({"data": {}}), dataset)
    with graded_writer() as writer, grader() as judge:
        key = studio.pairs.start(writer.model(), dataset, settings={"judge": judge.settings(), "pairs.prompts": 10}).id
        assert studio.pairs.wait(key, 120)["prompts"] == 10
        studio.pairs.resume(key)
        summary = studio.pairs.wait(key, 120)
    assert (summary["pairs"], summary["validation_pairs"], len(writer.requests)) == (12, 3, 60)
    with pytest.raises(InputError, match="nothing to resume"):
        studio.pairs.resume(key)
    saved = studio.pairs.save(key)
    assert studio.pairs.save(key) == saved and (saved.kind, saved.name) == (
        "pairs",
        "Pairs from asked, judged by stand-in",
    )
    assert keys(studio.dataset_folder(saved.id).validation()) == keys(studio.dataset_folder(dataset.id).validation())

    first = studio.dataset_folder(saved.id).examples()[0]
    flipped = studio.dataset_folder(studio.datasets.edit(saved.id, flip=[first.key]).id).examples()[0]
    assert (first.provenance.label, flipped.provenance.label) == ("model-labelled", "labelled by people")
    (sheet := studio.home / "pairs.xlsx").write_bytes(studio.datasets.export(saved.id, "xlsx"))
    assert studio.datasets.export(studio.datasets.add(sheet).id) == studio.pairs.export(key)
    (studio.home / "studio.db").unlink()
    assert Studio(studio.home).pairs.summary(key) == summary


def test_a_follow_up_that_cannot_train_says_why(trained):
    with JudgeStandIn(lambda *_: "Verdict: A") as judge:
        job = trained.pairs.another_round(1, {"judge": judge.settings(), "pairs": {"keep_cut": True, "prompts": 2}})
        assert trained.pairs.wait(job.id, 200)["experiment_id"] is None
    sequel = trained.jobs.get(trained.pairs.follow_up_job(job.id))
    assert sequel.status == "failed" and "no pairs" in sequel.message


def test_another_judge_reuses_the_answers_and_each_set_has_a_name_and_advice_that_fit(studio):
    calm = {"generation.answers": 2, "rules": [{"name": "Calm", "never_contains": "calm down"}]}
    with graded_writer() as writer, grader() as judge:

        def make(settings):
            return studio.pairs.wait(studio.pairs.start(writer.model(), prompts(3), settings=settings).id, 120)

        assert make(calm)["set_aside"] == {"tie": 3} and len(writer.requests) == 6
        advice = discard_text(studio.pairs.folder(1).counts().with_changes(set_aside={"tie": 3}))
        assert "The rules do not tell them apart" in advice and "rubric" not in advice
        judged = {"generation.answers": 2, "judge": judge.settings()}
        reuse, only_the_judge = studio.pairs.plan(writer.model(), prompts(3), judged).warnings
        assert "answers of job 1 are used again" in reuse and only_the_judge.startswith("The judge")
        assert make(judged)["pairs"] == 3 and len(writer.requests) == 6
        assert make(judged | {"generation.seed": 7})["pairs"] == 3 and len(writer.requests) == 12
    assert len({job.title for job in studio.pairs.list()}) == 3
