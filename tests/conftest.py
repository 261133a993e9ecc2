import os
import socket
from pathlib import Path

# Before torch is imported, here or in a worker: tiny models run fastest on one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Hundreds of processes would each compile the project.
os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # The loopback interface.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # As the command does, so that both use one fork server.
# Child processes import tests.support too, and the fork server its sitecustomize.py.
os.environ["PYTHONPATH"] = f"{Path(__file__).parents[1]}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")
os.environ["PYTHONPATH"] += f":{Path(__file__).parent / 'support/site'}"
os.environ["PATH"] = f"{Path(__file__).parent / 'support/bin'}:{os.environ['PATH']}"  # Its ssh reaches only our sshd.

import functools
import gc
import inspect
import shutil
import threading
from contextlib import contextmanager, nullcontext
from itertools import chain
from types import SimpleNamespace

import huggingface_hub
import pytest
from hypothesis import HealthCheck, settings

from llm_studio.jobs.supervisor import Supervisor
from llm_studio.settings.config import with_overrides
from llm_studio.studio import Studio
from llm_studio.utils.fork_client import keep_warm
from llm_studio.utils.subprocesses import reduce_gc_overhead
from tests.support import tables
from tests.support.clusters import ClusterFixture
from tests.support.stand_ins import HubStandIn

# A test is slow if its code, or that of a fixture that it needs, uses one of these names.
SLOW_NAMES = {"tiny", "checkpoint", "SMOL", "Server", "cli", "subprocess", "wait", "train", "fork_environment"}
SLOW_NAMES |= {"simulated", "simulated_answers", "cluster"}

settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
reduce_gc_overhead()


def pytest_addoption(parser):
    parser.addoption("--toy", action="store_true", help="run the tests that are marked gpu on the CPU")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "slow: uses a model, a server, a worker, a command or a simulation; not in `make test-quick`"
    )


def get_names(code):
    """Returns the global and attribute names that code uses, in its lambdas and comprehensions too."""
    return set(code.co_names).union(*(get_names(inner) for inner in code.co_consts if inspect.iscode(inner)))


def pytest_itemcollected(item):
    fixtures = item._fixtureinfo.name2fixturedefs.values()  # noqa: SLF001
    functions = [item.function, *(definitions[-1].func for definitions in fixtures)]
    if SLOW_NAMES.intersection(chain(item.fixturenames, *(get_names(function.__code__) for function in functions))):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    """A run collects garbage whenever it unloads a model, and would walk every library's objects each time."""
    if item.get_closest_marker("slow"):
        gc.collect()
        gc.freeze()


@contextmanager
def warm_fork_server(environment):
    """Keeps the environment's fork server from ending between the tests that use it."""
    done = threading.Event()
    threading.Thread(target=keep_warm, args=(environment, done), daemon=True).start()
    yield
    done.set()


@pytest.fixture(scope="session", autouse=True)
def shared_fork_server(request):
    is_needed = any(item.get_closest_marker("slow") for item in request.session.items)
    with warm_fork_server(dict(os.environ)) if is_needed else nullcontext():
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_STUDIO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A function that returns the folder of a tiny random model of a family."""
    from tests.support import models

    return functools.cache(lambda family="llama": str(models.save(family, tmp_path_factory.mktemp(family))))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A function that returns the folder of a tiny random checkpoint of a current family, with its real template."""
    from tests.support import families

    return functools.cache(lambda name: str(families.save(name, tmp_path_factory.mktemp(name))))


@pytest.fixture(scope="session")
def pairs_file(tmp_path_factory):
    return tables.write_csv(tmp_path_factory.mktemp("data") / "pairs.csv", tables.pairs(80))


@pytest.fixture(scope="session")
def config(tiny, pairs_file):
    """A function that returns the settings of a quick run, with changes by dotted key."""

    def make(changes=None, family="llama"):
        base = {
            "model": {"name": tiny(family)},
            "data": {"train": str(pairs_file), "validation_fraction": 0.3},
            "lora": {"rank": 4, "alpha": 8},
            "training": {"max_steps": 3, "batch_size": 4, "learning_rate": 0.01},
            "evaluation": {"samples": 0},
            "generation": {"max_tokens": 8},
            "hardware": {"device": "cpu", "precision": "fp32"},
        }
        return with_overrides(base, changes or {})

    return make


