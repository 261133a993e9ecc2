"""The GPU's attention, with a plain implementation in place of the kernel; and the ways that take over from it."""

import pytest
import torch

from llm_studio.scoring import attention, varlen
from llm_studio.scoring.packing import pack
from tests.scoring.test_scorer import assert_equal_to_stock, branching_batch
from tests.support.engine import rig
from tests.support.flash import flash_on_the_cpu


@pytest.mark.parametrize(
    ("family", "checkpointing"),
    [("llama", False), ("llama", True), ("mistral", False), ("granite", False), ("gpt2", False)],
)
def test_the_one_call_gives_the_stock_models_scores_and_gradients(config, family, checkpointing):
    with flash_on_the_cpu():
        settings = config({"hardware.activation_checkpointing": checkpointing}, family)
        assert assert_equal_to_stock(settings, "shared") == "varlen"


def test_layers_with_and_without_a_window_take_it_in_one_model(settings_for):
    with flash_on_the_cpu():
        assert assert_equal_to_stock(settings_for("gemma4_e"), "shared", 1e-3) == "varlen"


def test_it_is_one_call_a_layer_and_keeps_each_key_once_with_its_own_heads(config):
    kept = []
    with flash_on_the_cpu() as calls, rig(config()) as made:
        calls.clear()
        with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each.shape) or each, lambda each: each):
            made.scorer(branching_batch())
    packed = pack(branching_batch(), torch.device("cpu"))
    gathered, distinct = len(packed.tree.paths), packed.ids.numel()
    assert calls == [(gathered, 2, 8)] * 2 and gathered > 2 * distinct
    assert kept.count((distinct, 2, 8)) == 4 and not [shape for shape in kept if gathered in shape]


@pytest.mark.parametrize(
    ("family", "precision", "has_kernel", "reason", "taken"),
    [
        ("llama", "fp32", False, "older than Ampere", "sdpa by branch"),
        ("mistral", "fp32", True, "precision is fp32", "sdpa by branch"),
        ("gemma2", "fp32", True, "soft-caps or attention sinks", "eager by branch"),
    ],
)
def test_what_the_kernel_does_not_take_falls_back_with_the_same_result_and_says_so(
    config, monkeypatch, family, precision, has_kernel, reason, taken
):
    monkeypatch.setattr(attention, "BACK_ENDS", (attention.SDPA, attention.EAGER))
    monkeypatch.setattr(attention, "QUERY_BLOCK", 16)
    settings = config({"hardware.precision": precision}, family)
    assert assert_equal_to_stock(settings, "shared") == taken
    monkeypatch.setattr(varlen, "is_offered", lambda device: True)
    monkeypatch.setattr(varlen, "has_kernel", lambda device: has_kernel)
    with rig(settings) as made:
        (note,) = made.notes()
        assert reason in note and (made.facts().layout, made.facts().attention) == ("shared", taken)


def wrong_gradient(monkeypatch):
    monkeypatch.setattr(varlen, "_summed", lambda gradients, paths, like: torch.zeros_like(like))


def wrong_window(monkeypatch):
    right = varlen.varlen_attention
    monkeypatch.setattr(varlen, "varlen_attention", lambda *most: right(*most[:-1], most[-1] and most[-1] + 1))


def missing_kernel(monkeypatch):
    monkeypatch.setattr(varlen, "varlen_attn", lambda *_, **__: torch.ops.aten.not_built)


@pytest.mark.parametrize(
    ("spoil", "precision", "reason"),
    [
        (wrong_gradient, "fp32", "gradients differ"),
        (wrong_gradient, "bf16", "gradients differ"),
        (wrong_window, "fp32", "scores differ"),
        (missing_kernel, "fp32", "AttributeError"),
    ],
)
def test_a_kernel_that_differs_or_raises_is_turned_off_alone(config, monkeypatch, spoil, precision, reason):
    spoil(monkeypatch)
    with flash_on_the_cpu(), rig(config({"hardware.precision": precision}, "mistral")) as made:
        (note,) = made.notes()
        assert "a call for each branch" in note and reason in note
        assert (made.facts().layout, made.facts().attention) == ("shared", "sdpa by branch")
