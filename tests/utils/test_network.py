"""Every call to the Hub ends, and its error names the real cause."""

import re
import socket
from contextlib import contextmanager

import pytest

from llm_studio import InputError, RunError
from llm_studio.data.readers.sources import read_table
from llm_studio.export.hub import push_to_hub
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from tests.support.stand_ins import FaultyStandIn, HubStandIn


@contextmanager
def failing_server(failure):
    if failure == "closed":
        with socket.socket() as unused:  # Bound, so that nothing else takes the port, and not listening.
            unused.bind(("127.0.0.1", 0))
            yield f"http://127.0.0.1:{unused.getsockname()[1]}"
    else:
        with FaultyStandIn(failure) as server:
            yield server.url


@pytest.mark.parametrize(
    ("failure", "words"),
    [(None, "did not answer in time"), (503, r"fault of its own \(status 503\)"), ("closed", "refused the connection")],
)
def test_a_model_a_dataset_and_a_push_name_the_hubs_failure(use_hub, trained_home, failure, words):
    with failing_server(failure) as url:
        use_hub(url)
        with pytest.raises(InputError, match=words):
            fetch_model_config(ModelRef(base="owner/model"))
        with pytest.raises(InputError, match=words):
            read_table("hf://owner/data")
        with pytest.raises(RunError, match=words):
            push_to_hub(trained_home / "experiments/1/adapter", "owner/tuned", private=True)


@pytest.mark.parametrize("step", ["/api/models/owner/tuned$", "/tree/", "/preupload/", "/commit/"])
def test_a_failure_at_any_step_of_a_push_is_the_hubs(use_hub, trained_home, monkeypatch, step):
    class FailingHub(HubStandIn):
        def reply(self, method, path, headers, body):
            return (502, {}, {}) if re.search(step, path) else super().reply(method, path, headers, body)

    with FailingHub() as hub:
        use_hub(hub.url)
        monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
        with pytest.raises(RunError, match=r"fault of its own \(status 502\)"):
            push_to_hub(trained_home / "experiments/1/adapter", "owner/tuned", private=True)


def test_a_cached_model_is_described_while_the_hub_is_silent(use_hub, hub):
    hub.files["owner/cached"] = {"config.json": b'{"model_type": "llama"}'}
    use_hub(hub.url)
    described = fetch_model_config(ModelRef(base="owner/cached"))
    with failing_server(None) as url:
        use_hub(url)
        assert fetch_model_config(ModelRef(base="owner/cached")) == described
