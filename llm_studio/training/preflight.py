"""What can be known about an experiment before it is queued, without loading a model or torch."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from llm_studio.comparing.harness import check_tasks
from llm_studio.data.examples import KIND_NAMES, Example, kind_of
from llm_studio.data.split import MIN_PROMPTS, Split
from llm_studio.errors import InputError
from llm_studio.files import read_json
from llm_studio.models.hardware import GIB, Gpu, has_mps
from llm_studio.settings.config import (
    KTO,
    LARGE_MODEL,
    OBJECTIVES,
    Config,
    DataSettings,
    LoraSettings,
    objectives_for,
)
from llm_studio.wording import counted, listed

TRACKER_MODULES = {"tensorboard": "tensorboard", "wandb": "wandb", "comet": "comet_ml", "mlflow": "mlflow"}
_ADAPTER_KEYS = {"rank": "r", "alpha": "lora_alpha", "rslora": "use_rslora", "dora": "use_dora"}


def with_adapter_settings(config: Config) -> Config:
    """A continued adapter keeps its shape: settings that were left out come from it, and others must agree."""
    if not config.model.adapter:
        return config
    saved = read_json(Path(config.model.adapter, "adapter_config.json"))
    if not saved or saved.get("peft_type") != "LORA":
        raise InputError(f"{config.model.adapter} holds no LoRA adapter. Give an experiment's adapter folder.")
    if config.lora is None:
        return config
    own = {name: saved.get(key, False) for name, key in _ADAPTER_KEYS.items()}
    targets = saved["target_modules"]
    if config.lora.targets and isinstance(targets, list):
        own["targets"] = sorted({target.rsplit(".", 1)[-1] for target in targets})
    for name, value in own.items():
        given = getattr(config.lora, name)
        if name in config.lora.model_fields_set and (sorted(given) if name == "targets" else given) != value:
            raise InputError(
                f"The starting adapter has {name} {value}, but lora.{name} is {given}. "
                f"An adapter keeps its shape: set lora.{name} to {value}, or start from a merged model."
            )
    return config.model_copy(update={"lora": LoraSettings(**{**config.lora.model_dump(), **own})})


def with_learning_rate(config: Config, description: dict[str, Any]) -> Config:
    """A blank rate follows the model's size. One whose size cannot be told gets the careful rate of a large one."""
    size = sum(_parameters(description)) or LARGE_MODEL
    rate = config.training.learning_rate or config.objective.default_rate(lora=config.lora is not None, parameters=size)
    return config.model_copy(update={"training": config.training.model_copy(update={"learning_rate": rate})})


def check_extras(config: Config) -> None:
    check_tasks(config.evaluation)
    for name in config.tracking.report_to:
        if importlib.util.find_spec(TRACKER_MODULES[name]) is None:
            raise InputError(f"Reporting to {name} needs its extra: run pip install '.[{name}]' in the project folder.")


def check_devices(config: Config, gpus: Sequence[Gpu]) -> None:
    hardware = config.hardware
    if (hardware.device == "cuda" or hardware.gpus) and not gpus:
        raise InputError("No NVIDIA GPU was found. Set hardware.device to auto or cpu, and clear hardware.gpus.")
    if hardware.device == "mps" and not has_mps():
        raise InputError("MPS needs a Mac with Apple silicon. Set hardware.device to auto.")
    if hardware.device != "cpu" and has_mps() and hardware.processes > 1:
        raise InputError("MPS is one device. Set hardware.processes to 1.")
    if gpus and hardware.device != "cpu" and max([hardware.processes - 1, *hardware.gpus]) >= len(gpus):
        raise InputError(
            f"This machine has {counted(len(gpus), 'GPU')}, numbered from 0. "
            "Lower hardware.processes, or correct hardware.gpus."
        )


def check_model(config: Config, description: dict[str, Any], gpus: Sequence[Gpu]) -> list[str]:
    """Refuse what cannot work, and return warnings."""
    name = config.model.name
    architectures = description.get("architectures") or []
    if architectures and all(kind.endswith(("MaskedLM", "Classification", "BertModel")) for kind in architectures):
        raise InputError(f"{name} is a {architectures[0]}, which does not write text. Choose a generative model.")
    if config.hardware.layout == "shared" and description.get("is_encoder_decoder"):
        raise InputError("The shared layout does not suit encoder-decoders. Set hardware.layout to auto.")
    warnings = []
    if description.get("auto_map") and not config.model.trust_remote_code:
        warnings.append(f"{name} ships code of its own, which is off. It loads only if transformers knows its kind.")
    on_gpu = gpus and config.hardware.device != "cpu"
    memory = min(gpu.memory for gpu in gpus) if on_gpu else psutil.virtual_memory().total
    half = config.hardware.precision in ("bf16", "fp16") or (on_gpu and config.hardware.precision == "auto")
    # Training all weights holds fp32 weights, gradients and two moments.
    size = {"nf4": 0.6, "int8": 1.1}.get(config.model.quantization, 2 if half else 4) if config.lora else 16
    dense, experts = _parameters(description)
    expert_size = size
    if experts and config.model.quantization != "none":
        expert_size = 2 if half else 4
        warnings.append(f"bitsandbytes does not quantize the experts of {name}, so quantization saves little memory.")
    if (needed := size * dense + expert_size * experts) > 0.9 * memory:
        warnings.append(
            f"The weights alone need about {needed / GIB:.0f} GiB, and the device has {memory / GIB:.0f} GiB. "
            "Use LoRA with nf4 quantization, or a smaller model."
        )
    return warnings


