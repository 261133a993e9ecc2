"""A model whose layers are divided among the processes, with torch's FSDP2. None of them ever holds all of it.

An adapter is small, so every process has the whole of it. So it has the frozen embeddings, final norm and head, which
every pass needs at both ends. When those are trained they are sharded too, as the root unit.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from llm_studio.errors import InputError
from llm_studio.models.parts import blocks
from llm_studio.models.pretrained import DTYPES, Pretrained
from llm_studio.models.runtime import Runtime
from llm_studio.models.saved_adapters import with_adapter
from llm_studio.models.streaming import stream_weights


def load_sharded(source: Pretrained, runtime: Runtime, finish: Callable[[Any], Any], *, trains_all: bool) -> Any:
    """`finish` adds the adapter, or says which weights are trained. It uses no collective."""
    if source.quantization != "none":  # A reference model may be stored so.
        raise InputError(f"{source.ref.base} is in {source.quantization}, which hardware.sharding fsdp does not take.")
    if trains_all and runtime.precision == "fp16":  # An older card has chosen it.
        raise InputError("All weights cannot be trained in fp16 with hardware.sharding fsdp. Use fp32, or LoRA.")
    shards: dict[str, Tensor] = {}

    def take(model: Any, name: str, weight: nn.Parameter) -> bool:
        if not (weight.ndim and _is_in_a_layer(model, name)):
            return False
        rows = -(-len(weight) // runtime.processes)  # As FSDP divides them.
        shards[name] = weight.detach()[runtime.rank * rows :][:rows].to(runtime.device, copy=True)
        return True

    model = stream_weights(source, "fp32" if trains_all else runtime.precision, take)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if name not in shards:
            tensor.data = tensor.data.to(runtime.device)
    # Gathered in fp32, the weights would be cast for each product, and every cast kept for the backward pass.
    gathered_as = DTYPES[runtime.precision] if trains_all else None
    options: dict[str, Any] = {
        "mesh": init_device_mesh(runtime.device.type, (runtime.processes,)),
        "mp_policy": MixedPrecisionPolicy(gathered_as, torch.float32, cast_forward_inputs=False),
    }
    layers = blocks(model)
    for layer in reversed(layers):  # Inner ones first.
        _make_unit(layer, ignored_params={weight for weight in layer.parameters() if not weight.is_meta}, **options)
    for name, shard in shards.items():
        like, (owner, _, own_name) = model.get_parameter(name), name.rpartition(".")
        filled = DTensor.from_local(shard, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())
        setattr(model.get_submodule(owner), own_name, nn.Parameter(filled, requires_grad=False))
    shards.clear()
    model = finish(model)
    _make_unit(model, ignored_params=None if trains_all else set(model.parameters()), **options)
    register_fsdp_forward_method(model, "generate")
    runtime.lockstep.follow([model, *layers])
    return model


def load_for_reading(source: Pretrained, runtime: Runtime) -> Any:
    """The weights with their adapter, sharded if the run is."""
    if not runtime.lockstep.is_sharded:
        return source.load_model(runtime.precision, runtime.device)

    def finish(model: Any) -> Any:
        return (with_adapter(model, source.ref.adapter) if source.ref.adapter else model).requires_grad_(False)

    return load_sharded(source, runtime, finish, trains_all=False)


def own_part(tensor: Tensor) -> Tensor:
    """What this process holds of it."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """Every process must ask for a sharded one."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def put_aside(tensor: Tensor, folder: Path) -> Tensor:
    """A copy on the host. That of a sharded one is mapped from a file in `folder`, and only the main process has it."""
    if not isinstance(tensor, DTensor):
        return tensor.detach().to("cpu", copy=True)
    gathered = whole(tensor.detach())
    if distributed.get_rank():
        return torch.empty(0)
    with tempfile.TemporaryDirectory(prefix=".shard-", dir=folder) as scratch:
        save_file({"": gathered.cpu().contiguous()}, file := Path(scratch, "tensor"))
        return load_file(file)[""]


def placed_like(weight: Tensor, values: Tensor) -> Tensor:
    """The main process's `values`, sharded if the weight is."""
    if not isinstance(weight, DTensor):
        return values
    values = torch.empty(weight.shape, dtype=weight.dtype) if distributed.get_rank() else values
    return distribute_tensor(values.to(weight.device), weight.device_mesh, weight.placements)


def _is_in_a_layer(model: Any, name: str) -> bool:
    steps = name.split(".")
    owners = (model.get_submodule(".".join(steps[:end])) for end in range(1, len(steps)))
    return any(isinstance(owner, GradientCheckpointingLayer) for owner in owners)


def _make_unit(module: nn.Module, **options: Any) -> None:
    """FSDP gives it a new class, and transformers finds a model's helpers through the module of its class."""
    home = type(module).__module__
    fully_shard(module, **options)
    assert isinstance(module, FSDPModule)
    type(module).__module__ = home
