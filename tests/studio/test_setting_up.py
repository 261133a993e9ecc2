import json
import os
import time

import pytest

from llm_studio.models.hardware import Machine
from llm_studio.models.ref import ModelRef
from llm_studio.settings.loading import load_config


def test_the_expected_time_follows_the_settings_and_the_pace_of_earlier_runs(trained, config):
    survey = trained.models.survey(ModelRef.from_settings(load_config(config()).model), 1).survey

    def forecast(changes):
        return trained.time_estimator(1).estimate(
            load_config(config({"evaluation.prompts": 0} | changes)), survey, Machine.local([])
        )

    assert forecast({}).earlier_runs == 0  # Three steps of a tiny model tell nothing of the pace.
    metrics = trained.run_folder(1).metrics_file
    last = json.loads(metrics.read_text().splitlines()[-1])
    with metrics.open("a") as file:
        file.write(json.dumps(last | {"elapsed": 1000.0}) + "\n")

    same = forecast({})
    assert same.earlier_runs == 1 and same.seconds == pytest.approx(1025, rel=0.05)
    assert forecast({"hardware.processes": 2}) == same  # They share the cores.
    short, long = (forecast({"training.max_steps": steps}).seconds for steps in (1000, 2000))
    assert long == pytest.approx(2 * short, rel=0.05)
    for cheaper in ({"objective": "sft"}, {"data.max_length": 16}, {"evaluation.max_examples": 4}):
        assert forecast(cheaper).seconds < same.seconds
    for dearer in ({"lora": None}, {"hardware.layout": "padded"}, {"evaluation.prompts": 10}):
        assert forecast(dearer).seconds > same.seconds


def test_names_that_the_studio_makes_are_distinct_and_a_given_one_stays(trained):
    def submitted(changes):
        run = trained.experiments.submit(trained.experiments.config(1) | changes, 1)
        trained.experiments.stop(run.id)
        return run.name

    names = [submitted(changes) for changes in ({}, {}, {"name": "Mine"}, {"name": "Mine"})]
    assert names == ["DPO on pairs.csv, run 2", "DPO on pairs.csv, run 3", "Mine", "Mine"]
    assert [trained.datasets.clone(1).name for _ in range(2)] == ["Copy of pairs.csv", "Copy of pairs.csv 2"]


def test_a_draft_outlasts_freeing_space_and_goes_after_a_month(studio):
    for name, days in (("recent", 29), ("old", 31)):
        before = set(studio.home.glob("drafts/*"))
        studio.drafts.save(name, {"name": name})
        (file,) = set(studio.home.glob("drafts/*")) - before
        os.utime(file, (time.time() - days * 86400,) * 2)
    studio.disk.free()
    studio.drafts.clear_old()
    assert (studio.drafts.get("recent"), studio.drafts.get("old")) == ({"name": "recent"}, {})
