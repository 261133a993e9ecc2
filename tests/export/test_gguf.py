import json
import shutil
import sys

import gguf
import pytest
import torch
from transformers import AutoTokenizer

from llm_studio import InputError, RunError
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.export.formats import FORMATS
from llm_studio.export.gguf import llama_cpp, model_writer, verifier, vocabulary
from llm_studio.export.gguf.tokenizer_types import GgufTokenizerType, match_tokenizer_type
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import describe_verification, load_verification
from tests.support import gguf_families
from tests.support.engine import train
from tests.support.families import TEMPLATES
from tests.support.gguf_families import GGUF_FAMILIES
from tests.support.llama import hide_llama, needs_llama, needs_ollama, ollama
from tests.support.tables import assistant, pairs, system, user, write_jsonl

ROUNDS = [
    user("One?"),
    assistant("1."),
    user('Two {{ "x" }}?'),
    assistant("2."),
    user("Three?"),
    assistant("3."),
    user("é?"),
]


@pytest.fixture(scope="session")
def get_run(config, tmp_path_factory):
    runs = {}

    def get_run(name, **changes):
        if (key := (name, json.dumps(changes))) not in runs:
            folder = tmp_path_factory.mktemp(name)
            settings = {
                "model.name": gguf_families.save(GGUF_FAMILIES[name], folder / "model"),
                "data.validation_fraction": 0,
            }
            runs[key] = train(config(settings | changes), folder / "run")
        return runs[key]

    return get_run


def export_gguf(run, format="gguf"):
    FORMATS[format].make(run)
    result = load_verification(run.path / format)
    return result, gguf.GGUFReader(run.path / format / result.gguf.file)


def read_field(file, name):
    return file.fields[name].contents()


@needs_llama
@pytest.mark.parametrize("name", GGUF_FAMILIES)
def test_each_supported_family_runs_in_llama_cpp_as_it_does_in_the_studio(get_run, name):
    result, file = export_gguf(get_run(name))
    assert result.passed and result.same_token_ids and result.gguf.checked_with.startswith("llama.cpp")
    assert result.score_difference < 0.005 and result.gguf.effect_of_training > 0.3 and not result.gguf.is_weaker
    family, tokens = GGUF_FAMILIES[name], read_field(file, "tokenizer.ggml.tokens")
    assert read_field(file, "tokenizer.ggml.pre") == (
        "default" if family.tokenizer_type in ("first", "never") else family.tokenizer_type
    )
    assert [tokens[token] for token in read_field(file, "tokenizer.ggml.eos_token_ids")] == family.stops
    assert read_field(file, "tokenizer.chat_template").endswith(family.template)


@pytest.mark.parametrize("name", sorted(GGUF_FAMILIES.keys() - {"smollm3"}))
def test_with_no_llama_cpp_transformers_reads_it_back_and_the_check_is_called_weaker(get_run, name, monkeypatch):
    hide_llama(monkeypatch)
    result, _ = export_gguf(get_run(name))
    assert result.passed and result.score_difference < 0.005 and "the weaker check" in describe_verification(result)


@pytest.mark.parametrize(
    ("format", "kinds"),
    [("gguf-q8_0", {"F32", "Q8_0"}), pytest.param("gguf-q4_k_m", {"F32", "Q5_0", "Q8_0"}, marks=needs_llama)],
)
def test_a_quantized_file_is_smaller_and_says_what_that_cost(get_run, format, kinds):
    f16, (result, file) = export_gguf(get_run("qwen3"))[0], export_gguf(get_run("qwen3"), format)
    assert {tensor.tensor_type.name for tensor in file.tensors} == kinds  # K blocks need wider rows than these.
    assert result.gguf.bytes < 0.7 * f16.gguf.bytes
    assert result.gguf.difference_in_16_bits == pytest.approx(f16.score_difference, abs=1e-4)
    assert result.score_difference > 5 * f16.score_difference and "quantizing cost" in describe_verification(result)
    names = sorted(path.name for path in (get_run("qwen3").path / format).iterdir())
    assert [name for name in names if name.endswith(".gguf")] == [result.gguf.file] and "Modelfile" in names


@pytest.mark.parametrize("changes", [{"lora": None}, {"model.quantization": "nf4"}, {"model.chat_template": "plain"}])
def test_all_weights_a_quantized_run_and_our_own_template_become_files_too(get_run, changes):
    assert export_gguf(get_run("smollm", **changes))[0].passed


