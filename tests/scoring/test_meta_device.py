"""A GPU's training step on the meta device, at the sizes of Llama 3.1 8B."""

import sys
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers as tf

from llm_studio.encoding.tokens import TokenSequence, as_token_ids
from llm_studio.models.hardware import Gpu, Machine
from llm_studio.models.loader import ModelLoader
from llm_studio.models.rank_sync import RankSync
from llm_studio.models.ref import ModelRef
from llm_studio.models.runtime import DistributedRuntime
from llm_studio.models.trainable_model import make_trainable
from llm_studio.scoring import fused, varlen
from llm_studio.scoring.budget import TokenBudget
from llm_studio.scoring.engine import ScoringEngine
from llm_studio.scoring.examples import EncodedExample, get_sequences
from llm_studio.scoring.fast_paths import FAST_PATHS, LIGER_KERNELS
from llm_studio.scoring.score_table import ScoreRow
from llm_studio.scoring.scorer import LogProbScorer
from llm_studio.settings.loading import load_config
from llm_studio.training.memory_estimate import OVERHEAD_BYTES, estimate_memory, estimate_min_bytes
from llm_studio.training.survey import survey_model
from llm_studio.training.train_step import StepRunner
from tests.support.tracking import OpTracker

LLAMA_8B = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
META, GB = torch.device("meta"), 10**9


@pytest.fixture(autouse=True)
def as_a_gpu(monkeypatch):
    monkeypatch.setattr(varlen, "has_kernel", lambda device: True)
    monkeypatch.setattr(fused, "matches_module", lambda *_: True)  # There are no values to compare.
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda weight: None)
    monkeypatch.setattr("bitsandbytes.functional.name2qmap", {})  # It would keep a table on the meta device.
    monkeypatch.setattr(DistributedRuntime, "free_memory", lambda self: 1000 * GB)
    monkeypatch.setattr(torch.cpu, "is_available", lambda: False)  # Or else offloading would pin memory.
    monkeypatch.setattr(DistributedRuntime, "used_memory", lambda self: 0)


def build_runner(folder, pairs, *changes, layers=32, add_note=pytest.fail):
    tf.LlamaConfig(**LLAMA_8B, num_hidden_layers=layers, dtype="bfloat16").save_pretrained(folder)
    config = load_config({"model": {"name": str(folder)}, "data": {"train": "any"}}, changes)
    source = ModelLoader.from_ref(ModelRef.from_settings(config.model))
    model = source.build_meta_model().to(torch.bfloat16 if config.lora else torch.float32)
    if config.model.quantization == "nf4":
        quantize(model)
    with META:
        model = make_trainable(config, source, model)
    scorer = LogProbScorer(model, SimpleNamespace(kind="decoder"))
    for path in (path for path in FAST_PATHS if path is not LIGER_KERNELS):
        path.enable(scorer, model.modules())
    runtime = DistributedRuntime(SimpleNamespace(num_processes=1, process_index=0), META, "bf16", RankSync())
    engine = ScoringEngine(scorer, runtime, TokenBudget(scorer, runtime, config.hardware, add_note))
    ref_scores = {tokens.digest: ScoreRow(-1.0, 0.0, 0.0) for tokens in get_sequences(pairs, with_mismatched=True)}
    return StepRunner(config, engine, ref_scores)


