"""The values that a bitsandbytes weight stands for. The library takes seconds to import, so only such a weight does."""

from typing import Any

from torch import Tensor


def is_4bit(weight: Any) -> bool:
    return getattr(weight, "quant_state", None) is not None


def expanded(weight: Any) -> Tensor:
    """Any other weight is returned as it is."""
    if is_4bit(weight):
        from bitsandbytes.functional import dequantize_4bit

        return dequantize_4bit(weight.data, weight.quant_state)
    if getattr(weight, "SCB", None) is not None:
        from bitsandbytes.functional import int8_vectorwise_dequant

        return int8_vectorwise_dequant(weight.data, weight.SCB)
    return weight
