"""Surveys a model on the meta device, where its layers have sizes and no weights. It imports torch."""

import importlib.util
import inspect
import re
import sys
from collections import Counter
from typing import Any

from torch import nn

from llm_studio.encoding.loading import encoder_for
from llm_studio.models import parts
from llm_studio.models.memory import Shape
from llm_studio.models.pretrained import Pretrained
from llm_studio.models.ref import ModelRef
from llm_studio.records.survey import ModelSurvey
from llm_studio.scoring.fast_paths import obstacle_to_sharing
from llm_studio.settings.config import LengthSettings

_KERNEL = re.compile(r'use_kernel_func_from_hub_with_fallback\(\s*"\w+",\s*"(\w+)"')
_PACKAGES = {"fla": "flash-linear-attention"}


def handle(request: dict[str, Any]) -> dict[str, Any]:
    source = Pretrained.find(ModelRef(**request["model"]), images=request["images"])
    model, text = source.outline(), source.config.get_text_config()
    head, stacks = model.get_output_embeddings(), parts.stacked_experts(model)
    widths, expert_widths = Counter[str](), sum(len(each) * sum(each.shape[1:]) for each in stacks.values())
    for name, layer in parts.linear_layers(model).items():
        width = sum(layer.get_parameter("weight").shape)
        if parts.is_expert(name):
            expert_widths += width
        elif not (parts.is_router(name) or parts.bypasses_adapters(model, name)):
            widths[name.rpartition(".")[2]] += width
    return ModelSurvey(
        architecture=type(model).__name__,
        parameters=sum(weight.numel() for weight in model.parameters()),
        in_experts=sum(weight.numel() for name, weight in model.named_parameters() if parts.is_expert(name)),
        quantizable=sum(e.weight.numel() for e in model.modules() if isinstance(e, nn.Linear) and e is not head),
        widths=widths,
        expert_widths=expert_widths,
        shape=Shape.of(text),
        in_layers=sum(weight.numel() for weight in {w for layer in parts.blocks(model) for w in layer.parameters()}),
        rope_switch=parts.rope_switch(source.config),
        sharing_obstacle=obstacle_to_sharing(model, source.kind),
        faster_with=_missing_kernels(model),
        thinks=_thinks(source) if request["with_tokenizer"] else None,
    ).plain()


def _thinks(source: Pretrained) -> str:
    thinking = encoder_for(source, LengthSettings(), []).chat.thinking
    if thinking.can_turn_off:
        return "by_default" if thinking.is_on else "on_request"
    return "always" if thinking.frame else "never"


def _missing_kernels(model: nn.Module) -> list[str]:
    """transformers names a layer's optional kernel package only in the decorator of its plain version."""
    modules = {type(layer).__module__ for layer in model.modules()}
    sources = (inspect.getsource(sys.modules[name]) for name in modules if name.startswith("transformers.models."))
    wanted = {name for source in sources for name in _KERNEL.findall(source)}
    return sorted(_PACKAGES.get(name, name.replace("_", "-")) for name in wanted if not importlib.util.find_spec(name))
