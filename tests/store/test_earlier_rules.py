"""Runs that began before format 3 go on with their own tokens, class and targets, and their adapters are put right."""

import pytest

from llm_studio.encoding.loading import load_encoder
from llm_studio.export import weights
from llm_studio.export.upkeep import bring_up_to_date, has_text_only_keys
from llm_studio.models.ref import ModelRef
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import LengthSettings
from tests.support.engine import chat_with, train
from tests.support.exports import assert_exports_agree
from tests.support.tables import read, user

QWEN = "Qwen3_5ForConditionalGeneration"


def train_as_released(settings, folder):
    folder.mkdir()
    with (run := RunFolder(folder)).claim():
        run.record(format=1)
    return train(settings, folder)


@pytest.mark.parametrize(
    ("name", "prompt", "answer"),
    [
        ("glm", " tea tea<|assistant|>", "\n<think></think>\nYes<|endoftext|>"),
        ("r1_distil", " tea tea<｜Assistant｜>", "Yes<｜end▁of▁sentence｜>"),
    ],
)
def test_the_tokens_stay_as_they_were(checkpoint, name, prompt, answer):
    examples = read([{"prompt": "tea" + " tea" * 99, "answer": "Yes"}]).examples
    encoder = load_encoder(ModelRef(base=checkpoint(name), earlier_rules=True), LengthSettings(max_length=40), examples)
    ((side,),) = (each.sides for each in encoder.encode(examples)[0])
    decode = encoder.chat.tokenizer.decode
    assert decode(side.prompt).endswith(prompt) and "ser" not in decode(side.prompt) and decode(side.answer) == answer


def test_an_earlier_run_that_ends_now_saves_the_keys_of_the_checkpoints_class(settings_for, checkpoint, tmp_path):
    run = train_as_released(settings_for("qwen3_5"), tmp_path / "run")
    assert all("language_model." in key for key in assert_exports_agree(run, checkpoint("qwen3_5"), QWEN))


def test_an_adapter_with_text_only_keys_chats_goes_on_and_works_once_exported(
    settings_for, checkpoint, tmp_path, monkeypatch
):
    with monkeypatch.context() as released:
        released.setattr(weights, "rename_keys", lambda run, folder: None)
        run = train_as_released(settings_for("qwen3_5"), tmp_path / "run")
    assert has_text_only_keys(run) and any(line.start != line.tuned for line in run.answers())
    answer = chat_with(run).answer("tuned", [user("Hi")], 8, lambda text: True)
    later = train(settings_for("qwen3_5", {"model.adapter": str(run.weights())}), tmp_path / "later")
    assert_exports_agree(later, checkpoint("qwen3_5"), QWEN)

    bring_up_to_date(run)
    assert not has_text_only_keys(run) and "ForImageTextToText.from" in (run.weights() / "README.md").read_text()
    assert_exports_agree(run, checkpoint("qwen3_5"), QWEN)
    assert chat_with(run).answer("tuned", [user("Hi")], 8, lambda text: True) == answer
