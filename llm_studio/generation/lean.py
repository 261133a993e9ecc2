"""Linear and LoRA layers for a few rows at a time and no gradients. Layers of any other kind stay as they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

from llm_studio.scoring.fused import unfused

_FEW_ROWS = 128


@contextmanager
def lean_layers(model: nn.Module) -> Iterator[None]:
    """They follow the adapter that is active on entering."""
    with unfused(model):
        # A forward of a module's own is someone's hook.
        modules = [module for module in model.modules() if "forward" not in vars(module)]
        forwards = {module: forward for module in modules if (forward := _lean_forward(module))}
        try:
            for module, forward in forwards.items():
                vars(module)["forward"] = forward
            yield
        finally:
            for module in forwards:
                vars(module).pop("forward", None)


def _lean_forward(module: nn.Module) -> partial[Tensor] | None:
    if type(module) is nn.Linear:
        return partial(_linear, module.weight, module.bias)
    return _lora_forward(module) if _is_plain_lora(module) else None


def _is_plain_lora(module: Any) -> bool:
    if type(module) is not lora.Linear or type(module.base_layer) is not nn.Linear:
        return False
    if module.lora_variant or module.merged or module.disable_adapters or len(module.active_adapters) != 1:
        return False
    name = module.active_adapters[0]
    return name in module.lora_B and module.lora_B[name].bias is None


def _lora_forward(layer: Any) -> partial[Tensor]:
    name, base = layer.active_adapters[0], layer.base_layer
    down = layer.lora_A[name].weight.detach().to(base.weight.dtype)
    up = (layer.lora_B[name].weight.detach() * layer.scaling[name]).to(base.weight.dtype)
    return partial(_lora, base.weight, base.bias, down, up)


def _lora(weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, inputs: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    return torch.addmm(_linear(weight, bias, rows), rows @ down.T, up.T).view(*inputs.shape[:-1], -1)


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    """For a few rows in fp32 on a CPU, `W x'` is up to twice as fast as `x W'`, most of all in whole blocks of 8."""
    count = inputs.numel() // inputs.shape[-1]
    if not (inputs.is_cpu and inputs.dtype == torch.float32 and 0 < count <= _FEW_ROWS):
        return nn.functional.linear(inputs, weight, bias)
    rows = inputs.reshape(count, -1)
    if count > 8 and count % 8:
        rows = nn.functional.pad(rows, (0, 0, 0, -count % 8))
    product = (weight @ rows.T).T[:count].contiguous()
    return (product if bias is None else product.add_(bias)).view(*inputs.shape[:-1], -1)
