"""The error for a model that gives NaN or infinity."""

import torch

from llm_studio.errors import RunError

_FP16_ADVICE = "fp16 may have overflowed: set hardware.precision to bf16 or fp32."
_DIVERGED = "Its weights may be damaged, or have diverged in training."


def not_finite_error(problem: str, dtype: torch.dtype, advice: str = _DIVERGED) -> RunError:
    """bf16 has the range of fp32, so another precision is advised only in fp16."""
    return RunError(" ".join([problem, advice, *([_FP16_ADVICE] if dtype == torch.float16 else [])]))
