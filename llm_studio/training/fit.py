"""Whether a model fits the device, and with which settings. Nothing here imports torch."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import psutil

from llm_studio.models.hardware import GIB, Gpu
from llm_studio.models.memory import Load, PassMemory
from llm_studio.models.quantization import held_as, stored_as
from llm_studio.models.ref import ModelRef
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings.config import Config, LoraSettings
from llm_studio.training.shardable import obstacle_to_sharding

_QUANTIZED_BYTES = {"nf4": 0.52, "int8": 1.0}  # A weight, with its scales.
_TRAINED_BYTES = 16  # In fp32: the weight, its gradient and two moments.
RUNTIME = GIB  # The CUDA context, and what the allocator cannot use.
_USABLE = 0.9


class Fit(NamedTuple):
    fits: bool
    words: str
    needed: float  # In bytes.


def is_on_a_gpu(config: Config, gpus: Sequence[Gpu]) -> bool:
    return bool(gpus) and config.hardware.device != "cpu"


def fit(config: Config, survey: ModelSurvey, description: dict[str, Any], gpus: Sequence[Gpu]) -> Fit:
    on_gpu = is_on_a_gpu(config, gpus)
    memory = min(gpu.memory for gpu in gpus) if on_gpu else psutil.virtual_memory().total

    def needs(settings: Config) -> float:
        return least_memory(settings, survey, held_as(ModelRef.of(settings.model), description), on_gpu=on_gpu)

    def first_to_fit(ways: Iterable[tuple[str, Config]]) -> list[str]:
        fitting = ((changes, needs(leaner)) for changes, leaner in ways if needs(leaner) <= _USABLE * memory)
        return [f"in {need / GIB:.1f} GiB with {changes}" for changes, need in islice(fitting, 1)]

    each = " on each GPU" if on_gpu and config.hardware.processes > 1 else ""
    figures = f"it needs about {needs(config) / GIB:.1f} GiB{each}, and the device has {memory / GIB:.0f} GiB"
    if needs(config) <= _USABLE * memory:
        return Fit(True, f"It fits: {figures}.", needs(config))
    ways = first_to_fit(_sharded(config, survey, description, len(gpus) * on_gpu))
    ways += first_to_fit(_leaner(config, on_gpu, can_quantize=not stored_as(description)))
    advice = f"It would {', or '.join(ways)}." if ways else "No other setting is enough, so choose a smaller model."
    return Fit(False, f"It does not fit: {figures}. {advice}", needs(config))


def trained_parameters(config: Config, survey: ModelSurvey) -> int:
    if not (lora := config.lora):
        return survey.parameters
    widths = sum(width for kind, width in survey.widths.items() if kind in (lora.targets or [kind]))
    return lora.rank * (widths + survey.expert_widths * lora.experts)


def least_memory(config: Config, survey: ModelSurvey, quantization: str, *, on_gpu: bool) -> float:
    """For one pair of the longest examples, with activation checkpointing. A run takes more where more is free."""
    hardware, shape = config.hardware, survey.shape
    size = 2 if hardware.precision in ("bf16", "fp16") or (on_gpu and hardware.precision == "auto") else 4
    processes = hardware.processes if hardware.sharding == "fsdp" else 1
    quantized = survey.quantizable if quantization in _QUANTIZED_BYTES else 0
    if config.lora:
        plain = survey.parameters - quantized - survey.in_layers * (1 - 1 / processes)
        weights = plain * size + quantized * _QUANTIZED_BYTES.get(quantization, 0)
        weights += _TRAINED_BYTES * trained_parameters(config, survey)
    else:  # A whole model in 16 bits also keeps a cast of each weight.
        weights = survey.parameters * (_TRAINED_BYTES / processes + 2 * (size == 2 and processes == 1))
    passes = PassMemory.planned(shape, size, trains_all=not config.lora)
    if processes > 1:
        weights += passes.gathered(survey.in_layers, survey.parameters - survey.in_layers)
    tokens = 2 * config.data.max_length
    activations = passes.peak(Load(tokens, answers=tokens, paths=tokens), checkpointing=True)
    return weights + bool(quantized) * passes.expanded_matrix + activations + RUNTIME


def _sharded(
    config: Config, survey: ModelSurvey, description: dict[str, Any], gpus: int
) -> Iterator[tuple[str, Config]]:
    if obstacle_to_sharding(config, survey, description):
        return
    for processes in range(2, gpus + 1):
        hardware = config.hardware.model_copy(update={"sharding": "fsdp", "processes": processes})
        yield f"hardware.sharding fsdp on {processes} GPUs", config.model_copy(update={"hardware": hardware})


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
        if config.hardware.sharding == "fsdp":
            savings["hardware.sharding none"] = {"hardware": config.hardware.model_copy(update={"sharding": "none"})}
        savings["model.quantization nf4"] = {"model": config.model.model_copy(update={"quantization": "nf4"})}
    names = []
    for name, changes in savings.items():
        names.append(name)
        config = config.model_copy(update=changes)
        yield " and ".join(names), config