@pytest.fixture(scope="session")
def train_config(config):
    """A function like `config`, for a run that ends without generating answers, which is half of a tiny run's time."""
    return lambda changes=None, family="llama": config({"evaluation.prompts": 0, **(changes or {})}, family)


@pytest.fixture(scope="session")
def settings_for(config, checkpoint):
    """A function like `config`, for a checkpoint of a current family."""
    quick = {"evaluation.prompts": 2, "evaluation.max_examples": 4, "data.max_length": 2048}
    return lambda name, changes=None: config({"model.name": checkpoint(name), **quick, **(changes or {})})


@pytest.fixture
def studio(home):
    studio = Studio(home)
    yield studio
    for alias in studio.aliases.list():
        studio.aliases.delete(alias["name"])
    for experiment in studio.experiments.list():
        studio.experiments.delete(experiment.id)
    for job in studio.jobs.list():
        studio.jobs.delete(job.id)


@pytest.fixture
def held_queue(monkeypatch):
    """This process starts no supervisor for what it queues, until `release` is called."""
    real = Supervisor.ensure_running
    monkeypatch.setattr(Supervisor, "ensure_running", lambda *_, **__: None)
    return SimpleNamespace(release=lambda: monkeypatch.setattr(Supervisor, "ensure_running", real))


@pytest.fixture(scope="session")
def trained_home(config, tmp_path_factory):
    studio = Studio(tmp_path_factory.mktemp("trained"))
    assert studio.experiments.wait(studio.experiments.submit(config()).id, 200).status == "finished"
    return studio.home


@pytest.fixture(scope="session")
def smol_run(config, tmp_path_factory):
    """The run folder of SmolLM2 after two steps."""
    from tests.support.engine import train
    from tests.support.models import SMOL

    changes = {"model.name": SMOL, "data.validation_fraction": 0, "training.learning_rate": 1e-3}
    return train(config(changes | {"training.max_steps": 2, "training.batch_size": 2}), tmp_path_factory.mktemp("smol"))


@pytest.fixture
def trained(trained_home, home, request):
    """A studio whose experiment 1 has finished, on dataset 1."""
    shutil.copytree(trained_home, home, dirs_exist_ok=True)
    return request.getfixturevalue("studio")


@pytest.fixture(scope="session")
def two_runs_home(trained_home, config, tmp_path_factory):
    studio = Studio(shutil.copytree(trained_home, tmp_path_factory.mktemp("two") / "home"))
    rule = {"name": "Signs off", "matches": "Yours truly", "required": True}
    changes = {"objective": "sft", "training.learning_rate": 0.1, "rules": [rule], "evaluation.prompts": 4}
    assert studio.experiments.wait(studio.experiments.submit(config(changes)).id, 200).status == "finished"
    return studio.home


@pytest.fixture
def two_runs(two_runs_home, home, request):
    """A studio like `trained`, with an experiment 2 that answers differently, and breaks a required rule."""
    shutil.copytree(two_runs_home, home, dirs_exist_ok=True)
    return request.getfixturevalue("studio")


@pytest.fixture(scope="session")
def hub():
    with HubStandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="session")
def hub_home(hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hf")
    with warm_fork_server(os.environ | hub.environment(folder)):
        yield folder


@pytest.fixture
def hub_environment(hub, hub_home):
    """The variables that make `hub` the Hub, with an empty cache. Other values would take another fork server."""
    shutil.rmtree(hub_home, ignore_errors=True)
    return hub.environment(hub_home)


@pytest.fixture
def cluster(studio, tmp_path, monkeypatch):
    with ClusterFixture(studio, tmp_path, monkeypatch) as running:
        yield running


@pytest.fixture
def no_backoff(monkeypatch):
    """Failed requests are sent again at once, in this process."""
    monkeypatch.setattr("llm_studio.inference.backoff._FIRST_DELAY", 0.001)


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def use(url):
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        huggingface_hub.close_session()

    for name, value in {"LLM_STUDIO_NETWORK_TIMEOUT": "1", "HF_TOKEN": "hf_standin", "NO_PROXY": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)  # Between its tries.
    yield use
    huggingface_hub.close_session()
