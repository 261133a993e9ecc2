"""The device, the precision and the other processes of a run."""

import ctypes
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as distributed
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from torch import Tensor
from torch.distributed.tensor import DTensor

from llm_studio.errors import InputError
from llm_studio.models.lockstep import WAIT, Lockstep, ShardedLockstep
from llm_studio.models.pretrained import DTYPES
from llm_studio.models.usable import require_usable_gpus
from llm_studio.settings.config import ONE_CANNOT_SHARD, HardwareSettings

T = TypeVar("T")


def pick_device(wanted: str = "auto") -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted in ("auto", "cuda"):
        require_usable_gpus()
    if wanted == "auto":
        return next(name for name, found in present.items() if found)
    if not present[wanted]:
        raise InputError(f"torch {torch.__version__} finds no {wanted} device. Run llm-studio doctor, or use the cpu.")
    return wanted


def pick_precision(device: str, wanted: str = "auto") -> str:
    if wanted != "auto":
        return wanted
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Without the instructions, bf16 on a CPU is about ten times slower than fp32.
    return "bf16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return _free_on_host()
    # A GPU that shares the host's memory counts the page cache as used, although the system would give that up.
    is_unified = torch.cuda.get_device_properties(device).is_integrated
    free = max(torch.cuda.mem_get_info(device)[0], _free_on_host() if is_unified else 0)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def _free_on_host() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # A container's limit, which psutil does not see.
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


@dataclass(frozen=True)
class Runtime:
    accelerator: Any
    device: torch.device
    precision: str
    lockstep: Lockstep

    @property
    def processes(self) -> int:
        return self.accelerator.num_processes

    @property
    def rank(self) -> int:
        return self.accelerator.process_index

    @property
    def is_main(self) -> bool:
        return self.accelerator.is_main_process

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.device, DTYPES[self.precision])

    def gather(self, value: T) -> list[T]:
        """Every process's value, the main one's first."""
        values = [value] * self.processes
        if self.processes > 1:
            distributed.all_gather_object(values, value)
        return values

    def average_gradients(self, weights: Iterable[Tensor]) -> None:
        """Of the weights that every process holds whole. FSDP has averaged the others."""
        if self.processes == 1:
            return
        pending = []
        for weight in (weight for weight in weights if not isinstance(weight, DTensor)):
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.div_(self.processes)
            pending.append(distributed.all_reduce(weight.grad, async_op=True))
        for work in pending:
            work.wait()

    def free_memory(self) -> int:
        return free_memory(self.device)

    def used_memory(self) -> int:
        return torch.cuda.memory_allocated() if self.device.type == "cuda" else psutil.Process().memory_info().rss


@contextmanager
def start_runtime(hardware: HardwareSettings, **tracking: Any) -> Iterator[Runtime]:
    device = pick_device("cuda" if hardware.gpus else hardware.device)
    group = InitProcessGroupKwargs(backend="nccl" if device == "cuda" else "gloo", timeout=WAIT)
    accelerator = Accelerator(
        cpu=device == "cpu",
        mixed_precision="no",  # The scorer casts for itself.
        kwargs_handlers=[group] if int(os.environ.get("WORLD_SIZE", "1")) > 1 else None,
        **tracking,
    )
    if device == "cpu":
        reuse_freed_memory()
    try:
        place = torch.device("cpu") if device == "cpu" else accelerator.device
        if hardware.sharding == "fsdp" and accelerator.num_processes == 1:
            raise InputError(ONE_CANNOT_SHARD)
        lockstep = ShardedLockstep() if hardware.sharding == "fsdp" else Lockstep()
        with without_cudnn_attention():
            yield Runtime(accelerator, place, pick_precision(device, hardware.precision), lockstep)
        accelerator.end_training()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)  # It is a singleton, and the next run may differ.


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """It builds and keeps a graph for each new length, and nearly every length here is new."""
    had_cudnn = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(had_cudnn)


def reuse_freed_memory() -> None:
    """glibc returns large blocks to the kernel at once, and then every new tensor pays for fresh pages."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 2**31 - 1)
