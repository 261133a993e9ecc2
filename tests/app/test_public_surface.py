"""Every line of fixtures/public-surface.txt is a promise: lines may be added, and never changed or removed."""

import dataclasses
import inspect
from pathlib import Path

import typer.main

import llm_studio
from llm_studio.config import OBJECTIVES, SECTIONS, Config
from llm_studio.data.roles import ROLES
from llm_studio.studio.records import Dataset, Experiment
from llm_studio_app import api, cli

PINNED = Path(__file__).parents[1] / "fixtures/public-surface.txt"


def surface():
    studio = llm_studio.Studio()
    calls = {name: getattr(llm_studio, name) for name in ("train", "check", "Studio")}
    for part in ("datasets", "experiments", "results", "exports"):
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
        f"python {kind.__name__}.{field.name}" for kind in (Dataset, Experiment) for field in dataclasses.fields(kind)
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
    assert sorted(surface()) == PINNED.read_text().splitlines()
