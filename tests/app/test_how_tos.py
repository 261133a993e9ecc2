"""Runs the code of each how-to. Only its models, its addresses and its sizes are replaced."""

import os
import re
import shlex
from pathlib import Path

import pytest
import yaml

from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import load_verification
from llm_studio.settings.config import with_overrides
from llm_studio.utils.files import read_json
from llm_studio.utils.fork_client import get_address
from tests.support.llama import needs_ollama, ollama
from tests.support.models import SMOL
from tests.support.pairing import graded_writer
from tests.support.processes import Server, cli

ROOT = Path(__file__).parents[2]
HOW_TOS = ROOT / "documentation/how-to"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)
SMALL = {"training.max_steps": 2, "training.batch_size": 4, "evaluation.prompts": 4, "evaluation.samples": 0}
SMALL |= {"evaluation.max_examples": 8, "generation.max_tokens": 8}
SMALL_PAIRS = ["--set", "pairs.prompts=12", "--set", "generation.max_tokens=8", "--set", "pairs.keep_cut=true"]


@pytest.fixture
def follow(studio, tiny, tmp_path, monkeypatch):
    """Returns a function that runs a how-to's blocks in an empty folder, and returns its Python variables."""
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)

    def write_config(name, text):
        Path(name).write_text(yaml.safe_dump(with_overrides(yaml.safe_load(text), SMALL)))

    def run_command(line, run_ollama):
        command, _, config = line.partition(" > ")
        program, *arguments = shlex.split(command)
        if program == "ollama":
            # A random model never ends its answer, so `run` is replaced.
            return run_ollama("ollama show my-model" if arguments[0] == "run" else command, folder)
        assert program == "llm-studio"
        printed = cli(*arguments, *(SMALL_PAIRS if arguments[0] == "pairs" else [])).stdout
        return config and write_config(config, printed)

    def run(name, replacements=None, run_ollama=None):
        page, variables = (HOW_TOS / f"{name}.md").read_text(), {}
        for old, new in ({SMOL: tiny()} | (replacements or {})).items():
            assert old in page
            page = page.replace(old, new)
        page = page.replace("settings = {", f"settings = {with_overrides({}, SMALL)} | {{")
        for language, file, text in BLOCK.findall(page):
            if language == "yaml":
                write_config(file, text)
            elif language == "python":
                exec(text, variables)
            else:
                for line in text.replace("\\\n", "").splitlines():
                    run_command(line, run_ollama)
        return variables

    return run


def test_each_how_to_has_a_screenshot_and_a_test():
    for page in HOW_TOS.glob("*.md"):
        assert "](../images/" in page.read_text() and f'follow("{page.stem}"' in Path(__file__).read_text()


def test_the_links_of_the_pages_outside_the_site_lead_somewhere():
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", (ROOT / name).read_text()):
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text(errors="ignore"), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in ("", *anchors), (name, path)


def test_pairs_to_an_adapter(follow):
    assert follow("pairs-to-adapter")["model"].active_adapters == ["default"]
    assert "does not exist yet" in cli("data", "example", "pairs.csv", status=2).stderr


@needs_ollama
def test_a_style_guide_to_ollama(follow, tmp_path):
    with graded_writer() as teacher, ollama(tmp_path) as client:
        replacements = {"HuggingFaceTB/SmolLM2-360M-Instruct": teacher.model()}
        follow("style-guide-to-ollama", replacements, client.run)
    assert load_verification(Path("gguf")).passed and RunFolder(Path("runs/guide")).report().rules[0].name == "Short"


def test_a_recipe(follow):
    follow("recipe")
    run = RunFolder(Path("runs/tulu"))
    assert run.config().objective.loss == "sigmoid_norm" and load_verification(run.weights_folder()).passed


def test_a_cluster(follow, cluster, studio):
    settings = cluster.settings(host="", variables={"LLM_STUDIO_FORK_SERVER": get_address(os.environ).name})
    follow("cluster", {'host="login.example.org", cards="4x80", setup="source ~/venv/bin/activate"': f"**{settings}"})
    assert studio.clusters.latest_tests()["alpha"].status == studio.experiments.get(1).status == "finished"


def test_the_second_week(follow, studio):
    with Server(studio.home) as server:
        variables = follow("second-week", {"http://127.0.0.1:10101/": server.url})
    variables["client"].close()
    assert (variables["mix"].examples, studio.aliases.get("support")["experiment_id"]) == (301, 2)


def test_a_search(follow):
    follow("search")
    assert len(read_json(Path("night/search.json"))["trials"]) == 3 and load_verification(Path("adapter")).passed
