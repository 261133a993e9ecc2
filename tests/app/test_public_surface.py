"""What the manual shows keeps working: each line of fixtures/public-surface.txt is a promise.

Names, keys and optional arguments may be added to the code freely. Add their lines once the manual shows them. A line
may end in ` = DEFAULT`, or in ` (required)`, which is the only way for an option, field or setting to be required.
"""

import dataclasses
import inspect
import json
from inspect import Parameter
from operator import attrgetter
from pathlib import Path

import pandas as pd
import pytest
import typer.main
from fastapi import FastAPI
from pydantic import BaseModel

import llm_studio
from llm_studio.data.roles import ROLES
from llm_studio.settings.config import SECTIONS, Config
from llm_studio.settings.evaluation import EvaluationConfig
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.settings.pairs import PairsConfig
from llm_studio.settings.rules import Rule
from llm_studio.settings.search import SearchSettings
from llm_studio.studio.descriptions import Dataset, Experiment, Job
from llm_studio_app import api, cli
from tests.support.pairing import graded_writer, grader, prompts
from tests.support.processes import Server, until
from tests.support.rules import NO_PROMISES
from tests.support.stand_ins import JudgeStandIn, preferring
from tests.support.tables import pairs
from tests.support.traffic import keep

PINNED = (Path(__file__).parents[1] / "fixtures/public-surface.txt").read_text().splitlines()
REQUIRED = " (required)"
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def is_signature(line):
    return line.startswith("python ") and "(" in line


def accepts_pinned_calls(function, pinned_parameters):
    """Returns whether every call that parameters like "(a, *, b=1)" allow still means the same to the function."""
    pinned = inspect.signature(eval(f"lambda {pinned_parameters[1:-1]}: None")).parameters
    actual = inspect.signature(function).parameters
    positions = [[name for name in names if names[name].kind in POSITIONAL] for names in (pinned, actual)]
    if positions[1][: len(positions[0])] != positions[0]:
        return False
    for name, old in pinned.items():
        if old.kind in VARIADIC:
            is_kept = any(new.kind == old.kind for new in actual.values())
        else:
            new = actual.get(name)
            is_kept = new and new.kind in (old.kind, Parameter.POSITIONAL_OR_KEYWORD)
            is_kept = is_kept and (old.default is Parameter.empty or repr(new.default) == repr(old.default))
        if not is_kept:
            return False
    added = (new for name, new in actual.items() if name not in pinned and new.kind not in VARIADIC)
    return all(new.default is not Parameter.empty for new in added)


def test_python_calls_take_the_pinned_arguments():
    studio = llm_studio.Studio()
    for line in filter(is_signature, PINNED):
        name, _, parameters = line.removeprefix("python ").partition("(")
        owner = studio if name.startswith("Studio.") else llm_studio
        assert accepts_pinned_calls(attrgetter(name.removeprefix("Studio."))(owner), f"({parameters}"), line


@pytest.mark.parametrize(
    ("function", "is_accepted"),
    [
        (lambda a, b=1, *, c=False, **more: None, True),
        (lambda a, b=1, new=2, *, other=3, c=False, **renamed: None, True),
        (lambda a=0, b=1, c=False, **more: None, True),
        (lambda a, *, c=False, **more: None, False),
        (lambda renamed, b=1, *, c=False, **more: None, False),
        (lambda a, b=1, *, renamed=False, **more: None, False),
        (lambda a, b=2, *, c=False, **more: None, False),
        (lambda a, b=1, *, c=0, **more: None, False),
        (lambda a, b, *, c=False, **more: None, False),
        (lambda b=1, a=0, *, c=False, **more: None, False),
        (lambda a, new=2, b=1, *, c=False, **more: None, False),
        (lambda a, *, b=1, c=False, **more: None, False),
        (lambda a, /, b=1, *, c=False, **more: None, False),
        (lambda a, b=1, *, new, c=False, **more: None, False),
        (lambda a, b=1, *, c=False: None, False),
    ],
)
def test_a_signature_may_only_gain_optional_arguments(function, is_accepted):
    assert accepts_pinned_calls(function, "(a, b=1, *, c=False, **more)") is is_accepted


def describe_input(owner, name, is_required, default):
    """Returns the owner's line and that of its option, field or setting. Empty defaults are left out."""
    if is_required:
        return owner, name + REQUIRED
    return owner, name if default in (None, "", [], (), {}) else f"{name} = {json.dumps(default)}"


def list_commands(command, line):
    yield None, line
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for number, argument in enumerate(arguments, 1):
        yield describe_input(line, f"{line} <{number}: {argument.name}>", argument.required, argument.default)
    for option in command.params:
        yield from ((line, f"{line} {flag}") for flag in option.secondary_opts)
        for flag in option.opts:
            if flag.startswith("--"):
                yield describe_input(line, f"{line} {flag}", option.required, option.default)
    for name, child in getattr(command, "commands", {}).items():
        yield from list_commands(child, f"{line} {name}")


def list_routes():
    app = FastAPI()
    app.include_router(api.router, prefix="/api/v1")
    description = app.openapi()
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            yield None, (line := f"http {method.upper()} {path}")
            for parameter in operation.get("parameters", []):
                if parameter["in"] == "query":
                    name, default = f"{line} ?{parameter['name']}", parameter["schema"].get("default")
                    yield describe_input(line, name, parameter["required"], default)
            for body in operation.get("requestBody", {}).get("content", {}).values():
                schema_name = body["schema"].get("$ref", "").rpartition("/")[2]
                schema = description["components"]["schemas"].get(schema_name, {})
                for name, field in schema.get("properties", {}).items():
                    is_required = name in schema.get("required", [])
                    yield describe_input(line, f"{line} .{name}", is_required, field.get("default"))


