import pytest
import torch

from llm_studio import InputError, RunError
from llm_studio.models.runtime import DistributedRuntime
from llm_studio.models.trainable_model import unwrap_model
from tests.support.engine import assert_same_gradient, prepared_run, train
from tests.support.tables import pairs, write_csv


def inject_oom(prepared, is_too_large):
    """Makes the real allocator fail in the last layer, after earlier work has been done, if a pass is too large."""

    def hook(_, arguments):
        if is_too_large(arguments[0].shape[1]):
            torch.empty(2**58, dtype=torch.uint8, device=arguments[0].device)

    unwrap_model(prepared.scorer.model).model.layers[-1].register_forward_pre_hook(hook)


@pytest.mark.parametrize("name", ["dpo", "kto"])
def test_the_budget_is_lowered_then_checkpointing_turned_on_with_the_same_result(config, name):
    with prepared_run(config({"objective": name})) as prepared:
        expected, expected_gradient = prepared.step()
        inject_oom(
            prepared, lambda tokens: tokens > 45 or (torch.is_grad_enabled() and not prepared.budget.checkpointing)
        )
        actual, gradient = prepared.step()
        assert "micro-batch size is now" in prepared.notes()[0] and "checkpointing is now on" in prepared.notes()[-1]
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert_same_gradient(gradient, expected_gradient)


def test_an_example_that_cannot_fit_says_what_would_help(config):
    with prepared_run(config()) as prepared:
        inject_oom(prepared, lambda tokens: True)
        with pytest.raises(RunError, match=r"does not fit.*data\.max_length.*nf4"):
            prepared.step()


def test_the_budget_follows_the_free_memory(config, tmp_path, monkeypatch):
    settings = config(
        {
            "data.train": str(
                write_csv(tmp_path / "t.csv", [row | {"prompt": row["prompt"] + " word" * 400} for row in pairs(4)])
            )
        }
    )
    ample = train(settings, tmp_path / "roomy").metadata()
    monkeypatch.setattr(DistributedRuntime, "free_memory", lambda self: 1_000_000)
    tight = train(settings, tmp_path / "tight").metadata()
    assert tight.micro_batch_tokens < ample.micro_batch_tokens and ample.expected_memory > 0
    assert "Gradient checkpointing is on" in tight.notes[-1]


def test_offloading_is_refused_on_a_cpu_and_changes_no_gradient(config, monkeypatch):
    with (
        pytest.raises(InputError, match="Offloading needs a GPU"),
        prepared_run(config({"hardware.activation_offloading": True})),
    ):
        pass
    with prepared_run(config()) as plain:
        _, expected = plain.step()
    monkeypatch.setattr("llm_studio.scoring.budget.HOST_MEMORY_DEVICES", ())
    monkeypatch.setattr("torch.cpu.is_available", lambda: False)  # Or else it would pin memory.
    with prepared_run(config({"hardware.activation_offloading": True})) as run:
        assert run.budget.offloading
        assert_same_gradient(run.step()[1], expected)
