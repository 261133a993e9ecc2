"""Loading a model a weight at a time, so that it is never whole in memory.

transformers does the reading, with all its renaming, stacking and quantizing. torch's registration hooks show each
weight as it is put in its place.
"""

import os
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from llm_studio.models.pretrained import Pretrained


def stream_weights(source: Pretrained, precision: str, take: Callable[[Any, str, nn.Parameter], bool]) -> Any:
    """The base model, on the host. `take(model, name, weight)` sees each weight; one that it takes is left on meta."""
    parents: dict[nn.Module, tuple[nn.Module, str]] = {}
    faults: list[Exception] = []

    def placed(parent: nn.Module, name: str, child: nn.Module) -> None:
        parents[child] = parent, name

    def loaded(module: nn.Module, name: str, weight: nn.Parameter) -> nn.Parameter | None:
        if weight.is_meta or not getattr(weight, "_is_hf_initialized", False):  # It does not come from the files.
            return None
        while module in parents:
            module, step = parents[module]
            name = f"{step}.{name}"
        try:
            is_taken = take(module, name, weight)
        except Exception as error:
            faults.append(error)
            raise
        if not is_taken:
            return None
        stand_in = nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype, device="meta"), requires_grad=False)
        vars(stand_in)["_is_hf_initialized"] = True
        return stand_in

    with (
        register_module_module_registration_hook(placed),
        register_module_parameter_registration_hook(loaded),  # type: ignore[arg-type]
        patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),  # Its threads would read all the weights ahead.
    ):
        try:
            return source.load_weights(precision, torch.device("cpu"))
        except Exception:
            if faults:  # The caller's own, which must not be explained as a fault of the model's files.
                raise faults[0] from None
            raise