@needs_llama
@pytest.mark.parametrize(
    ("name", "target", "replacement", "message"),
    [
        (
            "smollm",
            (vocabulary, "match_tokenizer_type"),
            lambda _: GgufTokenizerType("gpt2", "default"),
            "different token ids",
        ),
        (
            "qwen3",
            (model_writer, "build_chat_template"),
            lambda chat: chat.processor.chat_template,
            "Where the studio's prompt",
        ),
        ("llama3", (model_writer, "_convert_tensor"), lambda name, values, config: values, "tolerance 0.05"),
        (
            "llama3",
            (model_writer, "ROPE_INIT_FUNCTIONS"),
            {"llama3": lambda *_: (torch.full((16,), 0.1), 1)},
            "tolerance",
        ),
        ("qwen2", (verifier, "stop_token_ids"), lambda chat: [300], "does not stop at"),
    ],
)
def test_a_wrong_file_fails_verification_and_is_not_kept(get_run, monkeypatch, name, target, replacement, message):
    run = get_run(name)
    shutil.rmtree(run.path / "gguf-q8_0", ignore_errors=True)
    monkeypatch.setattr(*target, replacement)
    with pytest.raises(RunError, match=f"Verification failed.*{message}"):
        FORMATS["gguf-q8_0"].make(run)
    assert not list(run.path.glob("*gguf-q8_0")) + list(run.path.glob(".*.partial"))


@pytest.mark.parametrize("has_llama", [False, pytest.param(True, marks=needs_llama)])
@pytest.mark.parametrize("name", ["llama3", "gemma3"])
def test_a_run_in_bf16_is_compared_as_exactly_as_any(get_run, monkeypatch, name, has_llama):
    if not has_llama:
        hide_llama(monkeypatch)
    assert export_gguf(get_run(name, **{"hardware.precision": "bf16"}))[0].score_difference < 0.005


@needs_llama
@pytest.mark.parametrize(
    ("name", "template", "more"),
    [
        ("llama3", "llama3_1", {}),  # llama-server would put in today's date.
        ("mistral_nemo", "mistral_v3", {"system": "Be brief."}),  # The studio gives it a system role.
        ("gemma3_text", "smolvlm", {"system": "Be brief."}),  # It takes only lists of parts.
        ("qwen2", "qwen2_5", {"system": "Vie\u0302\u0323t", "tools": [{"name": "look"}]}),
    ],
)
def test_llama_server_sends_the_trained_prompt_where_its_rendering_differs(get_run, tmp_path, name, template, more):
    data = write_jsonl(tmp_path / "t.jsonl", [row | more for row in pairs(8)])
    run = get_run(name, **{"model.chat_template": str(TEMPLATES / f"{template}.jinja"), "data.train": str(data)})
    assert export_gguf(run)[0].same_token_ids


def test_a_file_without_the_adapter_fails_even_within_the_tolerance(get_run, monkeypatch):
    run = get_run("smollm", **{"training.learning_rate": 1e-3})
    monkeypatch.setattr("llm_studio.export.merged._LayerwiseMerger.merge", lambda self, name, weight: [(name, weight)])
    monkeypatch.setitem(vars(verifier)["_TOLERANCES"], "F16", 1.0)
    with pytest.raises(RunError, match="more like the untuned model"):
        FORMATS["gguf"].make(run)


