"""Whether a model fits the device, and with which settings, sharding among them. Nothing here imports torch."""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from llm_studio.models.hardware import GIB, MEMORY_UTILIZATION, Machine
from llm_studio.models.memory import ActivationMemory, MicroBatchTokens
from llm_studio.models.model_config import ConfigJson
from llm_studio.models.quantization import checkpoint_quantization, loaded_quantization
from llm_studio.models.ref import ModelRef
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings.config import Config, LoraSettings
from llm_studio.settings.section import ConfigSection
from llm_studio.utils.wording import pluralize

_QUANTIZED_BYTES = {"nf4": 0.5, "int8": 1.0}  # Per weight.
_NF4_SCALE_BYTES = 0.02  # Per weight. Sharding leaves the scales whole.
_TRAINABLE_BYTES = 16  # Per weight, in fp32: itself, its gradient and two moments.
OVERHEAD_BYTES = GIB  # The CUDA context, and what the allocator cannot use.
_HOST_SHARE = 0.7  # Of the host's memory, the most that offloaded checkpoints may pin.
_MAX_ADVISED_NODES = 16
_MIN_LENGTH, _MAX_LENGTH, _LENGTH_STEP = 1024, 2**20, 256  # Of the limit that a blank max_length comes to.


class MemoryEstimate(NamedTuple):
    fits: bool
    message: str
    needed_bytes: float


def uses_gpu(config: Config, machine: Machine) -> bool:
    return bool(machine.gpus) and config.hardware.device != "cpu"


def estimate_memory(
    config: Config, survey: ModelSurvey, hf_config: ConfigJson, machine: Machine, longest: int = _MIN_LENGTH
) -> MemoryEstimate:
    """Returns what the run needs. If that is too much, the message names the least changes with which it would fit.

    `longest` is the number of tokens in the data's longest example.
    """
    on_gpu, reserved = uses_gpu(config, machine), _reserved_memory(config, machine)
    memory = max(0, _device_memory(config, machine) - reserved)
    limit = config.data.max_length or fit_max_length(config, survey, hf_config, machine)
    tokens = config.data.max_length or min(longest, limit)

    def get_quantization(settings: Config) -> str:
        return loaded_quantization(ModelRef.from_settings(settings.model), hf_config)

    def offloads(settings: Config) -> bool:
        setting = settings.hardware.activation_offloading
        host_bytes = estimate_offloaded_bytes(settings, survey, tokens)
        if not on_gpu or setting != "auto" or settings.hardware.activation_checkpointing is False:
            return on_gpu and setting is True
        without = estimate_min_bytes(settings, survey, get_quantization(settings), tokens, on_gpu=on_gpu)
        return without > MEMORY_UTILIZATION * memory and host_bytes < _HOST_SHARE * machine.memory

    def estimate(settings: Config) -> float:
        quantization, offloading = get_quantization(settings), offloads(settings)
        return estimate_min_bytes(settings, survey, quantization, tokens, on_gpu=on_gpu, offloading=offloading)

    needed, processes = estimate(config), config.hardware.processes
    if on_gpu:
        scope = " on each GPU" if config.hardware.world_size > 1 else ""
    else:
        scope = f" for its {processes} processes" if processes > 1 else ""
    sizes = f"it needs about {needed / GIB:.1f} GiB{scope}, and the device has {memory / GIB:.0f} GiB"
    sizes += f" beside the {reserved / GIB:.1f} GiB that live aliases keep" if reserved else ""
    if needed <= MEMORY_UTILIZATION * memory:
        length = "" if config.data.max_length else f" Examples of up to {limit:,} tokens stay whole."
        host = f"{estimate_offloaded_bytes(config, survey, tokens) / GIB:.1f} GiB"
        offloaded = f" Checkpoints are offloaded to {host} of the host's memory." if offloads(config) else ""
        return MemoryEstimate(True, f"It fits: {sizes}.{offloaded}{length}", needed)
    can_shard = on_gpu and not find_sharding_obstacle(config, survey, get_quantization(config))
    sharded = _iter_sharded_configs(config, machine) if can_shard else iter(())
    smaller = list(_iter_smaller_configs(config, on_gpu, can_quantize=not checkpoint_quantization(hf_config)))

    def first_to_fit(alternatives: Iterable[tuple[str, Config]]) -> list[str]:
        sizes = ((changes, estimate(alternative)) for changes, alternative in alternatives)
        return [
            f"in {size / GIB:.1f} GiB with {changes}" for changes, size in sizes if size <= MEMORY_UTILIZATION * memory
        ][:1]

    ways = first_to_fit(sharded) + first_to_fit(smaller)
    if not ways and smaller and on_gpu:
        changes, smallest = smaller[-1]
        if not find_sharding_obstacle(smallest, survey, get_quantization(smallest)):
            ways = first_to_fit(
                (f"{changes} and {more}", both) for more, both in _iter_sharded_configs(smallest, machine)
            )
    advice = f"It would {', or '.join(ways)}." if ways else "No other setting is enough, so choose a smaller model."
    return MemoryEstimate(False, f"It does not fit: {sizes}. {advice}", needed)


