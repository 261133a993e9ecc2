"""The parts of a model, told by their structure and their usual names."""

from typing import Any

from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

_TOWERS = ("vision", "visual", "projector", "connector", "audio")
_ROUTERS = {"gate", "router", "shared_expert_gate"}
_READ_DIRECTLY = ("out_proj", "dt_proj")  # A state-space mixer hands their weights to its kernel, past any adapter.


def is_language(name: str) -> bool:
    """Whether a module or weight lies outside the towers that read images or sound."""
    return not any(tower in name for tower in _TOWERS)


def is_expert(name: str) -> bool:
    """A routed one. A shared expert is an ordinary layer."""
    return "experts" in name.split(".")


def is_router(name: str) -> bool:
    return bool(_ROUTERS & set(name.split(".")))


def linear_layers(model: Any) -> dict[str, nn.Module]:
    """The language model's, without its head."""
    head = model.get_output_embeddings()
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module is not head and is_language(name)
    }


def blocks(model: nn.Module) -> list[nn.Module]:
    """The repeated layers, in the towers too."""
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def stacked_experts(model: nn.Module) -> dict[str, nn.Parameter]:
    """The weights that hold one matrix for each expert."""
    return {name: weight for name, weight in model.named_parameters() if weight.ndim == 3 and is_expert(name)}


def bypasses_adapters(model: nn.Module, name: str) -> bool:
    parent, _, kind = name.rpartition(".")
    return kind in _READ_DIRECTLY and all(hasattr(model.get_submodule(parent), each) for each in ("A_log", "D"))


def rope_switch(config: Any) -> int | None:
    """The length past which the model takes other rotary frequencies, for the whole of a forward pass."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    for each in (rope, *rope.values()):
        if isinstance(each, dict) and each.get("rope_type") == "longrope":
            return each["original_max_position_embeddings"]
    return None
