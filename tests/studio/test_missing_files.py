"""What is on record and gone from the disk is named, and can be deleted."""

import shutil

import pytest

from llm_studio import InputError
from tests.support.processes import Server, cli, until


def test_a_missing_run_folder_is_named_by_every_route_and_can_be_deleted(trained, home):
    shutil.rmtree(home / "experiments/1")
    assert "experiments/1, is missing" in cli("list").stdout
    assert "is missing" in cli("export", 1, "--output", home / "out", status=2).stderr
    with Server(home) as server:
        api, route = server.client, "api/v1/experiments/1"
        assert "is missing" in api.get(route).json()["problem"]
        replies = [api.get(f"{route}/{part}") for part in ("metrics", "report", "exports", "download")]
        for reply in [*replies, api.post(f"{route}/merge"), api.get("api/v1/jobs/1/log")]:
            assert reply.status_code == 410 and "experiments/1, is missing" in reply.json()["detail"]
        assert [api.delete(route).status_code, api.get("api/v1/experiments").json()] == [204, []]


def test_a_missing_dataset_can_be_deleted_and_its_runs_keep_their_weights(trained, config, home):
    shutil.rmtree(home / "datasets/1")
    with Server(home) as server:
        api, route = server.client, "api/v1/datasets/1"
        submitted = api.post("api/v1/experiments", json={"dataset_id": 1, "config": trained.experiments.config(1)})
        for reply in (api.get(f"{route}/audit"), api.get(f"{route}/download"), submitted):
            assert reply.status_code == 410 and "datasets/1, is missing" in reply.json()["detail"]
        assert api.delete(route).status_code == 204
        assert api.get("api/v1/experiments/1/download").content.startswith(b"PK")
    assert trained.experiments.continuation(1)["model"]["adapter"] == str(home / "experiments/1/adapter")
    assert trained.results.compare([1, 1])["boards"]
    (home / "studio.db").unlink()
    assert trained.experiments.submit(config()).dataset_id == 2  # Experiment 1 is not given another's data.


@pytest.mark.parametrize("name", ["dataset.json", "examples.jsonl", "validation.jsonl", "tables.json.gz"])
def test_each_missing_file_of_a_dataset_is_named(studio, tiny, pairs_file, home, name):
    dataset = studio.datasets.add(pairs_file, validation=pairs_file)
    (home / "datasets/1" / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        studio.experiments.check({"model": {"name": tiny()}}, dataset)
        studio.datasets.clone(dataset.id)


@pytest.mark.parametrize(("name", "words"), [("adapter", "weights are missing"), ("run.json", r"run\.json is missing")])
def test_a_missing_part_of_a_run_is_named(trained, home, name, words):
    (home / "experiments/1" / name).rename(home / "elsewhere")
    with pytest.raises(InputError, match=words):
        trained.experiments.continuation(1)


def test_freeing_space_keeps_the_checkpoints_of_a_run_that_lost_its_weights(trained, home):
    shutil.rmtree(home / "experiments/1/adapter")
    trained.disk.free()
    assert any((home / "experiments/1/checkpoints").iterdir())


def test_a_job_whose_folder_goes_while_it_waits_or_runs_fails_and_says_so(studio, config):
    with studio.supervising():
        running, waiting = (studio.experiments.submit(config({"training.max_steps": 10**5})) for _ in range(2))
        shutil.rmtree(waiting.folder)
        until(lambda: studio.experiments.get(running.id).progress.get("step"))
        running.folder.rename(studio.home / "elsewhere")
        for each in (running, waiting):
            ended = studio.experiments.wait(each.id, 60)
            assert ended.status == "failed" and f"{each.folder}, is missing" in ended.message
