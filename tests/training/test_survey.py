"""Tests of the survey and the memory estimate. The large models here are a config.json and nothing else."""

import re
from types import SimpleNamespace

import pytest
import transformers as tf

from llm_studio.errors import InputError
from llm_studio.models.hardware import GIB, Gpu, Machine, suggested_models
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.models.trainable_model import trainable_parameters
from llm_studio.settings.loading import load_config
from llm_studio.training.memory_estimate import count_trainable_parameters, estimate_memory
from llm_studio.training.preflight import check_model
from llm_studio.training.survey import survey_model
from tests.support.engine import prepared_run
from tests.support.families import FAMILIES

LLAMA_8B = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}


def estimate_on(gib, folder, *changes, cards=1):
    config = load_config({"model": {"name": folder}, "data": {"train": "any"}}, changes)
    model = ModelRef.from_settings(config.model)
    return estimate_memory(
        config,
        survey_model(model),
        fetch_model_config(model)[0],
        Machine.local([Gpu(0, "GPU-a", "card", gib * GIB)] * cards),
    )


@pytest.mark.parametrize(
    ("name", "thinks"),
    [
        ("llama3", "never"),
        ("qwen3_5", "by_default"),
        ("gemma4_e", "on_request"),
        ("gpt_oss", "always"),
        ("nemotron3", "by_default"),
    ],
)
def test_the_survey_agrees_with_the_loaded_model(settings_for, checkpoint, name, thinks):
    survey, family = survey_model(ModelRef(base=checkpoint(name)), with_tokenizer=True), FAMILIES[name]
    with prepared_run(settings_for(name, {"lora.experts": family.experts})) as prepared:
        trained = sum(weight.numel() for weight in trainable_parameters(prepared.scorer).values())
        assert count_trainable_parameters(prepared.config, survey) == trained
        assert survey.parameters == sum(weight.numel() for weight in prepared.scorer.parameters()) - trained
    assert (survey.architecture, survey.thinks) == (family.architecture, thinks)
    assert survey.sharing_obstacle is None


def test_sizes_are_counted_with_no_weights_and_experts_are_left_alone(tmp_path):
    tf.Qwen3NextConfig().save_pretrained(tmp_path)
    survey = survey_model(ModelRef(base=str(tmp_path)))
    assert (round(survey.parameters / 1e9), survey.in_experts) == (80, 48 * 512 * 3 * 2048 * 512)
    config = load_config({"model": {"name": "any"}, "data": {"train": "any"}})
    assert count_trainable_parameters(config, survey) < 30e6 and "flash-linear-attention" in survey.faster_with
    assert (
        "No other setting is enough" in estimate_on(80, tmp_path).message
    )  # bitsandbytes would leave the experts as they are.


def test_it_says_which_settings_fit_and_never_advises_nf4_to_one_who_has_it(tmp_path):
    tf.LlamaConfig(**LLAMA_8B).save_pretrained(tmp_path)
    assert survey_model(ModelRef(base=str(tmp_path))).parameters == 8_030_261_248
    assert estimate_on(24, tmp_path).fits and estimate_on(12, tmp_path, "model.quantization=nf4").fits
    assert estimate_on(12, tmp_path).message.endswith("with model.quantization nf4.")
    assert estimate_on(24, tmp_path, "lora=null").message.endswith("with LoRA.")
    assert estimate_on(12, tmp_path, "lora=null").message.endswith("with LoRA and model.quantization nf4.")
    too_small = estimate_on(6, tmp_path, "model.quantization=nf4")
    assert not too_small.fits and "nf4" not in too_small.message and "smaller model" in too_small.message


def test_sharding_is_suggested_when_the_weights_do_not_fit_one_card(tmp_path):
    tf.LlamaConfig(**LLAMA_8B).save_pretrained(tmp_path)
    message = estimate_on(16, tmp_path, cards=4).message
    assert "with hardware.sharding fsdp on 2 GPUs, or in" in message and message.endswith("model.quantization nf4.")
    assert estimate_on(16, tmp_path, "hardware.sharding=fsdp", "hardware.processes=2", cards=4).fits
    assert not estimate_on(16, tmp_path, "hardware.processes=2", cards=4).fits
    assert "fsdp on 3 GPUs" in estimate_on(80, tmp_path, "lora=null", cards=8).message
    assert (
        "fsdp" not in estimate_on(16, tmp_path).message + estimate_on(16, tmp_path, "lora.dora=true", cards=4).message
    )


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {"model.quantization": "int8"}, "weights in int8"),
        ("llama", {"lora.dora": True}, "lora.dora"),
        ("mixtral", {"lora.experts": True}, "lora.experts"),
        ("llama", {"lora": None, "training.optimizer": "adamw_8bit"}, "the 8-bit optimizer"),
        ("llama", {"lora": None, "hardware.precision": "fp16"}, "fp16"),
    ],
)
def test_what_cannot_be_sharded_is_refused_by_name(config, family, changes, message):
    settings = load_config(config({"hardware.sharding": "fsdp", "hardware.processes": 2, **changes}, family))
    model = ModelRef.from_settings(settings.model)
    with pytest.raises(InputError, match=f"fsdp does not take {message}.*or set hardware.sharding to none"):
        check_model(settings, fetch_model_config(model)[0], survey_model(model), None)


def test_one_process_cannot_shard(config, studio):
    with pytest.raises(InputError, match="Sharding needs several GPUs"):
        studio.experiments.submit(config({"hardware.sharding": "fsdp"}))


def test_quantization_is_not_counted_on_to_shrink_experts(tmp_path):
    tf.MixtralConfig().save_pretrained(tmp_path)
    config = load_config({"model": {"name": tmp_path, "quantization": "nf4"}, "data": {"train": "any"}})
    survey, card = survey_model(ModelRef.from_settings(config.model)), Gpu(0, "a", "card", 40 * GIB)
    experts, memory = check_model(config, {}, survey, Machine.local([card]))
    assert "does not quantize the experts" in experts and "about 87" in memory


def test_suggestions_grow_with_the_memory():
    defaults = [suggested_models([Gpu(0, "GPU-a", "card", gib * GIB)])[0] for gib in (4, 8, 16, 80)]
    assert [name.split("-")[1] for name in defaults] == ["0.6B", "1.7B", "4B", "8B"]


def test_a_blank_length_grows_with_the_memory_up_to_the_models_positions(tmp_path):
    tf.LlamaConfig(**LLAMA_8B, max_position_embeddings=16_384).save_pretrained(tmp_path)
    messages = [estimate_on(gib, str(tmp_path)).message for gib in (24, 40, 141)]
    lengths = [int(re.search(r"up to ([\d,]+) tokens", message)[1].replace(",", "")) for message in messages]
    assert 1024 <= lengths[0] < lengths[1] < lengths[2] == 16_384
    assert all(
        estimate_on(gib, str(tmp_path), f"data.max_length={n}").fits for gib, n in zip((24, 40), lengths, strict=False)
    )


def test_processes_on_a_cpu_share_its_memory(tmp_path, monkeypatch):
    tf.LlamaConfig(**LLAMA_8B).save_pretrained(tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    one, four = (estimate_on(0, str(tmp_path), f"hardware.processes={count}", cards=0) for count in (1, 4))
    assert one.fits and not four.fits and four.needed_bytes == 4 * one.needed_bytes
    assert "for its 4 processes" in four.message and "with hardware.processes 1" in four.message


def test_the_survey_says_why_a_recurrent_model_cannot_share_prompts(config):
    assert "layers" in survey_model(ModelRef(base=config(family="mamba")["model"]["name"])).sharing_obstacle
