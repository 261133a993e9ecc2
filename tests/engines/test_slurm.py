"""What Slurm, the network and the studio can do to a job. A stand-in takes the place of training, to be quick."""

import re

import pytest

from llm_studio.engines.slurm import SlurmJob
from llm_studio.jobs.processes import kill_job
from llm_studio.jobs.queue import MAX_RESTARTS
from llm_studio.records.clusters import RemoteJob
from llm_studio.settings.clusters import ClusterSettings
from llm_studio.settings.config import HardwareSettings
from llm_studio.studio import Studio
from llm_studio_app.formatting import display_status, format_status
from tests.support.processes import until
from tests.support.slurm import slurm


@pytest.fixture
def submit(cluster, train_config):
    def submitted(**changes):
        cluster.add(stand_in=True, **changes)
        return cluster.studio.experiments.submit(train_config({"hardware.cluster": "alpha"}))

    return submitted


def test_a_waiting_job_shows_its_reason_and_outlives_its_worker_the_network_and_the_database(cluster, submit, studio):
    experiment = submit(partition="closed")
    status = cluster.wait_for_status(experiment, "PENDING (PartitionDown)")
    (job_id,) = cluster.slurm_jobs(experiment)
    waiting = studio.experiments.get(experiment.id)
    assert format_status(waiting) == status == f"Slurm job {job_id} on alpha: PENDING (PartitionDown)"
    assert display_status(waiting) == "queued"

    run = studio.run_folder(experiment.id)
    for _ in range(MAX_RESTARTS + 1):
        pid = until(run.pid)
        kill_job(run)
        until(lambda pid=pid: run.pid() not in (None, pid))
    cluster.link.go_down()
    cluster.wait_for_status(experiment, "No contact with alpha")
    slurm("scontrol", "update", f"JobId={job_id}", "Partition=main")
    cluster.wait_for_start(experiment)
    (cluster.remote(experiment) / "finish").touch()
    until(lambda: cluster.slurm_jobs(experiment) == {job_id: "COMPLETED"})
    (studio.home / "studio.db").unlink()
    cluster.link.is_down = False
    ended = Studio(studio.home).experiments.wait(experiment.id, 60)
    assert (ended.status, ended.restarts, list(cluster.slurm_jobs(experiment))) == ("finished", 0, [job_id])


def test_a_job_is_submitted_once_when_the_connection_is_cut_and_sbatch_times_out(
    cluster, studio, train_config, tmp_path
):
    (sbatch := tmp_path / "sbatch").write_text(
        f'#!/bin/sh\n/usr/bin/sbatch "$@" > /dev/null; echo >> {tmp_path}/calls; sleep 1\n'
        "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1\n"
    )
    sbatch.chmod(0o755)
    settings = cluster.settings(stand_in=True)
    studio.clusters.add("alpha", **settings | {"setup": f"{settings['setup']}; PATH={tmp_path}:$PATH"})
    experiment = studio.experiments.submit(train_config({"hardware.cluster": "alpha"}))
    until((tmp_path / "calls").exists)
    cluster.link.cut()
    cluster.wait_for_status(experiment, "RUNNING")
    assert (tmp_path / "calls").read_text() == "\n" and len(cluster.slurm_jobs(experiment)) == 1

    cluster.link.go_down()  # It ends unseen, and the worker that comes next has no id to go by.
    (cluster.remote(experiment) / "finish").touch()
    until(lambda: list(cluster.slurm_jobs(experiment).values()) == ["COMPLETED"])
    kill_job(studio.run_folder(experiment.id))
    cluster.link.is_down = False
    assert studio.experiments.wait(experiment.id, 60).status == "finished"


