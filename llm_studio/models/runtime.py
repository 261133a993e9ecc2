"""The distributed state of a training process: its device, its precision and its collectives."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from torch import Tensor, distributed
from torch.distributed.tensor import DTensor

from llm_studio.errors import InputError
from llm_studio.models.device import (
    autocast,
    free_memory,
    resolve_device,
    resolve_precision,
    reuse_freed_memory,
    without_cudnn_attention,
)
from llm_studio.models.loader import DTYPES
from llm_studio.models.rank_sync import PROCESS_GROUP_TIMEOUT, FsdpRankSync, RankSync
from llm_studio.settings.config import SHARDING_NEEDS_GPUS, HardwareSettings

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedRuntime:
    accelerator: Any
    device: torch.device
    precision: str
    rank_sync: RankSync

    @property
    def world_size(self) -> int:
        return self.accelerator.num_processes

    @property
    def rank(self) -> int:
        return self.accelerator.process_index

    @property
    def is_main_process(self) -> bool:
        return self.accelerator.is_main_process

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.device, DTYPES[self.precision])

    def all_gather_object(self, value: T) -> list[T]:
        """Returns every rank's value, in the order of the ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def all_reduce_gradients(self, weights: Iterable[Tensor]) -> None:
        """Averages the gradients of the weights that are not sharded. FSDP has averaged the others."""
        if self.world_size == 1:
            return
        pending = []
        for weight in (weight for weight in weights if not isinstance(weight, DTensor)):
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.div_(self.world_size)
            pending.append(distributed.all_reduce(weight.grad, async_op=True))
        for work in pending:
            work.wait()

    def free_memory(self) -> int:
        """Returns this process's share. On a CPU, all those of one machine take from the same memory."""
        sharers = int(os.environ.get("LOCAL_WORLD_SIZE", self.world_size)) if self.device.type == "cpu" else 1
        return free_memory(self.device) // sharers

    def used_memory(self) -> int:
        return torch.cuda.memory_allocated() if self.device.type == "cuda" else psutil.Process().memory_info().rss


@contextmanager
def start_runtime(hardware: HardwareSettings, **tracking: Any) -> Iterator[DistributedRuntime]:
    device = resolve_device("cuda" if hardware.gpus else hardware.device)
    group = InitProcessGroupKwargs(backend="nccl" if device == "cuda" else "gloo", timeout=PROCESS_GROUP_TIMEOUT)
    accelerator = Accelerator(
        cpu=device == "cpu",
        mixed_precision="no",  # The scorer casts for itself.
        kwargs_handlers=[group] if int(os.environ.get("WORLD_SIZE", "1")) > 1 else None,
        **tracking,
    )
    if device == "cpu":
        reuse_freed_memory()
    try:
        torch_device = torch.device("cpu") if device == "cpu" else accelerator.device
        if hardware.sharding == "fsdp" and accelerator.num_processes == 1:
            raise InputError(SHARDING_NEEDS_GPUS)
        rank_sync = FsdpRankSync() if hardware.sharding == "fsdp" else RankSync()
        precision = resolve_precision(device, hardware.precision)
        with without_cudnn_attention():
            yield DistributedRuntime(accelerator, torch_device, precision, rank_sync)
        accelerator.end_training()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)  # It is a singleton, and the next run may differ.
