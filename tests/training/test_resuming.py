"""Tests of stopping and resuming a run, and of failures on the way."""

import errno

import peft
import pytest
import torch

from llm_studio import InputError, RunError
from llm_studio.records.verification import load_verification
from llm_studio.training import checkpoints
from llm_studio.training.metric_logger import MetricLogger
from llm_studio.utils.files import read_json
from tests.support.engine import losses, train, weights
from tests.support.tables import pairs, write_csv


def stop_after(monkeypatch, last):
    real = MetricLogger.log_metrics

    def log_metrics(self, step, split, metrics):
        real(self, step, split, metrics)
        if (step, split) == (last, "train"):
            self.run.request_stop()

    monkeypatch.setattr(MetricLogger, "log_metrics", log_metrics)


@pytest.mark.parametrize(
    "changes",
    [{"lora.dropout": 0.2, "evaluation.keep_best": True}, {"objective": "kto", "training.optimizer": "adamw_8bit"}],
)
def test_a_stopped_and_resumed_run_equals_an_unbroken_one(train_config, tmp_path, monkeypatch, changes):
    settings = train_config(
        {"training.max_steps": 9, "data.max_examples": 14, "training.checkpoint_every": 2} | changes
    )
    whole = train(settings, tmp_path / "whole")
    stop_after(monkeypatch, 5)
    run = train(settings, tmp_path / "run")
    assert (run.outcome().status, len(losses(run))) == ("stopped", 5) and load_verification(run.weights_folder()).passed
    with pytest.raises(InputError, match="--resume"):
        train(settings, run.path)
    with pytest.raises(InputError, match=r"lora\.alpha changed"):
        train(settings | {"lora": settings["lora"] | {"alpha": 1}}, run.path, resume=True)
    train(run.config_file, run.path, resume=True)
    assert (losses(run), losses(run, "validation")) == (losses(whole), losses(whole, "validation"))
    assert torch.equal(weights(run), weights(whole)) and run.report() == whole.report()
    saved = sorted(run.checkpoints.iterdir())
    assert len(saved) == 2 and all(
        "lora_" in name for name in checkpoints.load_checkpoint(saved[0])["stepper"]["weights"]
    )


def test_a_damaged_checkpoint_is_passed_over_and_each_step_is_logged_once(train_config, tmp_path):
    settings = train_config({"training.max_steps": 6, "training.checkpoint_every": 3})
    run = train(settings, tmp_path / "run")
    expected, last = losses(run), run.checkpoints / "step-00000006.pt"
    data = last.read_bytes()
    last.write_bytes(data[:3000] + bytes(2000) + data[5000:])
    train(settings, run.path, resume=True)
    assert losses(run) == expected and "is damaged" in run.metadata().notes[-1]


def test_changed_data_is_not_resumed(train_config, tmp_path):
    settings = train_config({"data.train": str(write_csv(tmp_path / "t.csv", pairs(9)))})
    train(settings, tmp_path / "run")
    write_csv(tmp_path / "t.csv", pairs(10))
    with pytest.raises(InputError, match="The data has changed"):
        train(settings, tmp_path / "run", resume=True)


def test_an_infinite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(train_config, tmp_path):
    with pytest.raises(RunError, match="stopped being a finite number at step 2"):
        train(
            train_config(
                {"training.learning_rate": 1e30, "training.checkpoint_every": 1, "data.validation_fraction": 0}
            ),
            tmp_path / "run",
        )
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["step-00000001.pt"]
    assert '"failed"' in (tmp_path / "run/outcome.json").read_text() and not (tmp_path / "run/adapter").exists()


def test_resuming_in_another_precision_scores_the_reference_again(train_config, tmp_path, monkeypatch):
    stop_after(monkeypatch, 1)
    run = train(train_config(), tmp_path / "run")
    train(train_config({"hardware.precision": "bf16"}), run.path, resume=True)
    fresh = train(train_config({"hardware.precision": "bf16"}), tmp_path / "fresh")
    assert run.log.read_text().count("72 computed, 0 reused") == 2
    assert read_json(run.reference_file) == read_json(fresh.reference_file)


def test_a_failed_save_leaves_the_earlier_weights_with_their_own_description(train_config, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    stop_after(monkeypatch, 1)
    run = train(train_config(), tmp_path / "run")
    before = (weights(run), run.probes_file.read_bytes())
    monkeypatch.setattr(peft.PeftModel, "save_pretrained", full_disk)
    with pytest.raises(RunError):
        train(train_config(), run.path, resume=True)
    assert torch.equal(weights(run), before[0]) and run.probes_file.read_bytes() == before[1]
    assert run.metadata().trained_steps == 1 and "last checkpoint" in run.describe_resume_point()


@pytest.mark.parametrize("name", ["merged/notes.txt", "held_out.jsonl", "report.json", "adapter/weights"])
@pytest.mark.parametrize("was_tried", [False, True])
def test_a_run_never_replaces_what_it_did_not_write(train_config, tmp_path, name, was_tried):
    (own := tmp_path / "out" / name).parent.mkdir(parents=True)
    own.write_text("mine")
    if was_tried:
        (tmp_path / "out/job.lock").touch()
    with pytest.raises(InputError, match=f"would replace: {name.partition('/')[0]}"):
        train(train_config(), tmp_path / "out")
    assert own.read_text() == "mine"


def test_a_run_that_pauses_is_evaluated_there_and_goes_on_to_the_same_weights(config, trained, tmp_path):
    run = train(config({"training.pause_at": 0.3}), tmp_path / "run")
    assert (run.outcome().status, run.report().step, len(run.answers())) == ("stopped", 1, 24)
    train(config({"training.pause_at": 0.3, "evaluation.prompts": 0}), run.path, resume=True)
    assert run.outcome().status == "finished" and torch.equal(weights(run), weights(trained.run_folder(1)))
