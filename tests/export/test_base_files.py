"""Token ids are those of the model's own tokenizer.json, and an export keeps the base model's files."""

import json
import shutil

import pytest
import transformers as tf
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from llm_studio.export import archive
from llm_studio.export.formats import FORMATS
from llm_studio.export.gguf.tokenizer_types import LLAMA_3
from llm_studio.migrations.exports import with_legacy_rope
from llm_studio.models.loader import ModelLoader
from llm_studio.models.ref import ModelRef
from llm_studio.models.tokenizer_rules import EDGE_CASE_TEXTS
from llm_studio.records.verification import describe_verification, load_verification
from llm_studio.utils.files import read_json
from tests.support.engine import chat_with, train
from tests.support.models import SMOL
from tests.support.tables import pairs, user, write_csv


def edit_json(path, *, without=(), **changes):
    path.write_text(json.dumps({key: v for key, v in read_json(path).items() if key not in without} | changes))


def ids(tokenizer):
    return tokenizer(list(EDGE_CASE_TEXTS), add_special_tokens=False)["input_ids"]


def ids_by_file(path):
    return [each.ids for each in Tokenizer.from_file(str(path)).encode_batch(EDGE_CASE_TEXTS, add_special_tokens=False)]


def test_smollm2_is_trained_and_exported_with_its_rule_for_digits(smol_run):
    loader = ModelLoader.from_ref(ModelRef(base=SMOL))
    expected = ids_by_file(loader.find_file("tokenizer.json"))
    assert ids(loader.load_processor()) == expected != ids(loader.load_plain_processor())
    adapter = smol_run.weights_folder()
    assert ids(tf.AutoTokenizer.from_pretrained(adapter)) == ids_by_file(adapter / "tokenizer.json") == expected
    assert load_verification(adapter).passed and not load_verification(adapter).faults


@pytest.mark.parametrize(("token", "words"), [("<SPECIAL_20>", ["'The", "'"]), ("<other>", ["'T", "he", "'"])])
def test_mistrals_pattern_is_corrected_for_tekken_alone(tmp_path, token, words):
    backend = Tokenizer(models.BPE({f"t{n}": n for n in range(100_001)}, []))
    split = pre_tokenizers.Split(Regex(LLAMA_3), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    backend.add_special_tokens([token])
    tf.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mistral", "transformers_version": "4.50.0"}))
    rule = ModelLoader.from_ref(ModelRef(base=str(tmp_path))).load_processor().backend_tokenizer.pre_tokenizer
    assert [word for word, _ in rule.pre_tokenize_str("'The'")] == words


def test_a_class_that_transformers_forces_is_overruled_and_the_verification_says_so(train_config, checkpoint, tmp_path):
    base = shutil.copytree(checkpoint("r1_distil"), tmp_path / "base")
    edit_json(base / "tokenizer.json", pre_tokenizer=json.loads(pre_tokenizers.ByteLevel(False).__getstate__()))
    run = train(train_config({"model.name": str(base), "data.validation_fraction": 0}), tmp_path / "run")
    assert ids(ModelLoader.from_ref(run.tuned_model()).load_processor()) == ids_by_file(base / "tokenizer.json")
    FORMATS["merged"].make(run)
    message = describe_verification(load_verification(FORMATS["merged"].folder(run)))
    assert message.startswith("Verified") and "Load the tokenizer with PreTrainedTokenizerFast" in message


@pytest.mark.parametrize("lora", [{"rank": 4}, None])
def test_a_whole_model_has_the_bases_files_with_only_what_training_changed(train_config, tiny, tmp_path, lora):
    base = shutil.copytree(tiny(), tmp_path / "base")
    older = {"rope_theta": 123_456.0, "torch_dtype": "bfloat16", "custom": 1, "_name_or_path": str(tmp_path / "a")}
    edit_json(base / "config.json", without=("rope_parameters", "dtype"), **older)
    edit_json(base / "tokenizer_config.json", chat_template=(base / "chat_template.jinja").read_text())
    (base / "chat_template.jinja").unlink()
    changes = {"model.name": str(base), "model.chat_template": "plain", "lora": lora, "data.validation_fraction": 0}
    run = train(train_config(changes), tmp_path / "run")
    if lora:
        FORMATS["merged"].make(run)
    out = archive.save_export(run.path / ("merged" if lora else "model"), tmp_path / "out")
    assert load_verification(out).passed
    changed = {"torch_dtype": "float32", "_name_or_path": None}
    assert read_json(out / "config.json") == read_json(base / "config.json") | changed
    assert (out / "tokenizer.json").read_bytes() == (base / "tokenizer.json").read_bytes()
    template = {"chat_template": (out / "chat_template.jinja").read_text()}
    assert read_json(out / "tokenizer_config.json") == read_json(base / "tokenizer_config.json") | template


@pytest.mark.parametrize(
    ("config_class", "legacy"),
    [
        (tf.LlamaConfig, {"rope_theta": 1e5}),
        (tf.Qwen2Config, {"rope_theta": 1e6, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
        (
            tf.Gemma3TextConfig,
            {"rope_theta": 2e6, "rope_local_base_freq": 2e4, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        ),
    ],
)
def test_an_earlier_releases_config_gets_back_the_keys_that_other_programs_read(config_class, legacy):
    saved = json.loads(config_class(**json.loads(json.dumps(legacy))).to_json_string())
    assert "rope_theta" not in saved and with_legacy_rope(saved) == saved | legacy
    assert config_class(**with_legacy_rope(saved)).rope_parameters == saved["rope_parameters"]


def test_a_pad_token_with_no_embedding_is_never_given_to_the_model(train_config, tiny, tmp_path):
    base = shutil.copytree(tiny(), tmp_path / "base")
    tokenizer = tf.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens([f"<spare{n}>" for n in range(80)])
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(base)
    table = write_csv(tmp_path / "t.csv", [*pairs(7), pairs(8)[7] | {"chosen": "Pad with [PAD]"}])
    changes = {"data.train": str(table), "data.validation_fraction": 0, "hardware.layout": "padded"}
    run = train(train_config(changes | {"model.name": str(base)}), tmp_path / "run")
    assert run.metadata().train_examples == 7 and "Row 9: the model has no embedding" in " ".join(run.metadata().notes)
    with pytest.raises(Exception, match=r"no embedding for the token \[PAD\]"):
        chat_with(run).generate("tuned", [user("[PAD]")], 2, lambda text: True)


def test_an_adapter_keeps_the_eos_token_that_only_the_tokenizers_class_names(train_config, tiny, tmp_path):
    base = shutil.copytree(tiny("gpt2"), tmp_path / "base")  # As with GPT-2, config.json alone names the class.
    eos = read_json(base / "tokenizer_config.json")["eos_token"]
    (base / "tokenizer.json").write_text((base / "tokenizer.json").read_text().replace(eos, "<|endoftext|>"))
    (base / "tokenizer_config.json").write_text("{}")
    changes = {"model.name": str(base), "model.chat_template": "plain", "data.validation_fraction": 0}
    adapter = train(train_config(changes), tmp_path / "run").weights_folder()
    assert tf.AutoTokenizer.from_pretrained(adapter).eos_token == "<|endoftext|>" and load_verification(adapter).passed