def list_settings():
    sections = {"": Config} | {f"{name}.": section for name, section in SECTIONS.items()}
    sections |= {f"objective({name}).": objective for name, objective in OBJECTIVES.items()}
    for call, config in (("evaluate", EvaluationConfig), ("make_pairs", PairsConfig)):
        sections |= {
            f"{call}({name}).": field.annotation for name, field in config.model_fields.items() if name != "rules"
        }
    for prefix, section in (sections | {"rules[].": Rule, "search.": SearchSettings}).items():
        yield None, (owner := f"config {prefix}*")
        for name, field in section.model_fields.items():
            default = field.get_default(call_default_factory=True)
            default = None if isinstance(default, BaseModel) else default
            yield describe_input(owner, f"config {prefix}{name}", field.is_required(), default)


def list_surface():
    """Yields a line for all that exists, each after the line of the command, route or section that takes it."""
    yield from ((None, f"python {name}") for name in llm_studio.__all__)
    for record in (Dataset, Experiment, Job):
        yield from ((None, f"python {record.__name__}.{field.name}") for field in dataclasses.fields(record))
    yield from ((None, f"role {name}") for name in ROLES)
    yield from list_commands(typer.main.get_command(cli.app), "command llm-studio")
    yield from list_routes()
    yield from list_settings()


def find_breaks(pinned, surface):
    """Returns the pinned lines that no longer hold, and the lines of what a pinned thing newly requires."""
    lines = {line for _, line in surface}
    names = {line.removesuffix(REQUIRED).partition(" = ")[0] for line in lines}
    made_optional = {name + REQUIRED for name in names}
    missing = [line for line in pinned if line not in lines | made_optional]
    required = [line for owner, line in surface if owner in pinned and line.endswith(REQUIRED) and line not in pinned]
    return missing + required


def test_names_commands_routes_settings_and_roles_are_as_pinned():
    pinned = [line for line in PINNED if not line.startswith("key ") and not is_signature(line)]
    assert find_breaks(pinned, list(list_surface())) == []


@pytest.mark.parametrize(
    ("options", "breaks"),
    [
        (["--a (required)", "--b = 1", "--c", "--new = 2"], []),
        (["--a = 5", "--b = 1", "--c"], []),
        (["--a (required)", "--b = 1", "--renamed"], ["--c"]),
        (["--b = 1", "--c"], ["--a (required)"]),
        (["--a (required)", "--b = 2", "--c = 3"], ["--b = 1", "--c"]),
        (["--a (required)", "--b = 1", "--c (required)"], ["--c", "--c (required)"]),
        (["--a (required)", "--b = 1", "--c", "--new (required)"], ["--new (required)"]),
    ],
)
def test_a_command_route_or_section_may_only_gain_what_is_optional(options, breaks):
    new_command = [(None, "new"), ("new", "--its-own (required)")]
    surface = [(None, "old"), *(("old", option) for option in options), *new_command]
    assert find_breaks(["old", "--a (required)", "--b = 1", "--c"], surface) == breaks


def key_paths(value, path=""):
    """Yields the dotted path of every key, where `[]` stands for a list's items."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f"{path}.{name}"
            yield from key_paths(item, f"{path}.{name}")


def stored_results(config, folder):
    """KTO on a mixture of experts has every metric."""
    report = llm_studio.train(
        config({"objective": "kto", "evaluation.samples": 1, "rules": [NO_PROMISES]}, "mixtral"), folder
    )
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
        """The keys of `progress` depend on the moment."""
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
    assert [job["id"] for job in call("GET", "pairs")[1]] == [key]
    assert call("POST", "pairs/{pairs_id}/dataset")[1]["examples"] == 3
    yield call("GET", "pairs/{pairs_id}")
    yield "pairs.jsonl", [json.loads(line) for line in client.get(f"api/v1/pairs/{key}/download").text.splitlines()]
    yield call("GET", "experiments/{experiment_id}/rounds")
    for route, title in (("rounds", "Pairs for round 2"), ("own-answers", "Pairs from the own answers")):
        _, job = call("POST", f"experiments/{{experiment_id}}/{route}")
        assert studio.pairs.folder(job["id"]).plan().title.startswith(title)
        studio.jobs.delete(job["id"])


def alias_results(client, studio):
    def call(method, route, **options):
        reply = client.request(method, "api/v1/" + route.format(name="support"), **options)
        return f"{method} /api/v1/{route}", reply.raise_for_status().json()

    yield call("PUT", "aliases/{name}", json={"experiment_id": 1, "confirm": True})
    keep(studio, 0)
    yield call("GET", "aliases/{name}/stats")
    yield call("GET", "aliases/{name}/conversations")
    assert call("POST", "aliases/{name}/dataset", json={"kind": "prompts"})[1]["examples"] == 1
    assert call("DELETE", "conversations?user=nobody")[1] == {"deleted": 0}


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


def test_results_have_the_pinned_keys(studio, config, tiny, hub, hub_environment, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    table = pd.DataFrame([*pairs(80), *pairs(1)])
    with Server(studio.home, env=hub_environment) as server:
        results = [
            *http_results(server.client, studio, table, tiny()),
            *pairs_results(server.client, studio),
            *alias_results(server.client, studio),
            *python_results(studio, table, tiny()),
            *stored_results(config, tmp_path / "run"),
        ]
    found = {f"key {source} {path.lstrip('.')}" for source, value in results for path in key_paths(value)}
    assert [line for line in PINNED if line.startswith("key ") and line not in found] == []
