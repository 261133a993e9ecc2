"""Liger's Triton kernels for norms and rotary positions: one kernel each, where ours and the model's take six or more.

A layer takes one only when that gives its own output on random input. Liger's head and feed-forward layers are not
used: ours form no gradient for frozen weights, and share their products with the adapter.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from llm_studio.scoring.fused import agrees

_ROTARY = "apply_rotary_pos_emb"
_NORM_FORMS: tuple[dict[str, Any], ...] = (
    {"offset": 0.0, "casting_mode": "llama"},
    {"offset": 1.0, "casting_mode": "gemma"},
)


class _Replacement(partial[Any]):
    """A module's forward, which remembers the one whose place it took."""

    earlier: Callable[..., Any] | None = None


def is_available(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("liger_kernel") is not None


def turn_on(modules: Iterable[nn.Module]) -> None:
    kernels = import_module("liger_kernel.transformers.functional")
    for module in modules:
        if forward := _norm_for(module, kernels) or _attention_for(module, kernels):
            replacement = _Replacement(forward, module)
            replacement.earlier = vars(module).get("forward")
            vars(module)["forward"] = replacement


def turn_off(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(replacement := vars(module).get("forward"), _Replacement):
            del vars(module)["forward"]
            if replacement.earlier:
                vars(module)["forward"] = replacement.earlier


def _norm_for(module: Any, kernels: Any) -> Callable[..., Tensor] | None:
    if not type(module).__name__.endswith("RMSNorm") or getattr(module, "weight", None) is None:
        return None
    epsilon = getattr(module, "variance_epsilon", None) or getattr(module, "eps", None)

    def norm(layer: Any, inputs: Tensor, **form: Any) -> Tensor:
        return kernels.liger_rms_norm(inputs, layer.weight, epsilon, in_place=False, **form)

    forwards = (partial(norm, **form) for form in _NORM_FORMS)
    return next((each for each in forwards if epsilon and agrees(module, each, module.weight)), None)


def _attention_for(module: Any, kernels: Any) -> Callable[..., Any] | None:
    """The layer's own forward, during which its family's rotary function is Liger's. Other models keep theirs."""
    own = inspect.unwrap(type(module).forward)
    if not (_ROTARY in own.__code__.co_names and hasattr(module, "head_dim")):
        return None
    names = own.__globals__
    if not _rotates_alike(names[_ROTARY], kernels.liger_rope, module.head_dim, next(module.parameters()).device):
        return None

    def attend(layer: Any, *arguments: Any, **options: Any) -> Any:
        stock, names[_ROTARY] = names[_ROTARY], kernels.liger_rope
        try:
            return type(layer).forward(layer, *arguments, **options)
        finally:
            names[_ROTARY] = stock

    return attend


@torch.no_grad()
def _rotates_alike(own: Callable[..., Any], kernel: Callable[..., Any], width: int, device: torch.device) -> bool:
    """Families differ in which entries of a head they pair."""
    noise = torch.Generator().manual_seed(0)
    query, key = torch.randn(2, 1, 2, 3, width, generator=noise).to(device)
    angles = torch.randn(1, 3, width // 2, generator=noise).repeat(1, 1, 2).to(device)
    try:
        expected = torch.stack(own(query, key, angles.cos(), angles.sin()))
    except (TypeError, RuntimeError):
        return False
    return torch.allclose(torch.stack(kernel(query, key, angles.cos(), angles.sin())), expected, atol=1e-4)
