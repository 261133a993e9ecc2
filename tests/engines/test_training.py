"""Real training on the test cluster."""

import json
import os
from pathlib import Path

import pytest

from llm_studio.data.run_history import run_history
from llm_studio.records.verification import load_verification
from llm_studio.utils.fork_client import get_address
from tests.support.engine import train
from tests.support.processes import until
from tests.support.slurm import slurm
from tests.support.stand_ins import JudgeStandIn, preferring

STEPS = {"training.max_steps": 60, "training.learning_rate": 1e-3, "evaluation.max_examples": 24}


def losses(metrics):
    return [(line["step"], line["split"], pytest.approx(line["loss"], abs=1e-4)) for line in metrics]


def wait_for_step(folder, after=0):
    def last_step():
        lines = path.read_text().split("\n")[:-1] if (path := folder / "run/metrics.jsonl").exists() else []
        return json.loads(lines[-1])["step"] if lines else 0

    until(lambda: last_step() > after + 2, 200, pause=0.05)


def test_two_nodes_give_one_processs_losses_through_a_requeue_and_cut_connections(
    cluster, studio, config, tiny, hub, hub_environment, use_hub, tmp_path, monkeypatch
):
    hub.files["gated/tiny"] = {path.name: path.read_bytes() for path in Path(tiny()).iterdir()}
    use_hub(hub.url)
    for name, value in (hub_environment | {"HF_TOKEN": hub.TOKEN}).items():
        monkeypatch.setenv(name, value)
    studio.keys.set_hub_token(hub.TOKEN)
    variables = hub.environment(tmp_path / "cache on the cluster")
    del variables["HF_HUB_OFFLINE"]
    cluster.add(variables=variables)
    with JudgeStandIn(preferring(len)) as judge:
        changes = {"model.name": "gated/tiny", "hardware.cluster": "alpha", "hardware.nodes": 2}
        cluster.link.cut_after["up"] = 30_000  # In the middle of the data.
        experiment = studio.experiments.submit(config(STEPS | changes | {"judge": judge.settings()}))
        refused = studio.experiments.wait(experiment.id, 100)
        assert "is gated" in refused.message and "turn on Send my Hub token" in refused.message
        assert cluster.link.cuts == 1

        cluster.add(variables=variables, send_hub_token=True)
        studio.experiments.resume(experiment.id)
        wait_for_step(folder := cluster.remote(experiment))
        (job_id,) = cluster.slurm_jobs(experiment)
        slurm("scontrol", "requeue", job_id)
        until(lambda: studio.results.curves(experiment.id)["train"] and "step 1 " in studio.jobs.log(experiment.job_id))
        cluster.link.go_down()
        until(lambda: cluster.slurm_jobs(experiment) == {job_id: "COMPLETED"}, 200, pause=1)
        cluster.link.cut_after["down"], cluster.link.is_down = 200_000, False
        ended = studio.experiments.wait(experiment.id, 100)
    assert (ended.status, ended.message) == ("finished", "")
    run, log = studio.run_folder(experiment.id), studio.jobs.log(experiment.job_id)
    assert run.metadata().processes == 2 and log.count("Resuming after step") == 1 and cluster.link.cuts == 3
    assert studio.results.report(experiment.id)["answers"]["judge"] == judge.settings()["model"]
    assert load_verification(run.weights_folder()).passed and not run.checkpoints.exists()
    everything = [path for root in (folder, Path(variables["HF_HOME"])) for path in root.rglob("*") if path.is_file()]
    assert not any(secret.encode() in path.read_bytes() for path in everything for secret in (hub.TOKEN, judge.url))
    alone = train(config(STEPS | {"evaluation.prompts": 0}), tmp_path / "alone")
    expected = map(json.loads, alone.metrics_file.read_text().splitlines())
    assert [(line["step"], line["split"], line["loss"]) for line in studio.results.metrics(1)] == losses(expected)


def test_a_continued_run_stops_resumes_and_passes_its_time_limit_as_if_it_were_local(cluster, trained, tmp_path):
    cluster.add(host="", variables={"LLM_STUDIO_FORK_SERVER": get_address(os.environ).name})  # To verify sooner.
    experiments, settings = trained.experiments, trained.experiments.continuation(1)
    settings["training"] |= {"max_steps": 150, "learning_rate": 1e-3}
    local = experiments.submit(settings, 1)
    experiment = experiments.submit(settings | {"hardware": settings["hardware"] | {"cluster": "alpha"}}, 1)
    wait_for_step(folder := cluster.remote(experiment))
    (folder / "stop").touch()  # The worker would do both, but perhaps only after the last step.
    experiments.stop(experiment.id)
    (folder / "run/stop").touch()
    stopped, run = experiments.wait(experiment.id, 100), trained.run_folder(experiment.id)
    assert stopped.message == f"Stopped after step {run.metadata().trained_steps}."
    assert load_verification(run.weights_folder()).passed

    experiments.resume(experiment.id)
    wait_for_step(folder, after=run.metadata().trained_steps)
    slurm("scancel", "--batch", "--signal=USR1", max(cluster.slurm_jobs(experiment), key=int))
    assert experiments.wait(experiment.id, 200).status == experiments.wait(local.id, 200).status == "finished"
    assert trained.jobs.log(experiment.job_id).count("Resuming after step") == 2
    assert trained.results.report(experiment.id) == trained.results.report(local.id)
    assert trained.results.answers(experiment.id) == trained.results.answers(local.id)
    twin = trained.run_folder(local.id)
    for name in ("adapter/adapter_model.safetensors", "adapter/verification.json"):
        assert (run.path / name).read_bytes() == (twin.path / name).read_bytes()
    assert (
        run_history(run) == run_history(twin)
        and str(folder) not in (run.path / "adapter/adapter_config.json").read_text()
    )
    assert run.metadata().lineage == twin.metadata().lineage
    exported = trained.exports.save(experiment.id, tmp_path / "merged", "merged")
    assert not any("cluster" in (exported / name).read_text() for name in ("README.md", "training_config.yaml"))