def test_a_job_goes_on_while_its_folder_is_out_of_sight_and_takes_up_corrected_settings(
    cluster, submit, studio, tmp_path
):
    experiment = submit()
    job_id, hidden = cluster.wait_for_start(experiment), tmp_path / "hidden"
    cluster.folder.rename(hidden)
    cluster.wait_for_status(experiment, "Its folder cannot be used")
    kill_job(studio.run_folder(experiment.id))
    assert "was not found on alpha" in studio.experiments.wait(experiment.id, 60).message
    hidden.rename(cluster.folder)
    cluster.add(stand_in=True, variables={"SLURM_CONF": "/dev/null"})
    studio.experiments.resume(experiment.id)
    cluster.wait_for_status(experiment, "Slurm did not answer")
    cluster.add(stand_in=True)
    cluster.wait_for_status(experiment, f"Slurm job {job_id} on alpha: RUNNING")


def test_a_job_on_a_cluster_is_still_running_when_the_database_and_its_worker_are_lost(trained):
    run = trained.run_folder(1)
    run.reset()
    RemoteJob(cluster=ClusterSettings(name="alpha"), state="submitted").save(run)
    (trained.home / "studio.db").unlink()
    assert Studio(trained.home).experiments.get(1).status == "running"
    RemoteJob.forget(run)


@pytest.mark.parametrize(
    ("options", "device", "gres"),
    [
        ("", "cuda", ["gpu:4"]),
        ("--gres=gpu:a100", "cuda", ["gpu:a100:4"]),
        ("--gres=lscratch:100 --gres=gpu:h100", "cuda", ["gpu:h100:4,lscratch:100"]),
        ("--gres=gpu:a100", "cpu", []),
    ],
)
def test_the_run_says_how_many_gpus_and_the_cluster_which(options, device, gres):
    settings = ClusterSettings(name="alpha", options=options), HardwareSettings(device=device, processes=4)
    assert re.findall("#SBATCH --gres=(.*)", SlurmJob.training_script(*settings, "name").decode()) == gres


def test_a_refused_cancelled_or_killed_job_fails_in_slurms_words_and_resumes(cluster, submit, studio):
    experiments = studio.experiments
    experiment = experiments.wait(submit(partition="nowhere").id, 60)
    assert experiment.status == "failed" and "invalid partition specified: nowhere" in experiment.message

    cluster.add(stand_in=True)
    experiments.resume(experiment.id)
    slurm("scancel", job_id := cluster.wait_for_start(experiment))
    cancelled = experiments.wait(experiment.id, 60)
    assert cancelled.status == "failed"
    assert re.match(
        rf"Slurm job {job_id} on alpha: CANCELLED\. .*JOB {job_id} ON node. CANCELLED AT", cancelled.message
    )

    (cluster.remote(experiment) / "crash").touch()
    experiments.resume(experiment.id)
    killed = experiments.wait(experiment.id, 60)
    assert killed.status == "failed" and re.search("FAILED .* srun: error: node.: task 0: Killed", killed.message)


def test_a_preempted_job_saves_and_goes_on_by_itself(cluster, submit, studio):
    experiment = submit(partition="preemptible", options="--nodelist=node2 --cpus-per-task=5")
    job_id, folder = cluster.wait_for_start(experiment), cluster.remote(experiment)
    slurm("srun", "--nodelist=node2", "--cpus-per-task=5", "/bin/true")
    assert cluster.wait_for_start(experiment, 2) == job_id and (folder / "run/checkpoints/step-1.pt").exists()
    (folder / "finish").touch()
    assert studio.experiments.wait(experiment.id, 60).status == "finished"


def test_a_time_limit_that_allows_no_progress_ends_the_requeueing(cluster, submit, studio):
    experiment = submit()
    job_id, folder = cluster.wait_for_start(experiment), cluster.remote(experiment)
    (folder / "stuck").touch()
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    cluster.wait_for_start(experiment, 2)
    (folder / "time_limits").write_text(2 * (folder / "time_limits").read_text())  # As after a second time.
    slurm("scancel", "--batch", "--signal=USR1", job_id)
    ended = studio.experiments.wait(experiment.id, 60)
    assert ended.status == "failed" and "time limit three times with no progress" in ended.message


