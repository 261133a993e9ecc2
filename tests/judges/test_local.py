import json
from pathlib import Path

import pytest
import torch
import transformers as tf

from llm_studio import InputError
from llm_studio.judges.checks import check_judge
from llm_studio.judges.prompt import PAIRWISE, judge_prompt
from llm_studio.judges.verdicts import read_judgements
from llm_studio.settings.answers import JudgeSettings
from tests.support.answers import judged, kind_and_rude, line, results_folder
from tests.support.models import CHATML, save_classifier
from tests.support.tables import assistant, user


def preference(folder, comparison):
    return read_judgements(folder.judgements_file(folder.judges()[0].id))[comparison.key].preference


@torch.no_grad()
def test_a_language_model_is_read_from_its_two_letters_and_says_what_it_cannot_read(tmp_path, tiny):
    lines = [*kind_and_rude(2), line(9, "x", "y", prompt=[user("word " * 3000)])]
    folder = results_folder(tmp_path, lines)
    report = judged(folder, {"kind": "model", "model": tiny(), "rubric": "Be kind."})
    model, tokenizer = tf.AutoModelForCausalLM.from_pretrained(tiny()), tf.AutoTokenizer.from_pretrained(tiny())
    asked, scores = user(judge_prompt(lines[0].comparison(), "Be kind.", PAIRWISE.verdict_only)), []
    for letter in "AB":
        ids = tokenizer.apply_chat_template([asked, assistant(letter)], return_tensors="pt")["input_ids"][:, :-1]
        scores.append(model(ids).logits[0, -3:-1].log_softmax(-1)[[0, 1], ids[0, -2:]].sum())
    assert preference(folder, lines[0].comparison()) == pytest.approx(
        (scores[0] - scores[1]).sigmoid().item(), abs=1e-4
    )
    assert report.answers.unreadable == 1 and "reads at most 2,048 tokens" in folder.answers()[2].reason
    assert report.answers.judge == Path(tiny()).name


@torch.no_grad()
@pytest.mark.parametrize(("labels", "label", "template"), [(["reward"], None, CHATML), (["Bad", "Good"], "good", None)])
def test_a_classifier_reads_the_conversation_or_plain_text(tmp_path, labels, label, template):
    name = save_classifier(tmp_path / "classifier", labels, template)
    lines = [*kind_and_rude(1), line(9, "Go away", "Happy", prompt=[user("word " * 200)])]
    folder = results_folder(tmp_path / "results", lines)
    judged(folder, {"kind": "reward_model", "model": name, "label": label})
    model, tokenizer = (
        tf.AutoModelForSequenceClassification.from_pretrained(name),
        tf.AutoTokenizer.from_pretrained(name),
    )

    def score(answer):
        if template:
            return model(
                **tokenizer.apply_chat_template([*lines[0].prompt, assistant(answer)], return_tensors="pt")
            ).logits
        return model(**tokenizer("Question 0?\n\n", answer, return_tensors="pt")).logits.softmax(-1)[0, 1].logit()

    expected = (score(lines[0].tuned) - score(lines[0].start)).sigmoid().item()
    assert preference(folder, lines[0].comparison()) == pytest.approx(expected, abs=1e-5)
    cut = folder.answers()[1]
    assert cut.outcome != "tie" and "only the last 64 tokens" in cut.reason


def test_a_judge_of_the_wrong_kind_or_with_no_trained_head_is_refused(tmp_path, tiny):
    classifier = save_classifier(tmp_path / "classifier", ["Bad", "Good"])
    for settings, words in [
        (
            {"kind": "reward_model", "model": classifier},
            "several labels. Set judge.label to the one you want: Bad, Good",
        ),
        ({"kind": "reward_model", "model": classifier, "label": "fine"}, "no label 'fine'"),
        ({"kind": "reward_model", "model": tiny()}, "not a sequence classifier"),
        ({"kind": "model", "model": classifier}, "reads no rubric"),
    ]:
        with pytest.raises(InputError, match=words):
            check_judge(JudgeSettings(**settings))
    Path(classifier, "model.safetensors").write_bytes(Path(tiny(), "model.safetensors").read_bytes())
    assert json.loads(Path(classifier, "config.json").read_text())["architectures"] == [
        "LlamaForSequenceClassification"
    ]
    with pytest.raises(InputError, match="no trained classifier"):
        judged(
            results_folder(tmp_path / "r", kind_and_rude(1)),
            {"kind": "reward_model", "model": classifier, "label": "Good"},
        )
