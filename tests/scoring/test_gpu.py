"""`make test-gpu`. These need no network."""

import pytest
import torch

from llm_studio.records.verification import verification
from tests.scoring.test_scorer import assert_equal_to_stock
from tests.support.engine import assert_same_gradient, rig, train
from tests.support.tables import pairs, write_csv

pytestmark = pytest.mark.gpu
CUDA = {"hardware.device": "cuda"}


@pytest.mark.parametrize("family", ["llama", "qwen3", "mistral", "gemma2", "granite", "mixtral", "gpt2"])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_scores_and_gradients_equal_the_stock_models(config, family, checkpointing):
    assert_equal_to_stock(config(CUDA | {"hardware.activation_checkpointing": checkpointing}, family), "shared", 1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("quantization", ["none", "nf4", "int8"])
def test_half_precision_and_qlora_learn_and_export(config, tmp_path, precision, quantization):
    changes = {"hardware.precision": precision, "model.quantization": quantization, "training.max_steps": 10}
    run = train(config(CUDA | changes, "wide"), tmp_path / "run")
    assert (run.facts().layout, run.report().verdict, verification(run.weights()).passed) == (
        "shared",
        "better",
        True,
    )


def test_a_step_that_runs_out_of_memory_is_redone_with_the_same_result(config, tmp_path):
    table = write_csv(tmp_path / "t.csv", [row | {"prompt": row["prompt"] + " word" * 900} for row in pairs(64)])
    with rig(
        config(CUDA | {"data.train": str(table), "hardware.micro_batch_tokens": 100_000}, "wide"), units=40
    ) as made:
        torch.cuda.reset_peak_memory_stats()
        expected = made.step()[1]
        allowed = (torch.cuda.memory_allocated() + torch.cuda.max_memory_allocated()) / 2
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
        try:
            assert_same_gradient(made.step()[1], expected, 1e-3)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert "ran out of memory" in made.notes()[0]