def test_stop_and_delete_wait_for_the_network_and_remove_only_the_studios_folder(cluster, submit, studio):
    experiments, experiment = studio.experiments, submit()
    job_id, folder = cluster.wait_for_start(experiment), cluster.remote(experiment)
    (folder / "deaf").touch()
    cluster.link.go_down()
    studio.jobs.cancel(experiment.job_id, now=True)
    cluster.wait_for_status(experiment, "No contact")
    assert experiments.get(experiment.id).active and cluster.slurm_jobs(experiment) == {job_id: "RUNNING"}
    cluster.link.is_down = False
    assert experiments.wait(experiment.id, 60).status == "stopped"
    assert cluster.slurm_jobs(experiment) == {job_id: "CANCELLED"}

    experiments.resume(experiment.id)
    job_id = cluster.wait_for_start(experiment, 2)
    (theirs := cluster.folder / "notes").mkdir()
    (theirs / "keep.txt").write_text("mine")
    (folder / "run/link").symlink_to(theirs)
    assert experiments.describe_dependents(experiment.id) == ["its checkpoints on alpha"]
    cluster.link.go_down()
    experiments.delete(experiment.id)
    (cleanup,) = studio.jobs.list()
    until(lambda: "No contact" in format_status(studio.jobs.get(cleanup.id)))
    cluster.link.is_down = False
    assert studio.jobs.wait(cleanup.id, 60).status == "finished"
    assert slurm("squeue", "-h", "--states=all", "-j", job_id, "-o", "%T") == "CANCELLED\n"
    assert (folder / "run").is_dir()  # For as long as the experiment can be restored.
    studio.trash.delete(f"experiment-{experiment.id}")
    until(lambda: not studio.jobs.list())
    assert [path.name for path in cluster.folder.rglob("*")] == ["notes", "keep.txt"]


@pytest.mark.parametrize("host", ["", "test-cluster"])
def test_no_key_reaches_a_job_and_stop_lets_it_save(cluster, submit, studio, monkeypatch, host):
    studio.keys.set_hub_token("hf_s3cret")
    for name in ("LLM_STUDIO_JUDGE_KEY", "PYTEST_OPENAI_API_KEY"):
        monkeypatch.setenv(name, "s3cret")
    experiment = submit(host=host, options="--comment='two words'")
    job_id, folder = cluster.wait_for_start(experiment), cluster.remote(experiment)
    assert "Comment=two words" in slurm("scontrol", "show", "job", job_id)
    assert "HF_HUB_OFFLINE=1" in (folder / "environment").read_text() and folder.stat().st_mode & 0o077 == 0
    assert [path for path in folder.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []
    studio.experiments.stop(experiment.id)
    stopped = studio.experiments.wait(experiment.id, 60)
    assert (stopped.status, stopped.message) == ("stopped", "Stopped after step 1.")
    assert cluster.slurm_jobs(experiment) == {job_id: "COMPLETED"}


def test_the_test_of_a_cluster_says_what_is_missing_or_of_another_version(cluster, studio, tmp_path):
    def run_test(**settings):
        studio.clusters.add("alpha", **settings)
        assert studio.clusters.list()[0]["findings"] is None
        return studio.jobs.wait(studio.clusters.test("alpha").id, 100)

    missing = run_test(**cluster.settings() | {"setup": "source /no/such/activate"})
    assert missing.status == "failed"
    assert "has no llm-studio, torchrun. They printed: " in missing.message and "/no/such/activate" in missing.message
    assert "Slurm did not answer" in run_test(**cluster.settings(variables={"SLURM_CONF": "/dev/null"})).message
    assert "Invalid generic resource" in run_test(**cluster.settings(cards="4x80")).message

    (other := tmp_path / "site/peft-0.1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: peft\nVersion: 0.1\n")
    tested = run_test(**cluster.settings(variables={"PYTHONPATH": other.parent}, time_limit="2-0"))
    assert tested.status == "finished" and re.match(
        r"peft is 0.1 on the cluster, and \S+ here. The partition allows 1-00:00:00", tested.message
    )
    assert [finding["level"] for finding in studio.clusters.list()[0]["findings"]] == [
        "ok",
        "ok",
        "warning",
        "warning",
        "ok",
    ]
    assert list(cluster.folder.iterdir()) == []

    cluster.link.go_down()
    assert "ssh to test-cluster failed" in run_test(**cluster.settings()).message
