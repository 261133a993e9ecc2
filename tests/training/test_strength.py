import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from llm_studio import InputError
from llm_studio.records.verification import load_verification
from llm_studio.training.strength import scaled_copy
from tests.support.engine import train
from tests.support.processes import ask, cli, reply_to

IDS = torch.tensor([[5, 9, 14, 3, 20, 7]])


def load(base, adapter=None, scale=1.0):
    """Returns the model as plain peft loads it, with peft's own scale changed."""
    model = AutoModelForCausalLM.from_pretrained(base)
    model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.scale_layer(scale)
    return model.eval().requires_grad_(False)


def test_each_strength_is_evaluated_with_its_kl_and_is_served_and_exported_as_any_run(two_runs, tiny, tmp_path):
    half, whole = two_runs.strengths.start(2, [0.5, 1])
    two_runs.experiments.wait(whole.id, 200)
    assert [each.id for each in two_runs.strengths.start(2, [0.5])] == [half.id] and two_runs.experiments.count() == 2
    results, source = two_runs.strengths.list(2), two_runs.run_folder(2)
    assert [(each["strength"], each["status"], each["measure"]) for each in results] == [
        (0.5, "finished", "pass_rate"),
        (1, "finished", "pass_rate"),
    ]
    assert [each["tuned"] for each in two_runs.results.answers(whole.id)] == [each.tuned for each in source.answers()]
    assert 0 < results[0]["kl"] < results[1]["kl"]

    tokenizer, answers = AutoTokenizer.from_pretrained(source.path / "adapter"), two_runs.run_folder(half.id).answers()
    scaled, base, sums = load(tiny(), source.path / "adapter", 0.5), load(tiny()), []
    for answer in answers:
        prompt = tokenizer.apply_chat_template(
            answer.prompt, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        written = tokenizer(answer.tuned, add_special_tokens=False, return_tensors="pt")["input_ids"][:, :8]
        ids, start = torch.cat([prompt["input_ids"], written], dim=1), prompt["input_ids"].shape[1]
        after, before = (model(ids).logits[0, start - 1 : -1].log_softmax(-1) for model in (scaled, base))
        sums.append((after.exp() * (after - before)).sum().item())
    assert results[0]["kl"] == pytest.approx(sum(sums) / len(sums), rel=1e-3)

    served = ask(two_runs, two_runs.serving.experiment_model(half.id), 8, answers[0].prompt[-1]["content"])
    assert reply_to(served).text.strip() == answers[0].tuned
    cli("export", 2, "--strength", 0.5, "--output", tmp_path / "adapter")
    assert torch.allclose(load(tiny(), tmp_path / "adapter")(IDS).logits, scaled(IDS).logits, atol=1e-5)
    assert "strength of 0.5" in (card := (tmp_path / "adapter/README.md").read_text()) and "not evaluated" not in card

    two_runs.results.set_rules(2, [])
    assert two_runs.strengths.list(2) == []
    two_runs.experiments.delete(2)
    assert [each.id for each in two_runs.experiments.list(include_unlisted=True)] == [1]


def test_a_run_folder_is_exported_at_any_strength_and_stays_as_it_was(trained, tiny, tmp_path):
    run = trained.run_folder(1)
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    cli("export", run.path, "--strength", 1.5, "--format", "merged", "--output", tmp_path / "merged")
    expected = load(tiny(), run.path / "adapter", 1.5)(IDS).logits
    assert torch.allclose(load(tmp_path / "merged")(IDS).logits, expected, atol=1e-5)
    assert not torch.allclose(load(tiny(), run.path / "adapter")(IDS).logits, expected, atol=1e-3)
    assert (
        load_verification(tmp_path / "merged").passed and "not evaluated" in (tmp_path / "merged/README.md").read_text()
    )
    assert {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()} == before
    for strength in (0, -1, float("nan"), 9):
        with pytest.raises(InputError, match="above 0"):
            trained.strengths.start(1, [strength])


@pytest.mark.parametrize("is_continued", [True, False])
def test_a_strength_near_0_is_the_start_for_a_continued_adapter_and_for_dora(
    trained, train_config, tiny, tmp_path, is_continued
):
    earlier = trained.run_folder(1).require_weights() if is_continued else None
    changes = {"model.adapter": str(earlier)} if is_continued else {"lora.dora": True}
    run = train(train_config(changes | {"objective": "sft", "data.validation_fraction": 0}), tmp_path / "run")
    start, tuned = (load(tiny(), adapter)(IDS).logits for adapter in (earlier, run.require_weights()))
    with scaled_copy(run, 0.001) as scaled:
        assert (load(tiny(), scaled.require_weights())(IDS).logits - start).norm() < 0.01 * (tuned - start).norm()
