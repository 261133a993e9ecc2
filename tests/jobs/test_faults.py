"""Tests that kill real servers, supervisors and workers at bad moments."""

import os
import resource
import shutil
import signal
from contextlib import suppress

import psutil
import pytest

from llm_studio import InputError, RunError
from llm_studio.jobs import processes
from llm_studio.jobs.queue import MAX_RESTARTS
from llm_studio.models.hardware import Gpu
from llm_studio.records.job_log import job_log
from llm_studio.records.run_folder import RunFolder
from llm_studio.studio import Studio
from tests.support.engine import losses, train
from tests.support.processes import PROBE, Server, read_probe, until

LONG = {
    "training.max_steps": 150,
    "training.checkpoint_every": 10,
    "data.validation_fraction": 0,
    "training.learning_rate": 1e-3,
}
ENDLESS = LONG | {"training.max_steps": 100_000}


def run_folder(experiment):
    return RunFolder(experiment.folder)


def wait_for_step(experiment, step):
    until(lambda: (run_folder(experiment).progress().step or 0) >= step)


def test_jobs_outlive_their_server_keep_their_order_and_run_once_under_two_servers(studio, train_config, home):
    with Server(home):
        first, second, third = (studio.experiments.submit(train_config(changes)) for changes in (ENDLESS, {}, {}))
        studio.experiments.move(third.id, 1 + (studio.experiments.get(first.id).status == "queued"))
        wait_for_step(first, 1)
    pid = run_folder(first).pid()
    wait_for_step(first, run_folder(first).progress().step + 20)
    with Server(home), Server(home):
        assert run_folder(first).pid() == pid
        studio.experiments.stop(first.id)
        ended = [studio.experiments.wait(experiment.id, 200) for experiment in (first, third, second)]
    assert [(experiment.status, experiment.restarts) for experiment in ended] == [
        ("stopped", 0),
        ("finished", 0),
        ("finished", 0),
    ]
    assert ended[0].ended_at <= ended[1].started_at and ended[1].ended_at <= ended[2].started_at
    assert run_folder(second).log.read_text().count("step 1 train") == 1
    assert b"adapter_model.safetensors" in b"".join(studio.exports.stream(first.id))


def test_a_run_killed_while_it_writes_a_checkpoint_and_then_by_a_power_cut_equals_an_unbroken_one(
    studio, train_config, home, tmp_path
):
    settings = train_config(LONG | {"training.checkpoint_every": 1})
    with Server(home) as server:
        run = run_folder(experiment := studio.experiments.submit(settings))
        wait_for_step(experiment, 5)
        worker = psutil.Process(run.pid())
        while worker.suspend() or not (
            until(lambda: worker.status() == "stopped") and any(run.checkpoints.glob(".*.partial"))
        ):
            worker.resume()
            until(lambda: any(run.checkpoints.glob(".*.partial")), pause=0)
        worker.kill()
        until(lambda: run.pid() not in (None, worker.pid))
        wait_for_step(experiment, len(losses(run)) + 5)
        server.process.kill()
        os.killpg(run.pid(), signal.SIGKILL)
    with run.metrics_file.open("ab") as file:
        file.write(b'{"step": 99, "spl')
    until(lambda: studio.experiments.get(experiment.id).progress["interrupted"])
    studio.experiments.resume(experiment.id)
    ended = studio.experiments.wait(experiment.id, 200)
    assert (ended.status, ended.restarts) == ("finished", 2)
    assert losses(run) == losses(train(settings, tmp_path / "whole"))
    assert [path.suffix for path in run.checkpoints.iterdir()] == [".pt", ".pt"]


def test_restarts_are_bounded(studio, train_config):
    with studio.supervising():
        run, killed = run_folder(experiment := studio.experiments.submit(train_config(ENDLESS))), [None]
        for _ in range(MAX_RESTARTS + 1):
            killed.append(until(lambda: (pid := run.pid()) not in killed and pid))
            os.killpg(killed[-1], signal.SIGKILL)
        ended = studio.experiments.wait(experiment.id, 60)
    assert ended.status == "failed" and "out of memory" in ended.message


