"""What leaves the machine names no local path and no data file, and a push replaces what was there."""

import io
import json
import shutil
import zipfile

import pytest
from accelerate import Accelerator

from llm_studio import InputError
from llm_studio.export import archive
from llm_studio.export.hub import push_to_hub
from llm_studio.inference.model_names import resolve_model
from llm_studio.settings.evaluation import PlainModelSettings
from llm_studio.utils.files import read_json, write_json
from tests.support.engine import train
from tests.support.stand_ins import HubStandIn
from tests.support.tables import pairs, write_csv
from tests.support.workspaces import unpack


def zipped(chunks):
    with zipfile.ZipFile(io.BytesIO(b"".join(chunks))) as files:
        return {name: files.read(name) for name in files.namelist()}


@pytest.fixture
def own_hub(use_hub, monkeypatch):
    with HubStandIn() as stand_in:
        use_hub(stand_in.url)
        monkeypatch.setenv("HF_TOKEN", stand_in.TOKEN)
        monkeypatch.delenv("LLM_STUDIO_NETWORK_TIMEOUT")
        yield stand_in


def test_no_export_names_a_path_or_the_data_and_this_machine_still_finds_the_base(trained, own_hub, tmp_path):
    assert trained.experiments.get(1).name == "DPO on pairs.csv"
    saved = trained.exports.save(1, tmp_path / "out")
    push_to_hub(trained.run_folder(1).weights_folder(), "owner/tuned", private=True)
    copies = [zipped(trained.exports.stream(1)), {f.name: f.read_bytes() for f in saved.iterdir()}]
    assert copies[0] == copies[1] == own_hub.files["owner/tuned"]
    everything = b"".join(copies[0].values())
    assert str(tmp_path.parent).encode() not in everything and b"pairs.csv" not in everything
    assert (
        resolve_model(saved, trained.home, PlainModelSettings()).start.ref.base
        == trained.run_folder(1).config().model.name
    )
    with pytest.raises(InputError, match="does not name its base model"):
        resolve_model(saved, tmp_path / "another machine", PlainModelSettings())


def test_a_tracker_and_a_card_get_no_path_no_name_from_the_data_and_no_judge(train_config, tmp_path, monkeypatch):
    sent = {}
    monkeypatch.setattr(Accelerator, "init_trackers", lambda self, project, config: sent.update(config))
    rows = [{"secret column": row.pop("prompt"), **row} for row in pairs(8)]
    data = {"data.train": str(write_csv(tmp_path / "secret.csv", rows)), "data.columns": {"prompt": "secret column"}}
    run = train(
        train_config(data | {"name": "Try secret.csv", "tracking.report_to": ["tensorboard"]}), tmp_path / "run"
    )
    assert sent["lora.rank"] == "4" and not [key for key in sent if key.startswith("judge")]
    shared = json.dumps(sent).encode() + b"".join(
        zipped(archive.zip_stream(archive.list_files(run.weights_folder()))).values()
    )
    assert b"secret" not in shared and str(tmp_path.parent).encode() not in shared


def test_an_earlier_releases_merged_model_leaves_with_its_rope_theta(home):
    unpack("workspace-format-3", home)
    merged = next(home.glob("experiments/*/merged"))
    config = json.loads(zipped(archive.zip_stream(archive.list_files(merged)))["config.json"])
    assert config["rope_theta"] == read_json(merged / "config.json")["rope_parameters"]["rope_theta"]


def test_a_second_push_leaves_none_of_the_old_models_files(trained, own_hub):
    old = ["adapter_model.bin", "model-00001-of-00002.safetensors", "model.safetensors.index.json", "tokenizer.model"]
    own_hub.files["owner/tuned"] = dict.fromkeys([*old, "LICENSE", "images/logo.png"], b"old")
    push_to_hub(adapter := trained.run_folder(1).weights_folder(), "owner/tuned", private=True)
    assert own_hub.files["owner/tuned"].keys() == {"LICENSE", "images/logo.png", *archive.list_files(adapter)}


def test_gguf_sizes_share_a_repository_only_with_those_of_the_same_weights(trained, own_hub):
    run = trained.run_folder(1)

    def push(file, weights_hash):
        shutil.rmtree(folder := run.path / "elsewhere", ignore_errors=True)
        folder.mkdir()
        for name in ("Modelfile", file):
            (folder / name).write_text(weights_hash)
        check = {"size": "F16", "bytes": 1, "checked_with": "", "is_weaker": True, "tokens": 1, "same_likeliest": 1}
        verification = read_json(run.weights_folder() / "verification.json")
        write_json(folder / "verification.json", verification | {"gguf": check | {"weights_hash": weights_hash}})
        push_to_hub(folder, "owner/gguf", private=True)
        return sorted(name for name in own_hub.files["owner/gguf"] if name.endswith(".gguf"))

    push("a-F16.gguf", "first")
    assert push("a-Q8_0.gguf", "first") == ["a-F16.gguf", "a-Q8_0.gguf"]
    assert push("a-F16.gguf", "second") == ["a-F16.gguf"]
