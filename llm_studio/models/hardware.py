"""The devices of this machine, found without importing torch."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import psutil
import pynvml

GIB = 2**30
_SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BY_MEMORY = {  # By the least GiB of a card, for weights in 16 bits.
    70: ["Qwen/Qwen3-8B", "Qwen/Qwen3.5-27B", "openai/gpt-oss-20b", "google/gemma-4-E4B-it"],
    23: ["Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3-8B", "Qwen/Qwen3.5-4B", "google/gemma-4-E4B-it"],
    14: ["Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3.5-4B", "HuggingFaceTB/SmolLM3-3B"],
    7: ["Qwen/Qwen3-1.7B", "Qwen/Qwen3.5-2B", "Qwen/Qwen3-0.6B"],
    0: ["Qwen/Qwen3-0.6B", "Qwen/Qwen3.5-0.8B"],
}


@dataclass(frozen=True)
class Gpu:
    index: int  # Its place among the visible GPUs.
    uuid: str
    name: str
    memory: int
    used: int = 0
    load: int = 0


def find_gpus() -> list[Gpu]:
    """NVIDIA GPUs, in the order and selection of CUDA_VISIBLE_DEVICES. A card in MIG mode counts as its slices."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        found: dict[str, Any] = {}
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # One lost card must not hide the others.
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                found |= {pynvml.nvmlDeviceGetUUID(handle): handle for handle in _slices(card) or [card]}
        uuids, handles = list(found), list(found.values())
        places = visible(uuids, os.environ.get("CUDA_VISIBLE_DEVICES"))
        return [_describe(index, uuids[place], handles[place]) for index, place in enumerate(places)]
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()


def _slices(card: Any) -> list[Any]:
    slices = []
    with suppress(pynvml.NVMLError):  # Most cards have no such mode.
        if pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                with suppress(pynvml.NVMLError):  # That place is empty.
                    slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
    return slices


def driver_cuda() -> tuple[int, int] | None:
    """The newest version of CUDA that the driver supports."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            number = pynvml.nvmlSystemGetCudaDriverVersion()
            return number // 1000, number % 1000 // 10
        finally:
            pynvml.nvmlShutdown()
    return None


def visible(uuids: list[str], selection: str | None) -> list[int]:
    """As in CUDA, an entry is a number or the start of a UUID, and the first invalid entry ends the list."""
    if selection is None:
        return list(range(len(uuids)))
    places: list[int] = []
    for entry in map(str.strip, selection.split(",")):
        found = [n for n, uuid in enumerate(uuids) if entry == str(n) or (entry and uuid.startswith(entry))]
        if len(found) != 1 or found[0] in places:
            break
        places += found
    return places


def _describe(index: int, uuid: str, handle: Any) -> Gpu:
    total, used, load = psutil.virtual_memory().total, 0, 0  # A GPU that shares the host's memory reports none.
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        total, used = memory.total, memory.used
        load = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    return Gpu(index, uuid, pynvml.nvmlDeviceGetName(handle), total, used, load)


def has_mps() -> bool:
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def has_rocm() -> bool:
    """Whether torch is a build for AMD's GPUs, which it calls cuda devices. NVML does not see them."""
    return "rocm" in version("torch")


def summary(gpus: list[Gpu]) -> str:
    if gpus:
        return f"{len(gpus)} × {gpus[0].name}, {gpus[0].memory / GIB:.0f} GiB"
    if has_rocm():
        return "AMD GPUs, through ROCm"
    kind = "Apple GPU" if has_mps() else f"No GPU: {os.cpu_count()} CPU cores"
    return f"{kind}, {psutil.virtual_memory().total / GIB:.0f} GiB"


def suggested_models(gpus: list[Gpu]) -> list[str]:
    """Apache-2.0 chat models that train with LoRA on this machine. The first is the default, and shares prompts."""
    memory = min((gpu.memory for gpu in gpus), default=0) / GIB
    if not gpus and not has_mps():
        return [_SMALLEST, "HuggingFaceTB/SmolLM2-360M-Instruct", "Qwen/Qwen3-0.6B"]
    return [*next(names for least, names in _BY_MEMORY.items() if memory >= least), _SMALLEST]