def fit_max_length(config: Config, survey: ModelSurvey, hf_config: ConfigJson, machine: Machine) -> int:
    """Returns the most tokens of an example that the model's positions and the device's memory allow."""
    quantization = loaded_quantization(ModelRef.from_settings(config.model), hf_config)
    is_padded = bool(survey.sharing_obstacle) or config.hardware.layout == "padded"

    def is_too_long(tokens: int) -> bool:
        """Counts the length twice, since no one chose it and it must be safe, and a padded batch's attention scores."""
        scores = 2 * 4 * tokens**2 * (survey.shape.queries / 32) if is_padded else 0
        needed = estimate_min_bytes(config, survey, quantization, 2 * tokens, on_gpu=uses_gpu(config, machine)) + scores
        return needed > MEMORY_UTILIZATION * _device_memory(config, machine)

    lengths = range(_MIN_LENGTH, _MAX_LENGTH, _LENGTH_STEP)
    fitting = lengths[max(0, bisect.bisect_left(lengths, True, key=is_too_long) - 1)]
    rope_switch = survey.rope_switch if config.hardware.sharding == "fsdp" else None
    return min(filter(None, (fitting, survey.max_positions, rope_switch)))


def count_trainable_parameters(config: Config, survey: ModelSurvey) -> int:
    if not (lora := config.lora):
        return survey.parameters
    widths = sum(width for kind, width in survey.widths.items() if not lora.targets or kind in lora.targets)
    return lora.rank * (widths + survey.expert_widths if lora.experts else widths)


def estimate_min_bytes(
    config: Config, survey: ModelSurvey, quantization: str, length: int, *, on_gpu: bool, offloading: bool = False
) -> float:
    """Returns a device's bytes for one pair of this length, with checkpointing. A run takes more if more is free."""
    hardware, memory = config.hardware, _activation_memory(config, survey, on_gpu=on_gpu)
    itemsize, shards = memory.itemsize, hardware.world_size if hardware.sharding == "fsdp" else 1
    quantized = survey.quantizable if quantization in _QUANTIZED_BYTES else 0
    saved = survey.parameters * itemsize - estimate_weight_bytes(survey, quantization, itemsize)
    layer_bytes = max(0, survey.in_layers * itemsize - saved)
    if config.lora:
        weights = survey.parameters * itemsize - saved - layer_bytes * (1 - 1 / shards)
        weights += _NF4_SCALE_BYTES * quantized if quantization == "nf4" else 0
        weights += _TRAINABLE_BYTES * count_trainable_parameters(config, survey)
    else:  # An unsharded model in 16 bits also keeps a cast of each weight.
        weights = survey.parameters * (_TRAINABLE_BYTES / shards + (2 if itemsize == 2 and shards == 1 else 0))
    if shards > 1:
        weights += memory.all_gather_bytes(layer_bytes / itemsize, survey.parameters - survey.in_layers)
    tokens = 2 * length
    batch = MicroBatchTokens(tokens, answer_tokens=tokens, gathered_keys=tokens)
    activations = memory.peak(batch, checkpointing=True, offloading=offloading)
    per_process = weights + (memory.dequantized_weight_bytes if quantized else 0) + activations + OVERHEAD_BYTES
    return per_process if on_gpu else per_process * hardware.processes


def estimate_weight_bytes(survey: ModelSurvey, quantization: str, itemsize: int) -> float:
    quantized = survey.quantizable if quantization in _QUANTIZED_BYTES else 0
    return (survey.parameters - quantized) * itemsize + quantized * _QUANTIZED_BYTES.get(quantization, itemsize)


