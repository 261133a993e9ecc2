"""Every line of fixtures/public-surface.txt is a promise: lines may be added, and never changed or removed."""

import dataclasses
import inspect
import json
from pathlib import Path

import pandas as pd
import typer.main

import llm_studio
from llm_studio.data.roles import ROLES
from llm_studio.settings.config import SECTIONS, Config
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.studio.descriptions import Dataset, Experiment, Job
from llm_studio_app import api, cli
from tests.support.pairing import graded_writer, grader, prompts
from tests.support.processes import Server, until
from tests.support.stand_ins import JudgeStandIn, preferring
from tests.support.tables import pairs

PINNED = (Path(__file__).parents[1] / "fixtures/public-surface.txt").read_text().splitlines()


def surface():
    studio = llm_studio.Studio()
    calls = {name: getattr(llm_studio, name) for name in ("train", "evaluate", "make_pairs", "check", "Studio")}
    for part in ("datasets", "pairs", "experiments", "evaluations", "results", "exports", "api_keys", "jobs", "disk"):
        calls |= {
            f"Studio.{part}.{name}": call
            for name, call in inspect.getmembers(getattr(studio, part), inspect.ismethod)
            if name[0] != "_"
        }
    yield from (f"python {name}" for name in llm_studio.__all__)
    for name, call in calls.items():
        parameters = [each.replace(annotation=each.empty) for each in inspect.signature(call).parameters.values()]
        yield f"python {name}{inspect.Signature(parameters)}"
    yield from (
        f"python {kind.__name__}.{field.name}"
        for kind in (Dataset, Experiment, Job)
        for field in dataclasses.fields(kind)
    )
    yield from commands(typer.main.get_command(cli.app), "llm-studio")
    yield from (f"http {method} /api/v1{route.path}" for route in api.router.routes for method in route.methods)
    sections = {
        "": Config,
        **{f"{name}.": kind for name, kind in SECTIONS.items()},
        **{f"objective({name}).": kind for name, kind in OBJECTIVES.items()},
    }
    yield from (f"config {prefix}{name}" for prefix, kind in sections.items() for name in kind.model_fields)
    yield from (f"role {name}" for name in ROLES)


def commands(command, line):
    yield f"command {line}"
    yield from (
        f"command {line} {flag}"
        for each in command.params
        for flag in (*each.opts, *each.secondary_opts)
        if flag.startswith("--")
    )
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{line} {name}")


def test_the_public_surface_is_the_pinned_one():
    assert sorted(surface()) == [line for line in PINNED if not line.startswith("key ")]


def keys(value, path=""):
    """The dotted path of every key, where `[]` stands for a list's items."""
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f"{path}.{name}"
            yield from keys(item, f"{path}.{name}")


def stored_results(config, folder):
    """KTO on a mixture of experts has every metric."""
    report = llm_studio.train(config({"objective": "kto", "evaluation.samples": 1}, "mixtral"), folder)
    yield "train()", report
    for name in ("report.json", "run.json", "outcome.json", "progress.json", "adapter/verification.json"):
        yield name, json.loads((folder / name).read_text())
    for name in ("metrics.jsonl", "held_out.jsonl", "samples.jsonl", "answers.jsonl"):
        yield name, [json.loads(line) for line in (folder / name).read_text().splitlines()]


