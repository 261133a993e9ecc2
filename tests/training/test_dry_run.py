import json
import shutil
from pathlib import Path

import pytest
import transformers as tf
import yaml

import llm_studio
from llm_studio.errors import InputError
from tests.support.engine import train
from tests.support.processes import cli
from tests.support.tables import pairs, write_csv

LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
LLAMA_70B |= {"num_key_value_heads": 8, "vocab_size": 128256}


@pytest.fixture(scope="module")
def large(config, tiny, tmp_path_factory):
    """Settings for a model of 70B parameters, of which there are no weights."""
    folder = shutil.copytree(tiny(), tmp_path_factory.mktemp("large") / "model")
    Path(folder, "model.safetensors").unlink()
    tf.LlamaConfig(**LLAMA_70B).save_pretrained(folder)
    return lambda **hardware: config({"model.name": str(folder), "hardware": {"device": "cuda", **hardware}})


def test_the_plan_for_other_cards_says_whether_it_fits_and_what_would(large, tmp_path):
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(large()))
    plan = json.loads(cli("train", file, "--dry-run", "--plan-for", "4x80").stdout)
    assert (plan["steps"], plan["fits"], plan["processes"]) == (3, False, 4) and 130 < plan["memory_gib"] < 145
    assert "with hardware.sharding fsdp on 3 GPUs, or in" in plan["message"] and "quantization nf4" in plan["message"]
    assert not (tmp_path / "run").exists()
    sharded = llm_studio.dry_run(large(sharding="fsdp"), plan_for="4 × 80 GB")
    assert sharded["fits"] and 35 < sharded["memory_gib"] < 50
    two_nodes = llm_studio.dry_run(large(sharding="fsdp", nodes=2, processes=2), plan_for="4x80")
    assert two_nodes["memory_gib"] == sharded["memory_gib"]
    whole = llm_studio.dry_run(large(sharding="fsdp") | {"lora": None}, plan_for="8x80")
    assert not whole["fits"] and "fsdp on 3 nodes of 8 GPUs" in whole["message"]


def test_a_clusters_cards_are_planned_for_and_train_never_ignores_it(large, studio, tmp_path):
    studio.clusters.add("alpha", host="login", cards="2x141")
    assert llm_studio.dry_run(large(cluster="alpha", processes=2, sharding="fsdp"))["hardware"] == "2 × GPU, 141 GiB"
    with pytest.raises(InputError, match="To run on alpha, use submit"):
        llm_studio.train(large(cluster="alpha"), tmp_path / "run")


@pytest.mark.parametrize(
    ("changes", "plan_for", "message"),
    [
        ({}, "four", "'four' names no cards"),
        ({"hardware": {"processes": 8}}, "4x80", "has 4 GPUs"),
        ({"hardware.nodes": 2}, None, "Several nodes need a cluster"),
        ({"hardware.cluster": "beta"}, None, "No cluster has the name 'beta'"),
        ({"lora.targets": ["query"]}, "1x24", "no layer 'query'"),
        ({"data.columns": {"prompt": "question"}}, "1x24", "question"),
    ],
)
def test_a_dry_run_refuses_what_the_run_would(config, changes, plan_for, message):
    with pytest.raises(InputError, match=message):
        llm_studio.dry_run(config(changes), plan_for=plan_for)


def test_the_planned_steps_are_the_runs_own_although_examples_are_left_out(train_config, tmp_path):
    rows = [row | {"chosen": "word " * 200} if n % 2 else row for n, row in enumerate(pairs(40))]
    changes = {"data.train": str(write_csv(tmp_path / "pairs.csv", rows)), "data.validation_fraction": 0}
    settings = train_config(
        changes | {"training.max_steps": None, "data.max_length": 100, "data.long_answers": "leave_out"}
    )
    assert llm_studio.dry_run(settings)["steps"] == train(settings, tmp_path / "run").metadata().trained_steps == 5
