import pandas as pd
import pytest

import llm_studio
from llm_studio import InputError, Studio
from llm_studio.data.readers import sources
from tests.support.processes import Server, ask, reply_to
from tests.support.tables import image_bytes, pairs


def test_a_notebook_does_the_main_job_with_a_dataframe_and_no_server(studio, tiny, tmp_path):
    notebook = Studio(studio.home)
    dataset = notebook.datasets.add(pd.DataFrame(pairs(80)), "pairs")
    settings = {
        "model": {"name": tiny()},
        "data": {"validation_fraction": 0.3},
        "training": {"learning_rate": 0.01},
        "evaluation": {"sample_tokens": 3},
    }
    experiment = notebook.experiments.wait(notebook.experiments.submit(settings, dataset).id, 120)
    assert (experiment.name, experiment.status, experiment.verdict) == ("DPO on pairs", "finished", "better")
    assert list(notebook.results.samples(experiment.id)) == [0, 3, 6, 7]
    assert (notebook.exports.save(experiment.id, tmp_path / "merged", "merged") / "model.safetensors").is_file()

    studio.serving.idle_seconds = 0.5
    turn = ask(studio, studio.serving.experiment_model(experiment.id))
    assert reply_to(turn).text
    assert notebook.jobs.wait(turn.job_id, 30).status == "finished"

    assert studio.disk.use()["spare"] > 0
    studio.disk.free()
    assert studio.disk.use()["spare"] == 0 and notebook.exports.status(experiment.id)["adapter"]["passed"]
    assert [notebook.exports.status(experiment.id)[key] for key in ("merged", "merge")] == [None, None]


@pytest.mark.parametrize(
    ("rows", "settings", "words"),
    [
        ([{"prompt": "q", "answer": "a", "label": 1}], {}, "Choose KTO or SFT"),
        ([{"prompt": "q", "answer": "a", "label": 0}], {"objective": "sft"}, "every answer is labelled bad"),
        ([pairs(1)[0] | {"image": image_bytes("red")}], {}, "reads no images"),
        (pairs(9), {"model": {"name": "/no/such/model"}}, "does not exist"),
        (pairs(9), {"tracking": {"report_to": ["comet"]}}, "needs its extra"),
        (pairs(9), {"hardware": {"gpus": [99]}}, "GPU"),
        (pairs(9), {"data": {"columns": {"answer": "rejected"}}}, r"already decides data\.columns"),
    ],
)
def test_what_cannot_work_is_refused_before_it_is_queued(studio, tiny, rows, settings, words):
    with pytest.raises(InputError, match=words):
        studio.experiments.submit({"model": {"name": tiny()}} | settings, studio.datasets.add(pd.DataFrame(rows)))
    assert studio.experiments.list() == []


def test_checking_stores_nothing_and_neither_does_a_refused_submission(studio, config):
    def stored():
        return {path for path in studio.home.rglob("*") if not path.is_relative_to(studio.home / "cache")}

    before = stored()
    assert studio.experiments.check(config()) == []
    with pytest.raises(InputError, match="does not exist"):
        studio.experiments.submit(config({"model.name": "/no/such/model"}))
    assert studio.datasets.list() == [] and stored() == before


def test_a_tiny_held_out_share_warns_before_queueing(studio, tiny):
    settings = {"model": {"name": tiny()}, "data": {"validation_fraction": 0.01}}
    assert (
        "Only 1 prompt will be held out"
        in studio.experiments.check(settings, studio.datasets.add(pd.DataFrame(pairs(40))))[0]
    )


def test_a_sweep_is_queued_whole_or_not_at_all_and_methods_suit_the_dataset(studio, tiny):
    dataset = studio.datasets.add(
        pd.DataFrame([{"prompt": f"q{n}", "answer": "a", "label": n % 2} for n in range(9)]), "votes"
    )
    settings = {"model": {"name": tiny()}, "objective": "kto"}
    with pytest.raises(InputError, match=r"objective\.beta"):
        studio.experiments.sweep(settings, {"objective.beta": [0.1, -1]}, dataset)
    with studio.supervising():
        assert [(each.id, each.name) for each in studio.experiments.try_methods(settings, dataset)] == [
            (1, "KTO on votes"),
            (2, "SFT on votes"),
        ]


def test_a_sweep_takes_objective_as_short_for_its_name(studio, tiny):
    settings = {"model": {"name": tiny()}, "objective": {"name": "dpo", "loss": "hinge"}}
    dataset = studio.datasets.add(pd.DataFrame(pairs(40)), "pairs")
    configs = studio.submissions.plan(settings, dataset, {"objective": ["dpo", "simpo"]}).configs
    assert [config.name for config in configs] == ["DPO on pairs", "SimPO on pairs"]
    assert configs[0].objective.loss == "hinge"


def test_continuing_a_whole_model_keeps_its_settings_and_it_saves_under_the_users_home(
    studio, config, tmp_path, monkeypatch
):
    first = studio.experiments.submit(config({"lora": None, "model.trust_remote_code": True, "objective": "sft"}))
    model = studio.experiments.continuation(studio.experiments.wait(first.id, 120).id)["model"]
    assert (model["name"], model["trust_remote_code"]) == (str(first.folder / "model"), True)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert studio.exports.save(first.id, "~/out") == tmp_path / "out"
    with Server(studio.home) as server:
        download = server.client.get("api/v1/experiments/1/download")
    assert download.headers["content-disposition"].endswith('-model.zip"')


def test_a_dataset_trains_when_it_has_grown_past_the_limit_on_a_table(
    studio, config, pairs_file, tmp_path, monkeypatch
):
    settings = config({"data.train": str(studio.dataset_folder(studio.datasets.add(pairs_file).id).train_file())})
    monkeypatch.setattr(sources, "MAX_BYTES", 100)
    assert llm_studio.train(settings, tmp_path / "run")["examples"] == 24


def test_a_held_out_share_beside_a_validation_file_is_not_passed_over_in_silence(studio, tiny):
    dataset = studio.datasets.add(pd.DataFrame(pairs(9)), validation=pd.DataFrame(pairs(39)[9:]))
    settings = {"model": {"name": tiny()}}
    assert studio.experiments.check(settings, dataset) == []
    assert "is not used" in studio.experiments.check(settings | {"data": {"validation_fraction": 0.3}}, dataset)[0]
