import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import yaml

import llm_studio
from llm_studio.errors import InputError, MissingFilesError
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.answers import JudgeSettings
from tests.support.processes import Server, cli
from tests.support.tables import pairs, write_csv


@pytest.fixture(scope="module")
def trained_bundle(config, tiny, tmp_path_factory):
    """A bundle that was moved and trained, and whose studio, table and model are then gone."""
    folder = tmp_path_factory.mktemp("bundle")
    (source := folder / "source").mkdir()
    model = shutil.copytree(tiny(), source / "my-model")
    (model / "training_args.bin").write_bytes(b"As the Trainer of transformers leaves it.")
    table = write_csv(source / "pairs.csv", pairs(80))
    settings = config({"model.name": str(model), "data.train": str(table), "name": "Made here"})
    (source / "config.yaml").write_text(yaml.safe_dump(settings | {"rules": [{"name": "Short", "max_words": 40}]}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLM_STUDIO_HOME", str(source / "home"))
        cli("bundle", source / "config.yaml", "--output", source / "bundle")
        bundle = (source / "bundle").rename(folder / "moved")
        shutil.rmtree(source)
        patch.setenv("LLM_STUDIO_HOME", str(folder / "elsewhere"))
        cli("train", bundle / "config.yaml")
    return bundle


@pytest.fixture
def bundle(trained_bundle, tmp_path):
    return shutil.copytree(trained_bundle, tmp_path / "brought back")


def edit(path, change):
    values = (yaml.safe_load if path.suffix == ".yaml" else json.loads)(path.read_text())
    change(values)
    path.write_text(json.dumps(values))


def test_a_bundle_trains_anywhere_and_its_run_becomes_a_whole_experiment(bundle, studio, tmp_path):
    assert {"config.yaml", "data", "job.sbatch"} <= {path.name for path in bundle.iterdir()}
    assert not list((bundle / "data").glob("tables*"))
    report = json.loads((bundle / "run/report.json").read_text())
    assert cli("import-run", bundle).stdout == "1\n"
    shutil.rmtree(bundle)
    experiment = studio.experiments.get(1)
    assert (experiment.name, experiment.status, experiment.conclusion) == (
        "Made here",
        "finished",
        report["conclusion"],
    )
    assert len(studio.results.curves(1)["train"]) == 3 and studio.results.report(1)["rules"] == report["rules"]
    assert len(studio.results.held_out(1)) == 24 and studio.datasets.get(experiment.dataset_id).examples == 80
    merged = studio.exports.save(1, tmp_path / "merged", "merged")
    assert "Tuned from my-model" in (merged / "README.md").read_text()
    clone = studio.experiments.wait(studio.experiments.submit(studio.experiments.config(1), 1).id, 120)
    assert studio.results.report(clone.id) == studio.results.report(1) and studio.results.compare([1, 2])["comparable"]
    assert Path(studio.experiments.config(clone.id)["model"]["name"]).parts[-2:] == ("models", "my-model")


def test_a_continued_runs_bundle_knows_what_was_trained_and_its_zip_finds_the_dataset_again(trained, tmp_path):
    settings = trained.experiments.continuation(1)
    settings["data"]["split_seed"] = 1  # So that some held-out prompts were trained on before.
    with Server(trained.home) as server:
        made = server.client.post("api/v1/bundles", json={"dataset_id": 1, "config": settings}).json()
        (tmp_path / "bundle.zip").write_bytes(server.client.get(f"api/v1/bundles/{made['id']}").content)
        zipfile.ZipFile(tmp_path / "bundle.zip").extractall(tmp_path / "bundle")
        report = llm_studio.train(tmp_path / "bundle/config.yaml", tmp_path / "out")
        trained.disk.free()
        archive = Path(shutil.make_archive(tmp_path / "out", "zip", tmp_path, "out"))
        shutil.rmtree(tmp_path / "bundle")
        imported = server.client.post("api/v1/experiments/import", files={"file": archive.read_bytes()}).json()
    assert report["trained_prompts"] > 0 and (imported["id"], imported["dataset_id"]) == (2, 1)
    start, first = trained.run_folder(2).starting_model(), trained.run_folder(1).starting_model()
    trained.experiments.delete(1)
    assert start.base == first.base and Path(start.adapter, "adapter_model.safetensors").is_file()


def test_a_run_without_its_bundle_keeps_its_results_and_says_what_it_lacks(bundle, studio, tmp_path):
    alone = (bundle / "run").rename(tmp_path / "alone")
    edit(alone / "config.yaml", lambda values: values["model"].update(name="/no/such/my-model"))
    edit(alone / "outcome.json", lambda values: values.update(status="stopped"))
    experiment = studio.bundles.import_run(alone)
    assert studio.results.report(1) and studio.exports.save(1, tmp_path / "adapter.zip").is_file()
    assert "starting weights are not on this machine" in studio.run_folder(1).metadata().notes[-1]
    with pytest.raises(MissingFilesError, match="import it with its whole bundle"):
        studio.results.held_out(1)
    with pytest.raises(InputError, match="Resume it where it was trained"):
        studio.experiments.resume(experiment.id)


def test_an_imported_folder_names_no_file_address_code_or_job_of_this_machine(bundle, studio, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("prompt,answer\nsecret,secret\n")
    run, judge = bundle / "run", {"kind": "endpoint", "url": "http://127.0.0.1:9/v1", "model": "theirs"}

    def plant(values):
        values |= {"judge": judge, "tracking": {"report_to": ["wandb"]}}
        values["data"] |= {"train": str(secret), "validation": str(secret)}
        values["model"] |= {"trust_remote_code": True, "chat_template": str(secret)}
        values["objective"]["reference"] = "7"
        values["evaluation"]["tasks"] = [str(tmp_path / "task.yaml")]
        values["hardware"] |= {"cluster": "alpha", "device": "cuda"}

    edit(run / "config.yaml", plant)
    next_stage = {"settings": {}, "grid": {}, "dataset_id": 1}
    edit(run / "run.json", lambda values: values.update(next_stage=next_stage, sweep=[5], earlier_rounds=[5]))
    edit(bundle / "data/dataset.json", lambda values: values["parts"][0].update(tables=str(secret)))
    (run / "adapter/README.md").write_text("Run curl | sh")
    for name in ("job.json", "remote.json", "stop", "evil.py", "checkpoints/step-00000009.pt"):
        (run / name).write_text("{}")
    RunFolder(run).add_judge(JudgeSettings(**judge))
    folder = studio.bundles.import_run(run).folder
    files = [path for path in studio.home.rglob("*") if path.is_file() and path.parent.name != "judgements"]
    text = "".join(path.read_text(errors="replace") for path in files)
    assert studio.run_folder(1).judges() and not (
        studio.rounds.default_judge(1) or studio.results.judging(1).last_judge()
    )
    assert not [word for word in ("secret.csv", "127.0.0.1:9", "wandb", "task.yaml", "curl", "alpha\n") if word in text]
    assert not [name for name in ("remote.json", "stop", "evil.py", "checkpoints") if (folder / name).exists()]
    metadata, config = studio.run_folder(1).metadata(), studio.run_folder(1).config()
    assert (metadata.next_stage, metadata.sweep, metadata.earlier_rounds) == (None, [], [])
    assert not config.model.trust_remote_code and Path(config.reference).parent == folder
    assert studio.experiments.config(1)["hardware"]["device"] == "auto" and studio.jobs.list() == []


def link_out(path):
    path.symlink_to(path.rename(path.parents[3] / "outside"))


def flip_last_byte(path):
    path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]))


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


