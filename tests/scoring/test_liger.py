"""Which layers take Liger's kernels. Plain functions stand in for those, which need a GPU."""

import sys
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from llm_studio.scoring import liger
from tests.scoring.test_scorer import assert_equal_to_stock, branching_batch
from tests.support.engine import rig


@pytest.fixture
def kernels(monkeypatch):
    calls = Counter()

    def norm(inputs, weight, epsilon, offset, casting_mode, in_place):
        calls["norm"] += 1
        return torch.nn.functional.rms_norm(inputs, weight.shape, weight + offset, epsilon)

    def rotate(query, key, cos, sin):
        calls["rotary"] += 1
        turned = (torch.complex(*each.chunk(2, -1)) * torch.complex(cos, sin).chunk(2, -1)[0] for each in (query, key))
        return tuple(torch.cat([each.real, each.imag], -1) for each in turned)

    found = SimpleNamespace(liger_rms_norm=norm, liger_rope=rotate, calls=calls)
    monkeypatch.setitem(sys.modules, "liger_kernel.transformers.functional", found)
    monkeypatch.setattr(liger, "is_available", lambda device: True)
    return found


@pytest.mark.parametrize(("family", "norms"), [("llama", 5), ("qwen3", 9), ("gemma2", 9)])
def test_every_norm_and_rotation_takes_its_kernel_and_gives_it_back(config, kernels, family, norms):
    assert_equal_to_stock(config({"hardware.activation_checkpointing": True}, family), "shared")
    with rig(config(family=family)) as made:
        kernels.calls.clear()
        made.scorer(branching_batch())
        liger.turn_off(made.scorer.model)
        made.scorer(branching_batch())
    assert kernels.calls == {"norm": norms, "rotary": 2}


def test_a_kernel_with_a_wrong_gradient_is_turned_off_with_a_note(config, kernels):
    right = kernels.liger_rope
    kernels.liger_rope = lambda query, key, cos, sin: right(query.detach(), key, cos, sin)
    with rig(config()) as made:
        assert made.notes() == ["Liger's kernels are not used. With them, its gradients differ from the stock model's."]
        assert made.scorer.layout.name == "shared"