def _parameters(description: dict[str, Any]) -> tuple[float, float]:
    """Those outside and inside experts. An estimate from the layer sizes, which costs no download."""
    text = description.get("text_config") or description

    def size(*keys: str) -> int:
        return next((text[key] for key in keys if isinstance(text.get(key), int)), 0)

    width = size("hidden_size", "n_embd", "d_model")
    inner = size("moe_intermediate_size", "intermediate_size", "d_ff") or 8 * width / 3
    experts = size("num_local_experts", "num_experts", "n_routed_experts")
    layers = size("num_hidden_layers", "n_layer", "num_layers") + size("num_decoder_layers")
    feed_forward, rest = layers * 3 * width * inner, layers * 3 * width**2 + width * size("vocab_size")
    return (rest, feed_forward * experts) if experts else (rest + feed_forward, 0)


def check_data(config: Config, split: Split, description: dict[str, Any]) -> list[str]:
    """Refuse data that the objective or model cannot learn from, and return warnings."""
    kind = kind_of(split.train[0])
    if kind not in config.objective.takes:
        raise InputError(
            f"{config.objective.label} needs pairs or labels that this dataset lacks: it holds {KIND_NAMES[kind]}. "
            f"Choose {' or '.join(OBJECTIVES[name].label for name in objectives_for(kind))}, or correct the columns."
        )
    if "vision_config" not in description and (rows := [e.rows[0] for e in split.train if e.images]):
        raise InputError(f"{config.model.name} reads no images (rows {listed(rows)}). Choose a vision-language model.")
    if config.objective.name == "sft" and all(example.label is False for example in split.train):
        raise InputError("SFT learns from good answers, and every answer is labelled bad. Check the label column.")
    warnings = _label_warnings(config.objective, split.train) if isinstance(config.objective, KTO) else []
    if config.objective.name == "sft" and (bad := sum(example.label is False for example in split.train)):
        warnings.append(f"SFT leaves out the {counted(bad, 'answer')} labelled bad.")
    default_share = DataSettings.model_fields["validation_fraction"].default
    if config.data.validation and config.data.validation_fraction not in (0, default_share):
        warnings.append("data.validation_fraction is not used: the validation file takes the held-out share's place.")
    prompts = len({example.prompt_key for example in split.validation})
    if prompts < MIN_PROMPTS and (config.data.validation_fraction or config.data.validation):
        warnings.append(
            f"Only {counted(prompts, 'prompt')} will be held out, and a conclusion needs {MIN_PROMPTS}. "
            "Raise the held-out share, or add data."
        )
    if 0 < config.evaluation.max_examples < MIN_PROMPTS <= prompts:
        warnings.append(f"A conclusion needs {MIN_PROMPTS} held-out prompts. Raise evaluation.max_examples.")
    if 0 < config.evaluation.prompts < MIN_PROMPTS <= prompts:
        warnings.append(f"Judging answers takes {MIN_PROMPTS} prompts. Raise evaluation.prompts.")
    if not split.validation and (config.evaluation.keep_best or config.evaluation.patience or config.needs_answers):
        raise InputError(
            "keep_best, patience, a judge and tasks need held-out data, and this dataset is too small to hold any out."
        )
    return warnings


def _label_warnings(objective: KTO, examples: Sequence[Example]) -> list[str]:
    good = sum(example.label is not False for example in examples)
    bad = sum(example.label is not True for example in examples)
    if not good or not bad:
        return [f"Every training answer is labelled {'good' if good else 'bad'}. KTO learns best from both kinds."]
    # The KTO paper advises a weighted ratio of good to bad between 1 and 4/3.
    if 1 <= objective.desirable_weight * good / (objective.undesirable_weight * bad) <= 4 / 3:
        return []
    weight = objective.undesirable_weight * bad / good * 7 / 6
    return [f"There are {good:,} good and {bad:,} bad answers. Set desirable_weight to {weight:.3g} to balance them."]