def test_each_failure_is_explained_and_the_queue_moves_on(
    studio, train_config, tiny, hub, hub_environment, tmp_path, monkeypatch
):
    for name, value in hub_environment.items():
        monkeypatch.setenv(name, value)
    hub.files["owner/no-weights"] = {
        name: (tmp_path / tiny() / name).read_bytes()
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    }
    with Server(studio.home) as server:
        full = studio.experiments.submit(train_config(ENDLESS))
        infinite = studio.experiments.submit(train_config({"training.learning_rate": 1e30}))
        request = {"dataset_id": full.dataset_id, "config": {"model": {"name": "owner/no-weights"}}}
        download = server.client.post("api/v1/experiments", json=request).json()["id"]
        healthy = studio.experiments.submit(train_config())
        wait_for_step(full, 12)
        # From now on the worker's writes fail part of the way through, as on a full disk.
        psutil.Process(run_folder(full).pid()).rlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        ended = [studio.experiments.wait(key, 200) for key in (full.id, infinite.id, download, healthy.id)]
    assert [experiment.status for experiment in ended] == ["failed", "failed", "failed", "finished"]
    for experiment, words in zip(ended, ("The disk is full", "finite number", "could not be downloaded"), strict=False):
        assert words in experiment.message
    assert len(losses(run_folder(full))) >= 12 and {path.suffix for path in run_folder(full).checkpoints.iterdir()} == {
        ".pt"
    }


def test_deleting_a_running_job_ends_all_its_processes_and_touches_nothing_else(studio, train_config):
    with studio.supervising():
        running = studio.experiments.submit(train_config(ENDLESS | {"hardware.processes": 2}))
        old = studio.experiments.submit(train_config())
        studio.experiments.stop(old.id)
        wait_for_step(running, 2)
        leader = psutil.Process(run_folder(running).pid())
        process_tree = [leader, *leader.children(recursive=True)]
        studio.experiments.delete(old.id)
        wait_for_step(running, run_folder(running).progress().step + 2)
        with pytest.raises(InputError, match=f"used by experiment {running.id}"):
            studio.datasets.delete(running.dataset_id)
        studio.experiments.delete(running.id)
    assert len(process_tree) >= 4 and not running.folder.exists()
    until(lambda: not any(process.is_running() and process.status() != "zombie" for process in process_tree), 10)
    studio.datasets.delete(running.dataset_id)


@pytest.fixture
def visible_gpus(fork_environment, monkeypatch):
    """Replaces each worker with a probe. Returns a function that gives the GPUs that an experiment's probe sees."""
    start_process = processes.start_process
    monkeypatch.setattr(processes, "start_process", lambda _, *args, **kwargs: start_process(PROBE, *args, **kwargs))
    return lambda experiment: read_probe(run_folder(experiment).log)["environment"]["CUDA_VISIBLE_DEVICES"]


def test_each_job_sees_only_the_gpus_that_it_was_given(studio, train_config, home, visible_gpus):
    served = Studio(home, gpus=lambda: [Gpu(index, f"GPU-{index}", "card", 2**34) for index in range(2)])
    with served.supervising():
        queued = [
            served.experiments.submit(train_config(ENDLESS | {"hardware": hardware}))
            for hardware in ({"gpus": [1]}, {}, {})
        ]
        assert [visible_gpus(experiment) for experiment in queued[:2]] == ["GPU-1", "GPU-0"]
        assert served.experiments.get(queued[2].id).status == "queued"
        served.experiments.stop(queued[0].id)
        assert visible_gpus(queued[2]) == "GPU-1"


def test_a_gpu_that_nvml_does_not_know_is_not_hidden_from_a_job(studio, train_config, home, monkeypatch, visible_gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with (served := Studio(home, gpus=list)).supervising():
        assert visible_gpus(served.experiments.submit(train_config(ENDLESS))) == "1"


def test_a_continued_experiment_needs_neither_its_parent_nor_its_workspaces_old_path(studio, train_config, tmp_path):
    sft = studio.experiments.wait(studio.experiments.submit(train_config({"objective": "sft"})).id, 120)
    child = studio.experiments.submit(studio.experiments.continuation(sft.id), sft.dataset_id)
    studio.experiments.stop(child.id)
    studio.experiments.delete(sft.id)
    moved = Studio(shutil.copytree(studio.home, tmp_path / "moved"))
    studio.experiments.delete(child.id)
    moved.experiments.resume(child.id)
    assert (moved.experiments.wait(child.id, 120).status, child.objective) == ("finished", "dpo")
    assert losses(run_folder(moved.experiments.get(child.id)))[0] == pytest.approx(0.6931, abs=1e-4)


def test_processes_that_keep_losing_contact_are_not_simply_called_out_of_memory(
    studio, train_config, held_queue, monkeypatch
):
    def start(workspace, job, devices):
        with suppress(RunError), job_log(job):
            raise RuntimeError("NCCL error: no route to the other card")

    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr(processes, "start_worker", start)
    experiment = studio.experiments.submit(train_config())
    with studio.supervising():
        ended = studio.experiments.wait(experiment.id, 60)
    assert (ended.status, ended.restarts) == ("failed", MAX_RESTARTS) and "no route to the other card" in ended.message
