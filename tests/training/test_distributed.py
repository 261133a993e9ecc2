"""Real processes over gloo. Batches of 3 from 7 examples leave uneven shares, and a last step with an idle rank."""

import socket
import subprocess
import sys

import pytest
import torch
import yaml

from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import verification
from tests.support.engine import losses, train, weights
from tests.support.processes import COMMAND, until


def settings_for(config, name):
    return config(
        {
            "objective": name,
            "data.max_examples": 7,
            "training.batch_size": 3,
            "training.max_steps": 24,
            "training.learning_rate": 1e-3,
            "evaluation.every": 8,
            "evaluation.prompts": 2,
        }
    )


def assert_same_run(run, alone):
    assert run.outcome().status == "finished" and run.facts().processes == 2
    for split in ("train", "validation"):
        assert losses(run, split) == pytest.approx(losses(alone, split), rel=1e-3, abs=1e-4)
    torch.testing.assert_close(weights(run), weights(alone), rtol=0, atol=1e-3)


def start_nodes(config_file, folder, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = ["--no-python", COMMAND, "train", config_file, "--output", folder, *options]
    return [subprocess.Popen([*launcher, f"--node-rank={rank}", *command]) for rank in (0, 1)]


@pytest.mark.parametrize(("name", "first"), [("dpo", "processes"), ("cpo", "nodes"), ("kto", "processes")])
def test_two_processes_and_two_nodes_stop_and_resume_with_the_one_process_losses(
    config, tmp_path, monkeypatch, name, first
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    if first == "nodes":  # Verification starts its own process under torchrun too.
        monkeypatch.setenv("VERIFY_AFRESH", "1")
    settings, run = settings_for(config, name), RunFolder(tmp_path / "run")
    (file := tmp_path / "c.yaml").write_text(yaml.safe_dump(settings))

    def start(way, *options):
        if way == "nodes":
            return start_nodes(file, run.path, *options)
        return [
            subprocess.Popen([COMMAND, "train", file, "--output", run.path, "--set", "hardware.processes=2", *options])
        ]

    started = start(first)
    until(lambda: len(losses(run)) >= 4 or started[0].poll() is not None)
    run.request_stop()
    assert [process.wait(120) for process in started] == [0] * len(started)
    assert run.outcome().status == "stopped"
    resumed = start("nodes" if first == "processes" else "processes", "--resume")
    assert [process.wait(180) for process in resumed] == [0] * len(resumed)
    assert verification(run.weights()).passed
    monkeypatch.delenv("VERIFY_AFRESH", raising=False)
    monkeypatch.setenv("LLM_STUDIO_HOME", str(tmp_path / "no_cache"))
    assert_same_run(run, train(settings, tmp_path / "alone"))
