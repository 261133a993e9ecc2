"""This machine's devices, found without importing torch, and other hardware that a run is planned for."""

import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

import psutil
import pynvml

from llm_studio.settings.clusters import parse_cards

GIB = 2**30
MEMORY_UTILIZATION = 0.9  # The share of a device's memory that is planned with.
_SMALLEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MODELS_BY_MEMORY = {  # By the GiB that a GPU needs for them, with weights in 16 bits.
    70: ["Qwen/Qwen3-8B", "Qwen/Qwen3.5-27B", "openai/gpt-oss-20b", "google/gemma-4-E4B-it"],
    23: ["Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3-8B", "Qwen/Qwen3.5-4B", "google/gemma-4-E4B-it"],
    14: ["Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3.5-4B", "HuggingFaceTB/SmolLM3-3B"],
    7: ["Qwen/Qwen3-1.7B", "Qwen/Qwen3.5-2B", "Qwen/Qwen3-0.6B"],
    0: ["Qwen/Qwen3-0.6B", "Qwen/Qwen3.5-0.8B"],
}


@dataclass(frozen=True)
class Gpu:
    index: int  # Its position among the visible GPUs.
    uuid: str
    name: str
    memory: int  # In bytes, as `used` is.
    used: int = 0
    load: int = 0  # NVML's utilization, in percent.


@dataclass(frozen=True)
class Machine:
    """The hardware that a run is planned for: this machine, or one node elsewhere."""

    gpus: Sequence[Gpu]
    memory: int  # The host's, in bytes.
    cores: int
    is_local: bool = False
    cluster: str | None = None
    reserved_on_gpu: int = 0  # The bytes that live aliases keep on one of its GPUs, and
    reserved_on_host: int = 0  # in its own memory.

    @classmethod
    def local(cls, gpus: Sequence[Gpu]) -> Self:
        return cls(gpus, psutil.virtual_memory().total, os.cpu_count() or 1, is_local=True)

    @classmethod
    def with_cards(cls, cards: str) -> Self:
        """Returns a machine with cards such as 4x80. Its host is taken to have as much memory as they have together."""
        number, gib = parse_cards(cards)
        gpus = [Gpu(index, "", "GPU", int(gib * GIB)) for index in range(number)]
        return cls(gpus, sum(gpu.memory for gpu in gpus), cores=number)

    @property
    def title(self) -> str:
        if self.is_local:
            return "This machine"
        return f"A node of {self.cluster}" if self.cluster else "The machine that is planned for"

    @property
    def has_mps(self) -> bool:
        return self.is_local and has_mps()

    @property
    def has_rocm(self) -> bool:
        return self.is_local and has_rocm()

    def describe(self) -> str:
        if self.gpus:
            return f"{len(self.gpus)} × {self.gpus[0].name}, {self.gpus[0].memory / GIB:.0f} GiB"
        if self.has_rocm:
            return "AMD GPUs, through ROCm"
        kind = "Apple GPU" if self.has_mps else f"No GPU: {self.cores} CPU cores"
        return f"{kind}, {self.memory / GIB:.0f} GiB"


def find_gpus() -> list[Gpu]:
    """Returns the NVIDIA GPUs that CUDA_VISIBLE_DEVICES selects, in its order. Each MIG instance counts as one."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        handles: dict[str, object] = {}
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # One lost card must not hide the others.
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                handles |= {pynvml.nvmlDeviceGetUUID(handle): handle for handle in _mig_instances(card) or [card]}
        uuids = list(handles)
        visible = [uuids[index] for index in parse_visible_devices(uuids, os.environ.get("CUDA_VISIBLE_DEVICES"))]
        return [_query_gpu(index, uuid, handles[uuid]) for index, uuid in enumerate(visible)]
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()


def _mig_instances(card: Any) -> list[Any]:
    instances = []
    with suppress(pynvml.NVMLError):  # Most cards have no such mode.
        if pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                with suppress(pynvml.NVMLError):  # No instance has that index.
                    instances.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
    return instances


def driver_cuda_version() -> tuple[int, int] | None:
    """Returns the major and minor number of the newest CUDA that the driver supports."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            number = pynvml.nvmlSystemGetCudaDriverVersion()
            return number // 1000, number % 1000 // 10
        finally:
            pynvml.nvmlShutdown()
    return None


def parse_visible_devices(uuids: list[str], selection: str | None) -> list[int]:
    """Returns the indices that CUDA would select: an entry is a number or a UUID's start, and a bad one ends it."""
    if selection is None:
        return list(range(len(uuids)))
    indices: list[int] = []
    for entry in map(str.strip, selection.split(",")):
        matches = [n for n, uuid in enumerate(uuids) if entry == str(n) or (entry and uuid.startswith(entry))]
        if len(matches) != 1 or matches[0] in indices:
            break
        indices += matches
    return indices


def _query_gpu(index: int, uuid: str, handle: Any) -> Gpu:
    total, used, load = psutil.virtual_memory().total, 0, 0  # A GPU that shares the host's memory reports none.
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        total, used = memory.total, memory.used
        load = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    return Gpu(index, uuid, pynvml.nvmlDeviceGetName(handle), total, used, load)


def has_mps() -> bool:
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def has_rocm() -> bool:
    """Returns whether torch is a build for AMD's GPUs, which it calls cuda devices. NVML does not see them."""
    return "rocm" in version("torch")


def suggested_models(gpus: Sequence[Gpu]) -> list[str]:
    """Returns Apache-2.0 chat models that train here with LoRA. The first, the default, can share prompt prefixes."""
    memory = min((gpu.memory for gpu in gpus), default=0) / GIB
    if not gpus and not has_mps():
        return [_SMALLEST_MODEL, "HuggingFaceTB/SmolLM2-360M-Instruct", "Qwen/Qwen3-0.6B"]
    return [*next(names for min_gib, names in _MODELS_BY_MEMORY.items() if memory >= min_gib), _SMALLEST_MODEL]