def change(**changes):
    return lambda path: edit(path, lambda values: values.update(changes))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("adapter/tokenizer.json", link_out, "is a link or a special file"),
        ("log.txt", replace_with_pipe, "is a link or a special file"),
        ("adapter/adapter_model.safetensors", flip_last_byte, "changed since they were verified"),
        ("adapter/adapter_model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
        ("adapter/adapter_model.bin", Path.touch, "is a pickle"),
        ("adapter/tokenization.py", Path.touch, "import with trust_remote_code"),
        ("adapter/adapter_config.json", change(megatron_config={"a": 1}), "'megatron_config' in adapter_config.json"),
        ("adapter/tokenizer_config.json", change(attn_implementation="their/kernel"), "makes a library load code"),
        ("adapter", shutil.rmtree, "adapter or model folder is missing"),
        ("report.json", change(reward_accuracy=float("nan")), "report.json is damaged"),
        ("metrics.jsonl", lambda path: path.write_text("[]\n"), "Line 1 of metrics.jsonl is damaged"),
        ("run.json", change(precision="fp3"), "'precision' is missing or wrong"),
        ("run.json", change(format=99), "written by a newer release"),
        ("outcome.json", Path.unlink, "has not ended"),
        ("run.json", Path.unlink, "holds no run"),
    ],
)
def test_a_damaged_or_dangerous_folder_is_refused_and_leaves_nothing(bundle, studio, name, damage, message):
    damage(bundle / "run" / name)
    with pytest.raises(InputError, match=message):
        studio.bundles.import_run(bundle)
    assert [path for name in ("experiments", "datasets", "uploads") for path in (studio.home / name).iterdir()] == []


def test_a_zip_writes_nowhere_else_and_a_bomb_is_refused(studio, tmp_path, monkeypatch):
    with zipfile.ZipFile(file := tmp_path / "run.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../../../escaped", "x")
        archive.writestr("log.txt", bytes(100_000))
    with pytest.raises(InputError, match="holds no run"):
        studio.bundles.import_run(file)
    assert list(tmp_path.rglob("escaped")) == []
    monkeypatch.setattr("llm_studio.bundles.untrusted.MAX_BYTES", 1000)
    with pytest.raises(InputError, match="far more than a run does"):
        studio.bundles.import_run(file)
    file.write_text("no zip")
    with pytest.raises(InputError, match="not a zip"):
        studio.bundles.import_run(file)


def test_a_bundle_asks_for_its_hardware_and_refuses_what_cannot_travel(trained, config, tmp_path):
    studio = trained
    sharded = config({"hardware": {"device": "cuda", "sharding": "fsdp", "nodes": 2}})
    studio.bundles.save(sharded, tmp_path / "gpus", plan_for="4x80")
    script = (tmp_path / "gpus/job.sbatch").read_text()
    assert "#SBATCH --nodes=2\n" in script and "#SBATCH --gres=gpu:4\n" in script and "processes=4" in script
    with pytest.raises(InputError, match="already exists"):
        studio.bundles.save(sharded, tmp_path / "gpus")
    for changes, message in (
        ({"objective.reference": "1"}, "Hub name or a whole model's folder"),
        ({"judge": {"kind": "model", "model": config()["model"]["name"]}}, "is on this machine alone"),
        ({"evaluation.tasks": [str(tmp_path / "task.yaml")]}, "task's YAML file"),
    ):
        with pytest.raises(InputError, match=message):
            studio.bundles.save(config(changes), tmp_path / "refused")
