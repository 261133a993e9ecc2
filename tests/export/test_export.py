import io
import re
import shutil
import zipfile
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from llm_studio.encoding import chat_format
from llm_studio.export import archive, sharded_safetensors
from llm_studio.export.formats import FORMATS
from llm_studio.export.verify import verify_export
from llm_studio.records.verification import describe_verification, load_verification
from llm_studio.utils.files import read_json_lines
from llm_studio.utils.wording import format_rounded
from tests.support.engine import chat_with, train
from tests.support.models import SMOL
from tests.support.tables import user, write_csv
from tests.support.tracking import OpTracker

CPU = torch.device("cpu")
merged = FORMATS["merged"].folder


def merge(run):
    FORMATS["merged"].make(run)


def run_snippet(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], names := {})
    return names


@pytest.mark.parametrize(
    ("family", "changes"),
    [("llama", {}), ("gpt2", {}), ("t5", {}), ("llama", {"lora": None}), ("wide", {"model.quantization": "nf4"})],
)
def test_the_cards_snippet_answers_as_the_studios_chat_does(config, tmp_path, monkeypatch, capsys, family, changes):
    # With AVX512-BF16, bitsandbytes answers through a bf16 kernel, whose rounding sends a random model another way.
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)
    run = train(config(changes, family), tmp_path / "run")
    zipfile.ZipFile(io.BytesIO(b"".join(archive.zip_stream(archive.list_files(run.weights_folder()))))).extractall(
        tmp_path / "out"
    )
    (tmp_path / "out" / Path(base := run.config().model.name).name).symlink_to(base)  # The card has its name alone.
    capsys.readouterr()
    run_snippet(tmp_path / "out", monkeypatch)
    assert (
        capsys.readouterr().out.strip()
        == chat_with(run).generate("tuned", [user("Hello!")], 64, lambda text: True)
        != ""
    )


def test_the_card_has_the_method_and_results_and_keeps_names_as_text_and_folders_private(config, pairs_file, tmp_path):
    run = train(config({"name": "<b>x</b> ![](y)"}), tmp_path / "run")
    card = (run.weights_folder() / "README.md").read_text()
    assert "arXiv:2305.18290" in card and run.report().summary in card and "| lora.rank | 4 |" in card
    assert "<b>" not in card and "![" not in card
    assert str(pairs_file.parents[1]) not in card + (run.weights_folder() / "training_config.yaml").read_text()


@pytest.mark.parametrize(
    "changes", [{}, {"lora.dora": True}, {"model.quantization": "nf4"}, {"model.quantization": "int8"}]
)
def test_a_merged_model_is_verified_and_serves_as_a_base_model(config, train_config, tmp_path, changes):
    run = train(config(changes, "wide"), tmp_path / "run")
    merge(run)
    quantized, check = "model.quantization" in changes, load_verification(merged(run))
    assert {w.dtype for w in load_file(merged(run) / "model.safetensors").values()} == {
        torch.bfloat16 if quantized else torch.float32
    }
    assert check.passed and format_rounded(check.score_difference, 2) in describe_verification(check)
    again = train(train_config({"model.name": str(merged(run))}), tmp_path / "again")
    expected = read_json_lines(run.metrics_file)[-1]["nll_loss"]
    assert read_json_lines(again.metrics_file)[0]["nll_loss"] == pytest.approx(
        expected, abs=0.02 if quantized else 1e-4
    )


@pytest.mark.parametrize("quantization", ["none", "nf4"])
def test_a_merge_holds_a_few_layers_at_a_time(config, tiny, tmp_path, monkeypatch, quantization):
    changes = {"model.quantization": quantization, "training.max_steps": 1, "training.learning_rate": 1e-3}
    changes |= {"data.max_length": 32, "evaluation.max_examples": 1, "evaluation.prompts": 0}
    run, stored = train(config(changes, "deep"), tmp_path / "run"), Path(tiny("deep"), "model.safetensors")
    monkeypatch.setattr(sharded_safetensors, "MAX_SHARD_BYTES", 2**20)
    tracker, peaks = OpTracker(resizing=True), []

    def note_peak_and_verify(*arguments):
        peaks.append(tracker.peak)
        return verify_export(*arguments)

    monkeypatch.setattr("llm_studio.export.merged.verify_export", note_peak_and_verify)
    with tracker:
        merge(run)
    files = list(merged(run).glob("model-*.safetensors"))
    assert len(files) >= 16 and {name for file in files for name in load_file(file)} == set(load_file(stored))
    assert load_verification(merged(run)).passed
    assert 0 < peaks[0] < 0.4 * sum(file.stat().st_size for file in files)


def test_a_template_that_prints_the_date_resumes_and_verifies_on_a_later_day(train_config, tiny, tmp_path, monkeypatch):
    template = shutil.copytree(tiny(), tmp_path / "model") / "chat_template.jinja"
    template.write_text("{{ strftime_now('%d %b %Y') }}" + template.read_text())
    settings = train_config({"model.name": str(template.parent)})
    with monkeypatch.context() as earlier:
        earlier.setattr(chat_format, "date", SimpleNamespace(today=lambda: date(2001, 2, 3)))
        train(settings, tmp_path / "run")
    merge(run := train(settings, tmp_path / "run", resume=True))
    assert run.metadata().date == "2001-02-03" and load_verification(merged(run)).passed


def test_one_word_answers_verify_in_bf16_on_a_real_model_and_a_lost_adapter_does_not(config, tmp_path):
    questions = ["Sky blue?", "Cats bark?", "Ice cold?"]  # They are short, since bf16 is slow on most CPUs.
    table = write_csv(
        tmp_path / "t.csv", [{"system": "Reply.", "prompt": each, "answer": "Maybe"} for each in questions]
    )
    changes = {"model.name": SMOL, "data.train": str(table), "data.validation_fraction": 0, "objective": "sft"}
    run = train(config(changes | {"hardware.precision": "bf16", "training.max_steps": 1}), tmp_path / "run")
    check = load_verification(run.weights_folder())
    assert check.passed and check.tolerance == 0.177
    file = run.weights_folder() / "adapter_model.safetensors"
    save_file({name: 0 * weight for name, weight in load_file(file).items()}, tmp_path / "zeros")
    (tmp_path / "zeros").replace(file)
    verify_export(run, run.weights_folder(), CPU)
    assert not load_verification(run.weights_folder()).passed


def test_a_copy_that_fails_leaves_its_target_free_for_another_try(tmp_path):
    (source := tmp_path / "adapter").mkdir()
    (source / "a").write_text("weights")
    (source / "b").symlink_to("gone")
    with pytest.raises(OSError, match="No such file"):
        archive.save_export(source, tmp_path / "out")
    (source / "b").unlink()
    assert [path.name for path in archive.save_export(source, tmp_path / "out").iterdir()] == ["a"]
