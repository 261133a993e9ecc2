"""Faster forward functions for Linear, LoRA and RMSNorm layers at the small batches of decoding, without gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, TypeGuard

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from llm_studio.models.device import free_memory
from llm_studio.scoring.fused import disable_fused_layers, is_rms_norm, matches_module

_PACKED_SHARE = 0.25  # Of the free memory, at most, for the packed copy of the weights.
_PACKING_NEEDS = {torch.float32: "avx2", torch.bfloat16: "avx512_bf16"}

Forward = Callable[[Tensor], Tensor]
_patched: set[nn.Module] = set()


@contextmanager
def fast_layers(model: nn.Module) -> Iterator[None]:
    """Patches the model's plain layers, for the adapter that is active on entry. Inside itself, it does nothing."""
    if model in _patched:
        yield
        return
    with disable_fused_layers(model):
        # A module with an instance-level `forward` has been patched by another library.
        forwards = _build_forwards([module for module in model.modules() if "forward" not in vars(module)])
        try:
            for module, forward in forwards.items():
                vars(module)["forward"] = forward
            _patched.add(model)
            yield
        finally:
            _patched.discard(model)
            for module in forwards:
                vars(module).pop("forward", None)


def _build_forwards(modules: list[nn.Module]) -> dict[nn.Module, Forward]:
    norms = filter(_is_plain_rms_norm, modules)
    forwards: dict[nn.Module, Forward] = {norm: partial(_rms_norm, norm) for norm in norms}
    linears = dict.fromkeys(filter(_is_unsharded_linear, modules))
    is_packed = _should_pack([layer.weight for layer in linears])
    for layer in filter(_is_plain_lora, modules):
        if layer.base_layer in linears:
            forwards[layer] = _lora_forward(layer, is_packed)
            for part in layer.modules():
                linears.pop(part, None)
    return forwards | {layer: _linear_forward(layer.weight, layer.bias, is_packed) for layer in linears}


def _is_unsharded_linear(module: nn.Module) -> TypeGuard[nn.Linear]:
    return type(module) is nn.Linear and not isinstance(module.weight, DTensor)


def _is_plain_lora(module: Any) -> TypeGuard[Any]:
    if type(module) is not lora.Linear:
        return False
    if module.lora_variant or module.merged or module.disable_adapters or len(module.active_adapters) != 1:
        return False
    name = module.active_adapters[0]
    return name in module.lora_B and module.lora_B[name].bias is None


def _is_plain_rms_norm(module: Any) -> bool:
    is_unsharded = is_rms_norm(module) and type(module.weight) is nn.Parameter
    return is_unsharded and matches_module(module, _rms_norm, module.weight)


def _should_pack(weights: list[Tensor]) -> bool:
    """Returns whether to copy the weights into oneDNN's layout, which halves the time of a CPU's small matmuls."""
    cpu = torch.cpu.get_capabilities()
    is_supported = all(each.is_cpu and cpu.get(_PACKING_NEEDS.get(each.dtype, "")) for each in weights)
    return is_supported and sum(each.nbytes for each in weights) <= _PACKED_SHARE * free_memory(torch.device("cpu"))


def _linear_forward(weight: Tensor, bias: Tensor | None, is_packed: bool) -> Forward:
    if not is_packed:
        return partial(nn.functional.linear, weight=weight, bias=bias)
    return partial(_packed_linear, torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 16), bias)


def _lora_forward(layer: Any, is_packed: bool) -> Forward:
    name, weight, bias = layer.active_adapters[0], layer.base_layer.weight.detach(), layer.base_layer.bias
    dtype = torch.float32 if weight.is_cpu else weight.dtype  # A CPU's tiny matmuls are faster in fp32.
    lora_a = layer.lora_A[name].weight.detach().to(dtype)
    lora_b = (layer.lora_B[name].weight.detach() * layer.scaling[name]).to(dtype)
    if is_packed and weight.dtype == torch.float32:  # In 16 bits, merging would round a small update away.
        return _linear_forward(weight.clone().addmm_(lora_b, lora_a), bias, is_packed)
    forward = _cpu_lora if weight.is_cpu else _lora
    return partial(forward, _linear_forward(weight, bias, is_packed), lora_a.T, lora_b.T.contiguous())


def _lora(base: Forward, lora_a: Tensor, lora_b: Tensor, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    return torch.addmm(base(rows), rows @ lora_a, lora_b).unflatten(0, inputs.shape[:-1])


def _cpu_lora(base: Forward, lora_a: Tensor, lora_b: Tensor, inputs: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        update = inputs.float() @ lora_a @ lora_b
    return base(inputs).add_(update)


def _packed_linear(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs.to(packed.dtype), packed, bias, "none", [], "")


def _rms_norm(layer: Any, inputs: Tensor) -> Tensor:
    with torch.autocast("cuda", enabled=False) if inputs.is_cuda else nullcontext():  # It would return fp32.
        return torch.rms_norm(inputs, layer.weight.shape, layer.weight, layer.variance_epsilon)