def quantize(model):
    from bitsandbytes.functional import quantize_4bit
    from bitsandbytes.nn import Linear4bit, Params4bit

    for name, layer in list(model.model.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            packed, state = quantize_4bit(layer.weight.data, quant_type="nf4", compress_statistics=True)
            small = Linear4bit(layer.in_features, layer.out_features, False, torch.bfloat16, device=META)
            small.weight = Params4bit(packed, False, state, quant_type="nf4", bnb_quantized=True)
            model.model.set_submodule(name, small)
    model.is_loaded_in_4bit = model.is_quantized = True


def linear_in_bf16(inputs, weight, bias=None, linear=torch.nn.functional.linear):
    """What autocast does to the layers of a model that is trained in fp32. torch has none for the meta device."""
    return linear(inputs.bfloat16(), weight.bfloat16(), bias)


def make_optimizer_state(runner):
    for weight in runner.weights.values():
        weight.grad = torch.zeros_like(weight)
    runner.optimizer.step()


def random_examples(count, prompt, answer, system=0, *, labelled=False):
    generator = np.random.default_rng(0)
    system_ids = generator.integers(100_000, size=system)
    examples = []
    for number in range(count):
        prompt_ids = as_token_ids(np.concatenate([system_ids, generator.integers(100_000, size=prompt)]))
        chosen, other = (
            TokenSequence(prompt_ids, as_token_ids(generator.integers(100_000, size=answer))) for _ in range(2)
        )
        sequences = (chosen, other) if not labelled else (chosen, None, other) if number % 2 else (None, chosen, other)
        examples.append(EncodedExample(str(number), str(number), (number,), *sequences))
    return examples


@pytest.mark.parametrize("change", ["objective=dpo", "objective=kto", "model.quantization=nf4"])
def test_a_step_is_one_attention_call_a_layer_and_its_work_does_not_grow_with_the_pairs(tmp_path, change):
    pairs = random_examples(64, 40, 30, labelled="kto" in change)
    runner = build_runner(tmp_path, pairs, change, layers=32 if "dpo" in change else 2)
    make_optimizer_state(runner)
    with OpTracker() as few:
        runner.train_step(2, pairs[:4], 1e-4)
    with OpTracker() as many:
        runner.train_step(3, pairs, 1e-4)
    layers, passes = runner.scorer.model.config.num_hidden_layers, many.calls["torch_attn::_varlen_attn"]
    assert passes == layers == many.calls["torch_attn::_varlen_attn_backward"]
    assert many.calls == few.calls and not many.mixed_device_ops
    assert many.host_syncs == few.host_syncs <= 3


def test_more_micro_batches_take_no_more_host_syncs(tmp_path):
    pairs = random_examples(12, 40, 30)
    runner = build_runner(tmp_path, pairs, "hardware.micro_batch_tokens=100", layers=2)
    with OpTracker() as step:
        runner.train_step(1, pairs, 1e-4)
    with OpTracker() as evaluation:
        runner.engine.score_all(get_sequences(pairs, with_mismatched=True))
    assert step.calls["torch_attn::_varlen_attn"] == 12 * 2 and (step.host_syncs, evaluation.host_syncs) == (2, 1)


WORKLOADS = {"short pairs": (64, 60, 60), "long prompts": (4, 3000, 100), "a long system text": (8, 30, 60, 2000)}


def expected_and_tracked(runner, pairs):
    """Returns the expected and the tracked peak of a step that has the optimizer's state, as all but the first do."""
    with OpTracker(), patch.object(TokenBudget, "_time_pass"):
        expected = runner.budget.calibrate(pairs, pairs, 1).peak_bytes
    with OpTracker() as tracker:
        make_optimizer_state(runner)
        runner.train_step(2, pairs, 1e-4)
    return expected, tracker.peak


@pytest.mark.parametrize(("checkpointing", "layers"), [(False, 32), (True, 4)])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_expected_memory_is_within_a_fifth_of_the_tracked_peak(tmp_path, workload, checkpointing, layers):
    """With few layers, one layer's temporary tensors are the largest part of the peak."""
    pairs = random_examples(*WORKLOADS[workload])
    runner = build_runner(tmp_path, pairs, f"hardware.activation_checkpointing={checkpointing}", layers=layers)
    expected, tracked = expected_and_tracked(runner, pairs)
    assert expected == pytest.approx(tracked, rel=0.2)


def test_qlora_on_pairs_of_2048_tokens_is_planned_within_12_gb_and_takes_no_more(tmp_path):
    pair = random_examples(1, 1, 2047)
    runner = build_runner(
        tmp_path, pair, "model.quantization=nf4", "data.max_length=2048", "hardware.activation_checkpointing=true"
    )
    planned = estimate_min_bytes(
        runner.config, survey_model(ModelRef(base=str(tmp_path))), "nf4", runner.config.data.max_length, on_gpu=True
    )
    _, tracked = expected_and_tracked(runner, pair)
    assert planned <= 12 * GB
    assert planned - OVERHEAD_BYTES == pytest.approx(loaded_bytes(runner) + tracked, rel=0.1)


def loaded_bytes(runner):
    states = [state for weight in runner.scorer.parameters() if (state := getattr(weight, "quant_state", None))]
    return sum(tensor.nbytes for tensor in (*runner.scorer.parameters(), *(state.absmax for state in states)))


CHECKPOINTS, OFFLOADS = "hardware.activation_checkpointing=true", "hardware.activation_offloading=true"


@pytest.mark.parametrize("changes", [[CHECKPOINTS], [OFFLOADS], [CHECKPOINTS, "lora=null"]], ids=" ".join)
@pytest.mark.parametrize("prompt", [512, 24_064])
def test_at_24576_tokens_the_expected_memory_is_within_a_fifth(tmp_path, monkeypatch, prompt, changes):
    monkeypatch.setattr(torch.nn.functional, "linear", linear_in_bf16)
    pairs = random_examples(2, prompt, 24_576 - prompt)  # The second pass has the first one's gradients to keep.
    expected, tracked = expected_and_tracked(build_runner(tmp_path, pairs, *changes, layers=4), pairs)
    assert expected == pytest.approx(tracked, rel=0.2)


@pytest.mark.parametrize("has_varlen", [True, False], ids=["varlen", "sdpa"])
def test_no_memory_grows_with_the_square_of_the_length(tmp_path, monkeypatch, has_varlen):
    """Each 8,192 tokens add the same. A mask of one byte for each two tokens would add 0.27 GB more each time."""
    monkeypatch.setattr(varlen, "has_kernel", lambda device: has_varlen)
    peaks = []
    for length in (8192, 16_384, 24_576):
        pair = random_examples(1, length // 2, length // 2)
        peaks.append(expected_and_tracked(build_runner(tmp_path, pair, CHECKPOINTS, layers=1), pair)[1])
    assert peaks[2] - peaks[1] == pytest.approx(peaks[1] - peaks[0], rel=0.01)


def test_qlora_on_a_pair_of_16384_tokens_offloads_by_itself_and_stays_within_24_gb(tmp_path, monkeypatch):
    pair, notes = random_examples(1, 1, 16_383), []
    runner = build_runner(tmp_path, pair, "model.quantization=nf4", "data.max_length=16384", add_note=notes.append)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=32 * GB))
    plan = estimate_memory(
        runner.config,
        survey_model(ModelRef(base=str(tmp_path))),
        {},
        Machine.local([Gpu(0, "GPU-0", "A card", 24 * GB)]),
    )
    monkeypatch.setattr(DistributedRuntime, "free_memory", lambda self: 24 * GB - OVERHEAD_BYTES - loaded_bytes(runner))
    _, tracked = expected_and_tracked(runner, pair)
    assert plan.fits and "offloaded to 8.0 GiB of the host's memory" in plan.message and "offloaded" in notes[-1]
    assert plan.needed_bytes - OVERHEAD_BYTES == pytest.approx(loaded_bytes(runner) + tracked, rel=0.1)
