"""Whether a model fits the device, and with which settings. Nothing here imports torch."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import psutil

from llm_studio.models.hardware import GIB, Gpu
from llm_studio.models.quantization import held_as, stored_as
from llm_studio.models.ref import ModelRef
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings.config import Config, LoraSettings

_QUANTIZED_BYTES = {"nf4": 0.52, "int8": 1.0}  # A weight, with its scales.
_TRAINED_BYTES = 16  # In fp32: the weight, its gradient and two moments.
_RUNTIME = GIB
_USABLE = 0.9


class Fit(NamedTuple):
    fits: bool
    words: str


def fit(config: Config, survey: ModelSurvey, description: dict[str, Any], gpus: Sequence[Gpu]) -> Fit:
    on_gpu = bool(gpus) and config.hardware.device != "cpu"
    memory = min(gpu.memory for gpu in gpus) if on_gpu else psutil.virtual_memory().total

    def needs(settings: Config) -> float:
        return _least_memory(settings, survey, held_as(ModelRef.of(settings.model), description), on_gpu)

    figures = f"it needs about {needs(config) / GIB:.1f} GiB, and the device has {memory / GIB:.0f} GiB"
    if needs(config) <= _USABLE * memory:
        return Fit(True, f"It fits: {figures}.")
    for changes, leaner in _leaner(config, on_gpu, can_quantize=not stored_as(description)):
        if needs(leaner) <= _USABLE * memory:
            return Fit(False, f"It does not fit: {figures}. It would in {needs(leaner) / GIB:.1f} GiB with {changes}.")
    return Fit(False, f"It does not fit: {figures}. No other setting is enough, so choose a smaller model.")


def trained_parameters(config: Config, survey: ModelSurvey) -> int:
    if not (lora := config.lora):
        return survey.parameters
    widths = sum(width for kind, width in survey.widths.items() if kind in (lora.targets or [kind]))
    return lora.rank * (widths + survey.expert_widths * lora.experts)


def _least_memory(config: Config, survey: ModelSurvey, quantization: str, on_gpu: bool) -> float:
    """For one pair of the longest examples, with activation checkpointing. A run takes more where more is free."""
    precision = config.hardware.precision
    size = 2 if precision in ("bf16", "fp16") or (on_gpu and precision == "auto") else 4
    quantized = survey.quantizable if quantization in _QUANTIZED_BYTES else 0
    frozen = (survey.parameters - quantized) * size + quantized * _QUANTIZED_BYTES.get(quantization, 0)
    # Each layer's input is kept, and one layer at a time is rebuilt, with some 25 such tensors.
    activations = 2 * config.data.max_length * survey.hidden_size * (survey.layers + 25) * size
    return frozen * bool(config.lora) + _TRAINED_BYTES * trained_parameters(config, survey) + activations + _RUNTIME


def _leaner(config: Config, on_gpu: bool, *, can_quantize: bool) -> Iterator[tuple[str, Config]]:
    """Each adds one more saving to those before it."""
    savings: dict[str, dict[str, Any]] = {}
    if not config.lora:
        savings["LoRA"] = {"lora": LoraSettings()}
    elif config.lora.experts:
        savings["lora.experts off"] = {"lora": config.lora.model_copy(update={"experts": False})}
    if on_gpu and config.hardware.precision == "fp32":
        savings["hardware.precision auto"] = {"hardware": config.hardware.model_copy(update={"precision": "auto"})}
    if can_quantize and config.model.quantization != "nf4":
        savings["model.quantization nf4"] = {"model": config.model.model_copy(update={"quantization": "nf4"})}
    names = []
    for name, changes in savings.items():
        names.append(name)
        config = config.model_copy(update=changes)
        yield " and ".join(names), config
