"""What a contender is asked to do, and what comes of it."""

import time
from dataclasses import dataclass

import torch

RATE, BETA, MAX_LENGTH = 2e-4, 0.1, 2048


@dataclass(frozen=True)
class Trial:
    contender: str
    model: str
    data: str
    objective: str
    precision: str
    device: str
    checkpointing: bool
    folder: str
    batch: int = 8
    quantized: bool = False


@dataclass(frozen=True)
class Timing:
    """In seconds. Loading the model is in neither."""

    preparing: float  # Tokenising ahead, and our start-up checks.
    training: float  # With the reference pass.
    notes: tuple[str, ...] = ()


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
