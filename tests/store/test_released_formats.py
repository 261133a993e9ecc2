"""Workspaces that released commits wrote. Never make an archive again: add one for each new format."""

import io
import json
import zipfile

import pandas as pd
import pytest
import yaml

from llm_studio import Studio
from tests.support.engine import losses, train
from tests.support.tables import pairs
from tests.support.workspaces import unpack


def test_a_workspace_of_format_1_opens_whole_and_its_stopped_run_resumes(home):
    unpack("workspace-format-1", home)
    studio = Studio(home)
    assert [(each.title, each.examples) for each in studio.datasets.list()] == [("pairs (v2)", 59), ("pairs", 60)]
    assert studio.datasets.edit(2, drop=["5"]).examples == 58
    assert [(each.name, each.status) for each in studio.experiments.list()] == [
        ("stopped", "stopped"),
        ("finished", "finished"),
    ]
    assert (studio.results.report(1)["verdict"], len(studio.results.held_out(1)), studio.votes.tally(1)) == (
        "better",
        24,
        {"tuned": 1},
    )
    assert "adapter_model.safetensors" in zipfile.ZipFile(io.BytesIO(b"".join(studio.exports.stream(1)))).namelist()
    studio.experiments.resume(2)
    assert studio.experiments.wait(2, 120).status == "finished"
    assert [line["step"] for line in studio.results.metrics(2) if line["split"] == "train"] == list(range(1, 41))


def test_a_dataset_of_format_1_grows_and_holds_out_what_its_released_run_did(home):
    unpack("workspace-format-1", home)
    studio = Studio(home)
    run = studio.experiments.get(1)
    before = studio.datasets.examples(run.dataset_id)["examples"]
    grown = studio.datasets.append(run.dataset_id, pd.DataFrame(pairs(120)[100:]))
    after = studio.datasets.examples(grown.id)["examples"]
    assert after[: len(before)] == before and len(after) == len(before) + 20
    settings = studio.experiments.config(1)
    settings["training"]["max_steps"] = 1
    later = studio.experiments.wait(studio.experiments.submit(settings, grown).id, 120)
    held_out = [{each["key"] for each in studio.results.held_out(key)} for key in (1, later.id)]
    assert held_out[1] & {each["key"] for each in before} == held_out[0] < held_out[1]


def test_a_queue_of_format_1_keeps_its_order_its_votes_and_its_results(home, tmp_path):
    unpack("workspace-format-1-queue", home)
    unbroken = json.loads((home / "unbroken-losses.json").read_text())  # Of run 3, as the release trained it.
    studio = Studio(home)
    assert studio.notice() is None
    assert [(each.title, each.parent_id) for each in studio.datasets.list()] == [("cleaned (v2)", 1), ("pairs", None)]
    assert [(each.id, each.name, each.status, each.verdict) for each in studio.experiments.list()] == [
        (6, "queued first", "queued", None),
        (5, "queued", "queued", None),
        (3, "stopped", "stopped", None),
        (2, "merged", "finished", "better"),
        (1, "finished", "finished", "better"),
    ]
    assert [(job.kind, job.experiment_id) for job in studio.jobs.list()] == [("export", 1), ("train", 6), ("train", 5)]
    assert studio.votes.tally(1) == {"tuned": 2, "start": 1, "tie": 1} and studio.votes.as_dataset(1).examples == 3
    assert studio.exports.status(2)["merge"]["status"] == "finished"
    assert (studio.exports.save(2, tmp_path / "merged", "merged") / "model.safetensors").is_file()
    assert studio.experiments.config(5)["evaluation"]["max_examples"] == 0
    stored = yaml.safe_load((home / "experiments/5/config.yaml").read_text())["training"]
    assert stored.items() <= studio.experiments.config(5)["training"].items() and stored["warmup_fraction"] == 0

    studio.experiments.resume(3)
    ended = [studio.experiments.wait(key, 200) for key in (6, 5, 3)]
    assert [each.status for each in ended] == ["finished"] * 3
    assert ended == sorted(ended, key=lambda each: each.ended_at)
    resumed = [line["loss"] for line in studio.results.metrics(3)]
    assert len(resumed) == len(unbroken) and resumed[:6] == pytest.approx(unbroken[:6])
    assert resumed[-1] == pytest.approx(unbroken[-1], abs=0.1)
    assert "ordered its examples differently" in " ".join(studio.run_folder(3).metadata().notes)
    assert studio.exports.status(1)["merged"]["passed"] and studio.exports.status(3)["adapter"]["passed"]
    newest = studio.experiments.submit(studio.experiments.config(1), 1)
    studio.experiments.delete(newest.id)
    assert newest.id == 8  # 7 was deleted before the migration.


def test_a_run_of_format_1_resumes_from_the_users_own_config(home):
    unpack("workspace-format-1-queue", home)
    own = yaml.safe_load((home / "experiments/3/config.yaml").read_text())
    own["model"]["name"], own["data"]["train"] = str(home / "model"), str(home / "datasets/1/examples.jsonl")
    rate = own["training"].pop("learning_rate")
    del own["training"]["warmup_fraction"]  # Both defaults have changed since.
    run = train(own, home / "experiments/3", resume=True)
    assert (run.config().learning_rate, run.config().training.warmup_fraction) == (rate, 0)
    assert (len(losses(run)), run.metadata().format, run.config().evaluation.max_examples) == (40, 4, 0)


def test_format_1_with_no_database_is_listed_from_its_folders(home):
    unpack("workspace-format-1-queue", home)
    (home / "studio.db").unlink()
    studio = Studio(home)
    assert [(each.name, each.examples) for each in studio.datasets.list()] == [("Dataset 2", 159), ("Dataset 1", 160)]
    assert [(each.name, each.dataset_id, each.status) for each in studio.experiments.list()][2:] == [
        ("stopped", 1, "stopped"),
        ("merged", 2, "finished"),
        ("first", 1, "finished"),
    ]


def test_migrating_a_backup_keeps_the_votes_and_names_that_came_after_it(home):
    unpack("workspace-format-1-queue", home)
    backup = (home / "studio.db").read_bytes()
    Studio(home).votes.add(1, [], {"start": "a", "tuned": "b"}, "tie")
    Studio(home).experiments.rename(1, "newer")
    (home / "studio.db").write_bytes(backup)
    assert Studio(home).votes.tally(1) == {"tuned": 2, "start": 1, "tie": 2}
    assert "newer" in (home / "experiments/1/entry.json").read_text()