def http_results(client, studio, table, model):
    def call(method, route, **options):
        reply = client.request(method, "api/v1/" + route.format(dataset_id=1, experiment_id=1, job_id=1), **options)
        return f"{method} /api/v1/{route}", reply.raise_for_status().json()

    def wait_for(route, condition):
        return until(lambda: condition((found := call("GET", route))[1]) and found, pause=0.1)

    def without_progress(route, found):
        """Its keys depend on the moment."""
        return route, found | {"progress": {}}

    experiment = "experiments/{experiment_id}"
    settings = {
        "model": {"name": model},
        "data": {"validation_fraction": 0.3},
        "training": {"max_steps": 120, "batch_size": 2},
        "evaluation": {"samples": 1, "sample_tokens": 2},
        "generation": {"max_tokens": 4},
    }
    yield "an error", client.get("api/v1/datasets/1").json()
    yield call("POST", "datasets", files={"file": ("t.csv", table.to_csv(index=False))})
    yield without_progress(*call("POST", "experiments", json={"dataset_id": 1, "config": settings}))
    yield wait_for(experiment, lambda found: "work_saved" in found["progress"])
    yield without_progress(*call("POST", f"{experiment}/stop"))
    wait_for(experiment, lambda found: found["status"] == "stopped")
    yield without_progress(*call("POST", f"{experiment}/resume"))
    wait_for(experiment, lambda found: found["status"] == "finished")
    yield call("POST", f"{experiment}/merge")
    yield wait_for("jobs?ended=1", lambda found: any("phase" in job["progress"] for job in found))
    _, pushing = call("POST", f"{experiment}/push", json={"repository": "owner/pinned"})
    assert studio.jobs.wait(pushing["push"]["job_id"], 120).status == "finished"
    _, making = call("POST", f"{experiment}/exports", json={"format": "gguf"})
    assert studio.jobs.wait(making["make_gguf"]["job_id"], 120).status == "finished"
    yield call("POST", "keys", json={"name": "pinned"})
    yield wait_for(f"{experiment}/exports", lambda found: found["merged"])
    for route in (
        "datasets",
        "datasets/{dataset_id}",
        "datasets/{dataset_id}/audit",
        "datasets/{dataset_id}/examples",
        "experiments",
        "jobs?ended=1",
        "jobs/{job_id}",
        "keys",
        "disk",
    ):
        yield call("GET", route)
    with JudgeStandIn(preferring(len)) as judge:
        _, job = call("POST", f"{experiment}/judge", json=judge.settings())
        studio.jobs.wait(job["id"], 120)
    for route in ("metrics", "report", "answers"):
        yield call("GET", f"{experiment}/{route}")


def pairs_results(client, studio):
    def call(method, route, **options):
        reply = client.request(method, "api/v1/" + route.format(pairs_id=key, experiment_id=1), **options)
        return f"{method} /api/v1/{route}", reply.raise_for_status().json()

    key, dataset = None, studio.datasets.add(prompts(3))
    with graded_writer() as writer, grader() as judge:
        settings = {"judge": judge.settings(), "pairs.prompts": 2}
        _, job = call("POST", "pairs", json={"model": writer.model(), "dataset_id": dataset.id, "settings": settings})
        key = job["id"]
        assert studio.pairs.wait(key, 120)["pairs"] == 2
        call("POST", "pairs/{pairs_id}/resume")
        studio.pairs.wait(key, 120)
    assert [each["id"] for each in call("GET", "pairs")[1]] == [key]
    assert call("POST", "pairs/{pairs_id}/dataset")[1]["examples"] == 3
    yield call("GET", "pairs/{pairs_id}")
    yield "pairs.jsonl", [json.loads(line) for line in client.get(f"api/v1/pairs/{key}/download").text.splitlines()]
    yield call("GET", "experiments/{experiment_id}/rounds")
    for route, title in (("rounds", "Pairs for round 2"), ("own-answers", "Pairs from the own answers")):
        _, job = call("POST", f"experiments/{{experiment_id}}/{route}")
        assert studio.pairs_queue.folder(job["id"]).plan().title.startswith(title)
        studio.jobs.delete(job["id"])


def python_results(studio, table, model):
    labelled = pd.DataFrame([{"prompt": f"q{n}", "answer": "a", "label": n < 1} for n in range(4)])
    yield "check()", llm_studio.check(table)
    yield "check()", llm_studio.check(labelled)
    yield "datasets.inspect()", studio.datasets.inspect(1, model, max_length=20)
    for name in ("report", "metrics", "curves", "held_out"):
        yield f"results.{name}()", getattr(studio.results, name)(1)
    yield "results.samples()[0]", studio.results.samples(1)[0]
    yield "results.compare()", studio.results.compare([1, 1])
    yield "exports.status()", studio.exports.status(1)


def test_results_have_the_pinned_keys(studio, config, tiny, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    table = pd.DataFrame([*pairs(80), *pairs(1)])
    with Server(studio.home, env=hub.environment(tmp_path / "hf")) as server:
        results = [
            *http_results(server.client, studio, table, tiny()),
            *pairs_results(server.client, studio),
            *python_results(studio, table, tiny()),
            *stored_results(config, tmp_path / "run"),
        ]
    found = {f"key {source} {path.lstrip('.')}" for source, value in results for path in keys(value)}
    assert sorted(found) == [line for line in PINNED if line.startswith("key ")]
