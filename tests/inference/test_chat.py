"""Models side by side."""

import pytest

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.inference.chat import ChatEngine
from llm_studio.inference.chat_prompts import PromptTooLongError
from llm_studio.models.ref import ModelRef
from tests.support.engine import chat_with, train
from tests.support.tables import user


def test_the_starting_side_of_a_continued_run_is_the_earlier_adapter(train_config, tmp_path):
    first = train(train_config({"objective": "sft", "training.max_steps": 2}), tmp_path / "first")
    second = chat_with(
        train(
            train_config({"model.adapter": str(first.weights_folder()), "training.learning_rate": 0.05}),
            tmp_path / "second",
        )
    )
    start, tuned, earlier = (
        pair.generate(side, [user("Hi")], 12, lambda text: True)
        for pair, side in ((second, "start"), (second, "tuned"), (chat_with(first), "tuned"))
    )
    assert start == earlier != tuned


def test_any_models_answer_side_by_side_as_each_does_alone(train_config, tiny, tmp_path):
    changes = {"objective": "sft", "training.learning_rate": 0.05}
    refs = {
        "folder": ModelRef(base=tiny()),
        "adapter": train(train_config(changes), tmp_path / "adapter").tuned_model(),
        "whole": train(train_config(changes | {"lora": None}), tmp_path / "whole").tuned_model(),
        "other": ModelRef(base=tiny("gpt2")),
    }
    together = ChatEngine(refs)
    answers = [together.generate(name, [user("Hi")], 8, lambda text: True) for name in refs]
    alone = [ChatEngine({name: ref}).generate(name, [user("Hi")], 8, lambda text: True) for name, ref in refs.items()]
    assert answers == alone and len(set(answers)) == 4


@pytest.mark.parametrize("repeats", [5_000, 1_000_000])
def test_a_prompt_that_is_far_too_long_is_refused_without_tokenizing_all_of_it(tiny, monkeypatch, repeats):
    engine, tokenized = ChatEngine({"model": ModelRef(base=tiny())}, "cpu"), []
    tokenize = ChatFormat.tokenize_plain
    monkeypatch.setattr(ChatFormat, "tokenize", None)
    monkeypatch.setattr(ChatFormat, "tokenize_plain", lambda chat, text: tokenized.append(text) or tokenize(chat, text))
    with pytest.raises(PromptTooLongError, match="over 2,048 tokens"):
        engine.generate("model", [user("The quay " * repeats)], 1, lambda text: True)
    assert len("".join(tokenized)) < 20_000
