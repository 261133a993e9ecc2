"""Tests of the one queue that runs every kind of job."""

import os
import signal

import psutil
import pytest

from llm_studio import InputError
from llm_studio.jobs import processes
from llm_studio.records.chat_folder import ChatFolder
from llm_studio.serving.protocol import HUNG
from tests.support.processes import COMMAND, Server, ask, cli, job_folder, reply_to, until, without_fork_server
from tests.support.stand_ins import FaultyStandIn

ENDLESS = {"training.max_steps": 10**5, "data.validation_fraction": 0, "training.learning_rate": 1e-4}


def start_training(studio, settings):
    experiment = studio.experiments.submit(settings)
    until(lambda: studio.experiments.get(experiment.id).progress.get("step"))
    return experiment, studio.run_folder(experiment.id)


def test_jobs_of_all_kinds_run_in_the_listed_order_across_a_restart(trained, config, tiny, home):
    with Server(home):
        blocker, _ = start_training(trained, config(ENDLESS))
        later = trained.experiments.submit(config())
        merge = trained.exports.merge(1)
        turn = ask(trained, trained.serving.named_model(tiny()))
        assert trained.exports.merge(1) == merge
        until(lambda: turn.output.waiting_for == "a free device")
    listed = trained.jobs.list()
    assert [(job.id, job.kind, job.experiment_id, job.place) for job in listed] == [
        (blocker.job_id, "train", blocker.id, None),
        (turn.job_id, "chat", None, 1),
        (merge, "export", 1, 2),
        (later.job_id, "train", later.id, 3),
    ]
    assert [int(line.split()[0]) for line in cli("jobs").stdout.splitlines()[1:5]] == [job.id for job in listed]
    with Server(home):
        cli("cancel", blocker.job_id, "--now")
        assert reply_to(turn).text
        killed = until(job_folder(trained, merge).pid)
        os.killpg(killed, signal.SIGKILL)
        ended = [trained.jobs.wait(job.id, 200) for job in listed]
    assert [(job.status, job.restarts) for job in ended] == [
        ("stopped", 0),
        ("finished", 0),
        ("finished", 1),
        ("finished", 0),
    ]
    assert ended == sorted(ended, key=lambda job: job.ended_at) and "gave its device" in ended[1].message
    assert "Verified" in cli("jobs", merge).stdout and "Ended after" in trained.jobs.log(turn.job_id)
    with pytest.raises(InputError, match="Delete the experiment instead"):
        trained.jobs.delete(later.job_id)
    trained.jobs.delete(turn.job_id)
    trained.experiments.delete(1)
    assert list((home / "jobs").iterdir()) == [] and {job.kind for job in trained.jobs.list(ended=9)} == {"train"}


def test_a_cancelled_merge_leaves_nothing_and_a_cancelled_chat_says_so(trained, home):
    with trained.supervising():
        merge, draft = trained.exports.merge(1), home / "experiments/1/.merged.partial"
        until(draft.exists, pause=0.001)
        psutil.Process(job_folder(trained, merge).pid()).suspend()
        trained.jobs.cancel(merge)
        status = trained.exports.status(1)
        assert (status["merge"]["status"], status["merged"], draft.exists()) == ("stopped", None, False)
        turn = ask(trained, trained.serving.experiment_model(1))
        trained.jobs.cancel(turn.job_id)
        assert "cancelled" in reply_to(turn).error.lower()


def test_a_frozen_chat_process_gives_an_error_and_is_replaced_and_a_killed_one_leaves_no_socket(trained):
    trained.serving.hang_seconds = 3
    with trained.supervising():
        turn = ask(trained, model := trained.serving.experiment_model(1))
        folder = ChatFolder(job_folder(trained, turn.job_id).path)
        assert not reply_to(turn).error
        (frozen := psutil.Process(folder.pid())).suspend()
        assert reply_to(ask(trained, model)).error == HUNG
        until(lambda: not frozen.is_running() or frozen.status() == psutil.STATUS_ZOMBIE)
        again = ask(trained, model)
        assert reply_to(again).text == turn.output.text
        socket = ChatFolder(job_folder(trained, again.job_id).path).socket()
        trained.jobs.cancel(again.job_id, now=True)
        assert not socket.parent.exists()


def test_a_hung_generation_gives_an_error_and_the_next_request_an_answer(trained, tmp_path):
    (template := tmp_path / "t.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% if m.content == 'Hang' %}"
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}{% endif %}{% endfor %}"
    )
    trained.serving.hang_seconds, model = 3, trained.serving.experiment_model(1)
    model = model.with_changes(ref=model.ref.model_copy(update={"chat_template": str(template)}))
    with trained.supervising():
        before, hung = reply_to(ask(trained, model)), ask(trained, model, text="Hang")
        assert reply_to(hung).error == HUNG and HUNG in trained.jobs.log(hung.job_id)
        assert reply_to(ask(trained, model)).text == before.text != ""


@pytest.mark.parametrize("count", [1, 2])
def test_stop_ends_a_suspended_worker_or_rank_and_keeps_its_checkpoint(studio, config, count):
    with studio.supervising():
        settings = config(ENDLESS | {"hardware.processes": count, "training.checkpoint_every": 1})
        experiment, run = start_training(studio, settings)
        until(lambda: any(run.checkpoints.glob("*.pt")))
        leader = psutil.Process(run.pid())
        process_tree = [leader, *leader.children(recursive=True)]
        process_tree[-1].suspend()
        studio.experiments.stop(experiment.id)
        ended = studio.experiments.wait(experiment.id, 60)
    assert (ended.status, ended.message) == ("stopped", "Stopped. Resuming goes on from the last checkpoint.")
    assert len(process_tree) >= 2 * count - 1 and processes.find_job_processes(run) == []
    assert {path.suffix for path in run.checkpoints.iterdir()} == {".pt"}


def test_stop_ends_a_worker_that_waits_for_ever(studio, config, monkeypatch):
    monkeypatch.setattr("llm_studio.jobs.watchdog._SILENT_SECONDS", 1.0)
    with studio.supervising():
        experiment, run = start_training(studio, config(ENDLESS))
        os.mkfifo(pipe := run.path / "pipe")
        pipe.replace(run.metrics_file)  # Opening it blocks, as nobody reads.
        until(lambda: psutil.Process(run.pid()).cpu_percent(0.3) == 0)
        studio.experiments.stop(experiment.id)
        assert studio.experiments.wait(experiment.id, 60).status == "stopped"


def test_a_push_to_a_silent_hub_blocks_no_other_can_be_cancelled_and_times_out(trained, home, tmp_path):
    trained.keys.set_hub_token("hf_standinsecret")
    with FaultyStandIn(None) as silent:
        env = silent.environment(tmp_path / "hf") | without_fork_server(tmp_path)
        with Server(home, command=COMMAND, env=env):
            first = trained.exports.push(1, "owner/first")
            assert silent.asked.wait(60)
        with Server(home, command=COMMAND, env=env | {"LLM_STUDIO_NETWORK_TIMEOUT": "1"}):
            second = trained.jobs.wait(trained.exports.push(1, "owner/second"), 60)
            assert second.status == "failed" and "the Hub did not answer in time" in second.message
            assert trained.jobs.get(first).progress["phase"] == "uploading"
            trained.jobs.cancel(first)
    assert trained.jobs.get(first).status == "stopped" and not job_folder(trained, first).is_alive()
