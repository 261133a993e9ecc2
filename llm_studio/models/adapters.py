"""The model to train: pretrained weights, with an adapter or with all weights trainable."""

from typing import Any

import peft
import torch
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from llm_studio.errors import InputError
from llm_studio.models.pretrained import Pretrained
from llm_studio.models.runtime import Runtime
from llm_studio.settings.config import Config, LoraSettings
from llm_studio.wording import nearest

_NOT_LANGUAGE = ("vision", "visual", "projector", "connector", "audio")
_ROUTERS = ("gate", "router")


def build_model(config: Config, source: Pretrained, runtime: Runtime) -> Any:
    torch.manual_seed(config.training.seed)
    model = source.load_weights(runtime.precision if config.lora else "fp32", runtime.device)
    if config.model.adapter:
        model = _continue_adapter(model, config)
    elif config.lora:
        model = peft.get_peft_model(model, _lora_config(model, config.lora, source), revision=source.ref.revision)
    if not config.lora:
        model.requires_grad_(True)
    _set_modes(model)
    return model


def unwrapped(model: Any) -> Any:
    return model.get_base_model() if isinstance(model, peft.PeftModel) else model


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def enable_checkpointing(model: Any) -> None:
    base = unwrapped(model)
    base.activation_checkpointing_enable({"use_reentrant": False})
    base.disable_input_require_grads()  # Only reentrant checkpoints need them.


def _continue_adapter(model: Any, config: Config) -> Any:
    saved = peft.LoraConfig.from_pretrained(config.model.adapter)
    saved.lora_dropout = config.lora.dropout if config.lora else 0.0
    saved.base_model_name_or_path = config.model.name
    try:
        adapted = peft.PeftModel.from_pretrained(model, config.model.adapter, config=saved, is_trainable=True)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"The adapter {config.model.adapter} does not fit {config.model.name}. "
            f"Choose the model that it was trained on. The cause: {str(error)[:200]}"
        ) from error
    return adapted if config.lora else adapted.merge_and_unload()


def _lora_config(model: Any, lora: LoraSettings, source: Pretrained) -> Any:
    head = model.get_output_embeddings()
    layers = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module is not head and not any(p in name for p in _NOT_LANGUAGE)
    }
    kinds = {name.rsplit(".", 1)[-1] for name in layers}
    if unknown := [target for target in lora.targets if target not in kinds]:
        raise InputError(
            f"The model has no layer '{unknown[0]}' for lora.targets. {nearest(unknown[0], sorted(kinds))}"
        )
    wanted = set(lora.targets) or kinds - set(_ROUTERS)
    # Short names are the usual form; whole names keep the adapter out of a vision tower with layers of the same name.
    if hasattr(source.config, "vision_config"):
        targets = [name for name in layers if name.rsplit(".", 1)[-1] in wanted]
    else:
        targets = sorted(wanted)
    return peft.LoraConfig(
        r=lora.rank,
        lora_alpha=int(lora.alpha) if lora.alpha.is_integer() else lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=targets,
        use_rslora=lora.rslora,
        use_dora=lora.dora,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in layers.values()),
        task_type={"decoder": "CAUSAL_LM", "seq2seq": "SEQ_2_SEQ_LM"}.get(source.kind),
    )


def _set_modes(model: nn.Module) -> None:
    """The model stays in eval() mode, which turns off every form of its own dropout and router noise."""
    model.eval()
    for module in model.modules():
        if isinstance(module, GradientCheckpointingLayer):
            module.training = True  # A layer checkpoints only while this flag is set.
            for name, value in vars(module).items():
                if "dropout" in name and isinstance(value, float):
                    setattr(module, name, 0.0)
        if isinstance(module, LoraLayer):
            module.cast_input_dtype_enabled = False  # Autocast casts the small weights instead of the large input.
