import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from llm_studio import InputError, Studio
from llm_studio.records.trash import TrashItem
from llm_studio.records.users import User, acting_as
from llm_studio.studio.votes import LinkTarget
from tests.support.processes import cli, until
from tests.support.tables import pairs, user


def read_files(studio):
    files = (path for name in ("datasets", "experiments", "jobs") for path in (studio.home / name).rglob("*"))
    return {path: path.read_bytes() for path in files if path.is_file()}


def test_an_experiment_comes_back_whole_after_its_dataset(trained):
    evaluation = trained.jobs.wait(trained.evaluations.start(1, settings={"generation.max_tokens": 8}).id, 200)
    trained.votes.add(1, [user("Hi")], {"start": "One", "tuned": "Two"}, "tuned")
    secret = trained.links.add(LinkTarget(kind="experiment", id=1), "Ben")
    experiment, dataset, files = trained.experiments.set_notes(1, "Keep."), trained.datasets.get(1), read_files(trained)
    trained.experiments.delete(1)
    trained.datasets.delete(1)
    assert read_files(trained) == {} and trained.jobs.list(ended=9) == [] and trained.links.find(secret) is None
    assert [item["id"] for item in trained.trash.list()] == ["dataset-1", "experiment-1"]
    (trained.home / "studio.db").unlink()
    (trained.home / "last_ids.json").unlink()
    assert trained.datasets.add(pd.DataFrame(pairs(3))).id == 2
    trained.datasets.delete(2)
    with pytest.raises(InputError, match=r"Dataset #1 .* Restore that first"):
        trained.trash.restore("experiment-1")
    trained.trash.restore("dataset-1")
    cli("trash", "--restore", "experiment-1")
    assert read_files(trained) == files and trained.datasets.list() == [dataset]
    assert vars(trained.experiments.get(1)) | {"position": 0} == vars(experiment) | {"position": 0}
    assert trained.evaluations.list() == [evaluation] and trained.links.find(secret)
    assert "dataset-2" in cli("trash").stdout and trained.notice() is None


def test_a_running_experiment_is_ended_and_comes_back_with_its_checkpoint(studio, train_config):
    experiment = studio.experiments.submit(train_config({"training.max_steps": 5000, "training.checkpoint_every": 2}))
    until(lambda: studio.experiments.get(experiment.id).progress.get("step", 0) > 2)
    studio.experiments.delete(experiment.id)
    studio.trash.restore("experiment-1")
    restored = studio.experiments.get(experiment.id)
    assert (restored.status, restored.message) == ("stopped", "Stopped. Resuming goes on from the last checkpoint.")


def test_a_version_and_a_rule_set_get_their_places_back(studio):
    first = studio.datasets.add(pd.DataFrame(pairs(6)))
    second = studio.datasets.append(first.id, pd.DataFrame(pairs(8)))
    third = studio.datasets.append(second.id, pd.DataFrame(pairs(10)))
    rule_set = studio.rule_sets.save("Style", [{"name": "Short", "max_words": 5}], guide="Be brief.")
    studio.rule_sets.attach(second.id, rule_set["id"])
    studio.datasets.delete(second.id)
    studio.rule_sets.delete(rule_set["id"])
    assert studio.datasets.get(third.id).parent_id == first.id
    for item in studio.trash.list():
        studio.trash.restore(item["id"])
    assert studio.datasets.list() == [third, second, first] and studio.trash.list() == []
    assert studio.rule_sets.for_dataset(third.id).to_dict() == rule_set


def test_an_item_goes_after_seven_days_and_free_empties_the_rest(studio):
    for count in (3, 4):
        studio.datasets.delete(studio.datasets.add(pd.DataFrame(pairs(count))).id)
    for name, days in (("dataset-1", 7.01), ("dataset-2", 6.99)):
        path = studio.home / "trash" / name / "item.json"
        TrashItem.read(path).with_changes(deleted_at=datetime.now(UTC) - timedelta(days=days)).write(path)
    assert [item["id"] for item in Studio(studio.home).trash.list()] == ["dataset-2"]
    use = studio.disk.use()
    assert 0 < use["trash"] == use["spare"] == studio.disk.free()
    assert list((studio.home / "trash").iterdir()) == []


def test_a_member_cannot_delete_a_colleagues_work_along_with_their_own(trained):
    ana, bo = (User(name=name, role="member") for name in ("ana", "bo"))
    with closing(sqlite3.connect(trained.home / "studio.db")) as database, database:
        database.execute("UPDATE experiments SET owner = 'ana'")
    with acting_as(bo):
        evaluation = trained.evaluations.start(1, settings={"generation.max_tokens": 8})
        with pytest.raises(InputError, match="Only an admin"):
            trained.keys.set_endpoint_key("http://127.0.0.1:9/v1", "key")
    with (
        acting_as(ana),
        pytest.raises(InputError, match=f"Evaluation {evaluation.id}, which would go .* belongs to bo"),
    ):
        trained.experiments.delete(1)
    trained.experiments.delete(1)
    trained.datasets.delete(1)
    with acting_as(ana), pytest.raises(InputError, match="Ask admin to restore it first"):
        trained.trash.restore("experiment-1")
    with pytest.raises(InputError, match="cannot come back without this"):
        trained.trash.delete("dataset-1")
