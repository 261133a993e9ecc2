"""Attention over a prefix tree. Each branch's own tokens attend to its path; nothing is ever masked over the whole row.

transformers calls `tree_attention` in place of its own, and passes the tree on as a forward argument, so that a
checkpointed layer sees it again when it is recomputed.
"""

import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from llm_studio.scoring.blocked import blocked_attention
from llm_studio.scoring.packing import Tree

NAME = "prefix_tree"


@dataclass(frozen=True)
class Window:
    """Stands in for the mask. The mask builder is the only place that knows every model's window."""

    size: int


def _window(*, local_size: int | None = None, **_: Any) -> Window | None:
    return Window(local_size) if local_size else None


def tree_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Window | None, *, tree: Tree, **options: Any
) -> tuple[Tensor, None]:
    """Takes (1, heads, tokens, width), and returns (1, tokens, heads, width)."""
    window = mask.size if mask and mask.size < max(tree.path_sizes) else None
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    query, key = query.to(value.dtype), key.to(value.dtype)
    is_plain = options.get("softcap") is None and options.get("s_aux") is None
    if is_plain and window is None and uses_blocks(query.device):
        return blocked_attention(query, key, value, tree, scale), None
    queries = query.split([branch.size for branch in tree.branches], dim=2)
    keys, values = (states.index_select(2, tree.paths).split(tree.path_sizes, dim=2) for states in (key, value))
    outputs = [
        _fused(q, k, v, window, scale) if is_plain else _stock(module, q, k, v, window, options)
        for q, k, v in zip(queries, keys, values, strict=True)
    ]
    return torch.cat(outputs, dim=1), None


def uses_blocks(device: torch.device) -> bool:
    return device.type == "cpu"


def _fused(query: Tensor, key: Tensor, value: Tensor, window: int | None, scale: float) -> Tensor:
    """On CUDA, a lower-right causal bias selects the flash or the memory-efficient kernel, with no mask in memory."""
    groups = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1)
    if window and window < key.shape[2]:
        mask = _visible(query, key, window)
    else:
        mask = causal_lower_right(query.shape[2], key.shape[2])
    return scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale).transpose(1, 2)


def _stock(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None, options: dict[str, Any]
) -> Tensor:
    """The model's own eager attention, which knows its soft-capping and sinks."""
    bias = query.new_zeros(1, 1, query.shape[2], key.shape[2])
    bias.masked_fill_(~_visible(query, key, window), torch.finfo(query.dtype).min)
    eager = sys.modules[type(module).__module__].eager_attention_forward
    return eager(module, query, key, value, bias, **options)[0]


def _visible(query: Tensor, key: Tensor, window: int | None) -> Tensor:
    positions = torch.arange(key.shape[2], device=key.device)
    distance = positions[-query.shape[2] :, None] - positions
    return (distance >= 0) & (distance < (window or key.shape[2]))


AttentionInterface.register(NAME, tree_attention)
AttentionMaskInterface.register(NAME, _window)
