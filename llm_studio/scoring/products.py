"""Products with a frozen weight, which are most of a pass's work. They have no gradient of their own."""

from functools import cache

import torch
from torch import Tensor

WORTH_A_KERNEL = 2**24  # Multiplications. oneDNN compiles a kernel for each shape.


@cache
def prefers_onednn() -> bool:
    """torch gives fp32 products to MKL, which leaves the AVX-512 of AMD's processors unused."""
    is_amd = "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_large = len(rows) * weight.numel() >= WORTH_A_KERNEL
    if rows.is_cpu and rows.dtype == torch.float32 and is_large and prefers_onednn():
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return torch.nn.functional.linear(rows, weight, bias)