def test_a_tokenizer_type_is_matched_by_its_rules_alone():
    description = json.loads(gguf_families.build_byte_level_tokenizer("qwen2").to_str())
    assert match_tokenizer_type(description).pre == "qwen2"
    assert match_tokenizer_type(description | {"normalizer": {"type": "Lowercase"}}) is None
    assert match_tokenizer_type(description | {"model": description["model"] | {"ignore_merges": True}}) is None
    description["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] += "|x"
    assert match_tokenizer_type(description) is None
    assert (
        match_tokenizer_type(json.loads(gguf_families.build_sentence_piece_tokenizer("always").to_str())).space_prefix
        == "always"
    )


def test_what_is_not_supported_is_refused_before_any_work_or_goes_to_the_users_converter(
    trained, tmp_path, monkeypatch
):
    hide_llama(monkeypatch)
    with pytest.raises(InputError, match=r"needs .* llama-quantize"):
        trained.exports.make(1, "gguf-q4_k_m")
    own_files = trained.exports.save(1, tmp_path / "ours", "gguf").glob("*.gguf")
    run = trained.run_folder(1)
    tokenizer = run.weights_folder() / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"normalizer": null', '"normalizer": {"type": "NFKC"}'))
    with pytest.raises(InputError, match=r"pre-tokenizer is not one that the studio knows.*LLM_STUDIO_LLAMA_CPP"):
        trained.exports.make(1, "gguf")
    assert [job.kind for job in trained.jobs.list(ended=9)].count("export") == 1

    with pytest.raises(InputError, match="holds neither"):
        llama_cpp.save_llama_cpp_folder(trained.home, str(tmp_path))
    converter = tmp_path / llama_cpp.CONVERTER
    converter.write_text("raise SystemExit('No such architecture')")
    llama_cpp.save_llama_cpp_folder(trained.home, str(tmp_path))
    with pytest.raises(RunError, match=r"converter failed.*No such architecture"):
        FORMATS["gguf"].make(run)
    converter.write_text(
        "import os, shutil, sys\n"
        "assert {'config.json', 'model.safetensors', 'chat_template.jinja'} <= set(os.listdir(sys.argv[1]))\n"
        f"assert sys.argv[2:5] == ['--outtype', 'f16', '--outfile'] and sys.executable == {sys.executable!r}\n"
        f"shutil.copy({str(next(own_files))!r}, sys.argv[5])"
    )
    assert export_gguf(run, "gguf-q8_0")[0].passed


def test_another_family_is_refused_by_name(get_run, tmp_path):
    run = RunFolder(shutil.copytree(get_run("smollm", lora=None).path, tmp_path / "run"))
    config = run.weights_folder() / "config.json"
    config.write_text(config.read_text().replace('"llama"', '"mixtral"'))
    with pytest.raises(InputError, match=r"not for mixtral.*clone llama\.cpp"):
        FORMATS["gguf"].make(run)


@needs_ollama
def test_ollama_sends_the_trained_prompt_of_each_family(get_run, tmp_path):
    quoted = tmp_path / "quoted.jinja"
    quoted.write_text(
        '{% for m in messages %}{{ \'{"\' + m.role + \'":\\t"""\' + m.content + \'"""}}\' + eos_token }}{% endfor %}'
        '{{ \'{"assistant":\\t"""\' if add_generation_prompt }}'
    )
    runs = [*map(get_run, ("llama3", "llama2", "mistral", "qwen2", "qwen3", "gemma3_text"))]
    with ollama(tmp_path) as served:
        for run in [*runs, get_run("smollm", **{"model.chat_template": str(quoted)})]:
            result, file = export_gguf(run)
            served.run(result.gguf.commands()["Ollama"], run.path / "gguf")
            chat = ChatFormat(AutoTokenizer.from_pretrained(run.weights_folder()), "decoder")
            bos = chat.tokenizer.bos_token if read_field(file, "tokenizer.ggml.add_bos_token") else ""
            for messages in (ROUNDS[:1], ROUNDS[:3], ROUNDS, [system("Be brief."), *ROUNDS], [system("S"), ROUNDS[0]]):
                sent = bos + served.prompt(result.gguf.name, messages)
                assert sent.removeprefix(" ") == chat.render(messages, add_generation_prompt=True), run.path
            reply = served.chat(result.gguf.name, ROUNDS[:3], options={"num_predict": 1}, keep_alive=0)
            assert reply["prompt_eval_count"] == len(
                chat.tokenize([chat.render(ROUNDS[:3], add_generation_prompt=True)])[0]
            )

        own = ' Answer as "Ada", in {braces}.\n\tBe "brief"'
        data = write_jsonl(tmp_path / "t.jsonl", [row | {"system": own} for row in pairs(8)])
        run = get_run("smollm", **{"data.train": str(data)})
        check = export_gguf(run)[0].gguf
        served.run(check.commands()["Ollama"], run.path / "gguf")
        assert served.prompt(check.name, ROUNDS[:1]).startswith(f"<|im_start|>system\n{own}<|im_end|>")
        assert "one system prompt" in check.remarks[0]