def estimate_offloaded_bytes(config: Config, survey: ModelSurvey, length: int) -> int:
    """Returns the host's bytes for the checkpoints of one pair of this length on each GPU."""
    return _activation_memory(config, survey, on_gpu=True).checkpoint_bytes(2 * length) * config.hardware.processes


def _activation_memory(config: Config, survey: ModelSurvey, *, on_gpu: bool) -> ActivationMemory:
    precision = config.hardware.precision
    itemsize = 2 if precision in ("bf16", "fp16") or (on_gpu and precision == "auto") else 4
    return ActivationMemory.estimate(survey.shape, itemsize, trains_all=not config.lora)


def find_sharding_obstacle(config: Config, survey: ModelSurvey, quantization: str) -> str | None:
    """Returns the end of the sentence "hardware.sharding fsdp does not take ...", with a remedy, or else None."""
    lora = config.lora
    if quantization == "int8":
        return "weights in int8. Use a 16-bit checkpoint with model.quantization nf4 or none"
    if lora and (lora.dora or lora.experts):
        return f"lora.{'dora' if lora.dora else 'experts'}, for which peft needs whole weights. Turn that off"
    if not lora and config.model.adapter:
        return "a starting adapter when all weights are trained. Merge the adapter first"
    if not lora and config.training.optimizer == "adamw_8bit":
        return "the 8-bit optimizer when all weights are trained. Set training.optimizer to adamw"
    if not lora and config.hardware.precision == "fp16":
        return "fp16 when all weights are trained. Set hardware.precision to bf16 or fp32"
    if not survey.in_layers:
        return f"a {survey.architecture}, whose layers cannot be told apart. Choose another model"
    if survey.rope_switch and (config.data.max_length or 0) > survey.rope_switch:
        return f"examples of over {survey.rope_switch} tokens with this model. Lower data.max_length"
    return None


def _device_memory(config: Config, machine: Machine) -> int:
    return min(gpu.memory for gpu in machine.gpus) if uses_gpu(config, machine) else machine.memory


def _reserved_memory(config: Config, machine: Machine) -> int:
    """Returns what live aliases keep on a device that the run cannot avoid."""
    if not uses_gpu(config, machine):
        return machine.reserved_on_host
    can_avoid = config.hardware.processes < len(machine.gpus) and not config.hardware.gpus
    return 0 if can_avoid else machine.reserved_on_gpu


def _iter_sharded_configs(config: Config, machine: Machine) -> Iterator[tuple[str, Config]]:
    """Yields the config sharded over ever more GPUs: those of each machine, and then a cluster's further nodes."""
    nodes, num_gpus = config.hardware.nodes, len(machine.gpus)
    sizes = [(nodes, processes) for processes in range(2 if nodes == 1 else 1, num_gpus + 1)]
    sizes += [] if machine.is_local else [(more, num_gpus) for more in range(nodes + 1, _MAX_ADVISED_NODES + 1)]
    for nodes, processes in sizes:
        hardware = config.hardware.model_copy(update={"sharding": "fsdp", "nodes": nodes, "processes": processes})
        gpus = pluralize(processes, "GPU") if nodes == 1 else f"{nodes} nodes of {pluralize(processes, 'GPU')}"
        yield f"hardware.sharding fsdp on {gpus}", config.model_copy(update={"hardware": hardware})


def _iter_smaller_configs(config: Config, on_gpu: bool, *, can_quantize: bool) -> Iterator[tuple[str, Config]]:
    """Yields changes in words and the config with them. Each adds one more saving to those before it."""
    savings: dict[str, dict[str, ConfigSection]] = {}
    if not on_gpu and config.hardware.processes > 1:
        hardware = config.hardware.model_copy(update={"processes": 1, "sharding": "none"})
        savings["hardware.processes 1"] = {"hardware": hardware}
    if not config.lora:
        savings["LoRA"] = {"lora": LoraSettings()}
    elif config.lora.experts:
        savings["lora.experts off"] = {"lora": config.lora.model_copy(update={"experts": False})}
    if on_gpu and config.hardware.precision == "fp32":
        savings["hardware.precision auto"] = {"hardware": config.hardware.model_copy(update={"precision": "auto"})}
    if can_quantize and config.model.quantization != "nf4":
        savings["model.quantization nf4"] = {"model": config.model.model_copy(update={"quantization": "nf4"})}
    for count, sections in enumerate(savings.values(), 1):
        config = config.model_copy(update=sections)
        yield " and ".join(list(savings)[:count]), config
