"""Leaner forms of LoRA, gated feed-forward and norm layers: the same mathematics, with fewer copies and saved tensors.

A layer is replaced only when it is of a known kind and gives its own output on random input; others stay stock.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn import functional

from llm_studio.models.expanding import expanded, is_4bit
from llm_studio.models.runtime import autocast
from llm_studio.scoring.products import linear


def fuse(modules: Iterable[Any]) -> None:
    checked: dict[type, bool] = {}
    for module in modules:
        kind = type(module)
        if _is_plain_lora(module):
            _replace(module, _lora)
        elif _is_gated(module):
            if kind not in checked:
                checked[kind] = agrees(module, _gated, _lora_parts(module.gate_proj)[2][0])
            if checked[kind]:
                _replace(module, _gated)
        elif _is_frozen_norm(module) and agrees(module, _norm, module.weight):
            _replace(module, _norm)


def unfuse(model: nn.Module) -> dict[nn.Module, Any]:
    """Returns the forwards that it has taken off."""
    fused = [
        each for each in model.modules() if getattr(vars(each).get("forward"), "func", None) in (_lora, _gated, _norm)
    ]
    return {module: vars(module).pop("forward") for module in fused}


@contextmanager
def unfused(model: nn.Module) -> Iterator[None]:
    forwards = unfuse(model)
    try:
        yield
    finally:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward


def _replace(module: Any, forward: Callable[..., Tensor]) -> None:
    module.forward = partial(forward, module)


@torch.no_grad()
def agrees(module: Any, forward: Callable[..., Tensor], like: Any) -> bool:
    """Whether `forward(module, x)` is the module's own output, for rows of x like the given one."""
    sample = 3 * torch.randn(1, 4, len(like), generator=torch.Generator().manual_seed(0)).to(like)
    tolerance = 1e-4 if like.dtype == torch.float32 else 2e-2
    try:
        with autocast(like.device, like.dtype):
            ours, stock = forward(module, sample), module(sample)
    except (TypeError, RuntimeError):
        return False
    return ours.dtype == stock.dtype and bool((ours - stock).norm() <= tolerance * stock.norm())


def _is_plain_lora(module: Any) -> bool:
    if not isinstance(module, lora.LoraLayer):
        return False
    is_dense = type(module) is lora.Linear and type(module.base_layer) is nn.Linear
    return (
        (is_dense or is_4bit(getattr(module.base_layer, "weight", None)))
        and not module.lora_variant
        and not any(weight.requires_grad for weight in module.base_layer.parameters())
        and isinstance(module.lora_dropout["default"], nn.Identity)
        and module.lora_B["default"].bias is None
    )


def _is_gated(module: Any) -> bool:
    layers = [getattr(module, name, None) for name in ("gate_proj", "up_proj", "down_proj")]
    is_silu = type(getattr(module, "act_fn", None)).__name__ in ("SiLU", "SiLUActivation")
    # A clamp would not show on random input.
    is_clamped = any("limit" in name for name in vars(module))
    return is_silu and not is_clamped and all(map(_is_plain_lora, layers))


def _is_frozen_norm(module: Any) -> bool:
    has_parts = hasattr(module, "variance_epsilon") and getattr(module, "weight", None) is not None
    return type(module).__name__.endswith("RMSNorm") and has_parts and not module.weight.requires_grad


def _lora_parts(layer: Any) -> tuple[Callable[[], Tensor], Tensor | None, Tensor, Tensor]:
    """The frozen weight comes as a function: one in 4 bits is expanded for each product, and never kept."""
    base = layer.base_layer
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight * layer.scaling["default"]
    weight, dtype = base.weight, base.compute_dtype if is_4bit(base.weight) else base.weight.dtype
    bias = None if base.bias is None else base.bias.to(dtype)
    return lambda: expanded(weight).to(dtype), bias, down.to(dtype), up.to(dtype)


def _lora(layer: Any, inputs: Tensor) -> Tensor:
    if layer.disable_adapters:
        return _without_adapter(layer.base_layer, inputs)
    parts = _lora_parts(layer)
    return _Lora.apply(inputs.flatten(0, -2).to(parts[2].dtype), None, *parts).unflatten(0, inputs.shape[:-1])


def _without_adapter(base: Any, inputs: Tensor) -> Tensor:
    if torch.is_grad_enabled() or is_4bit(base.weight):
        return base(inputs)
    return linear(inputs.flatten(0, -2).to(base.weight.dtype), base.weight, base.bias).unflatten(0, inputs.shape[:-1])


def _gated(block: Any, inputs: Tensor) -> Tensor:
    gate, value = block.gate_proj(inputs), block.up_proj(inputs)
    if block.down_proj.disable_adapters:
        return block.down_proj(functional.silu(gate).mul_(value))
    output = _Lora.apply(value.flatten(0, -2), gate.flatten(0, -2), *_lora_parts(block.down_proj))
    return output.unflatten(0, inputs.shape[:-1])


def _norm(layer: Any, inputs: Tensor) -> Tensor:
    return _Norm.apply(inputs, layer.weight, layer.variance_epsilon)


class _Lora(torch.autograd.Function):
    """`x W' + (x down') up'`, where x is `value`, or `silu(gate) * value`, which is recomputed rather than saved."""

    @staticmethod
    def forward(
        ctx: Any,
        value: Tensor,
        gate: Tensor | None,
        frozen: Callable[[], Tensor],
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
    ) -> Tensor:
        inputs = value if gate is None else functional.silu(gate).mul_(value)
        low = inputs @ down.T
        ctx.save_for_backward(value, gate, down, up, low)
        ctx.frozen = frozen
        return linear(inputs, frozen(), bias).addmm_(low, up.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, None, Tensor, Tensor]:
        value, gate, down, up, low = ctx.saved_tensors
        d_low, d_up = gradient @ up, (low.T @ gradient).T
        if gate is None:
            d_value = linear(gradient, ctx.frozen().T).addmm_(d_low, down) if ctx.needs_input_grad[0] else None
            return d_value, None, None, None, d_low.T @ value, d_up
        d_inputs, opened = linear(gradient, ctx.frozen().T).addmm_(d_low, down), functional.silu(gate)
        d_value = d_inputs * opened
        d_gate = torch.ops.aten.silu_backward(d_inputs.mul_(value), gate)
        return d_value, d_gate, None, None, d_low.T @ opened.mul_(value), d_up


class _Norm(torch.autograd.Function):
    """Casts are made once and by hand: an operation on mixed types makes a hidden copy each time."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        wide = inputs.to(torch.float32, copy=True)
        size = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
        inverse = size.square_().div_(inputs.shape[-1]).add_(epsilon).rsqrt_()
        ctx.save_for_backward(inputs, weight, inverse)
        return wide.mul_(inverse).to(inputs.dtype).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        inputs, weight, inverse = ctx.saved_tensors
        scaled, wide = (gradient * weight).float(), inputs.float()
        along = (scaled * wide).mean(-1, keepdim=True).mul_(inverse.square())
        return scaled.addcmul_(wide, along, value=-1).mul_(inverse).to(inputs.dtype), None, None
