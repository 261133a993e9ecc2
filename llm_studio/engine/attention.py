"""Attention over a prefix tree. Each branch's own tokens attend to its path; nothing is ever masked over the whole row.

transformers calls `tree_attention` in place of its own, and passes the tree on as a forward argument, so that a
checkpointed layer sees it again when it is recomputed.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from llm_studio.engine.packing import Branch, Tree

NAME = "prefix_tree"
BLOCK = 96  # Query rows at a time on a CPU: their scores then stay in the cache.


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
        return _Blocked.apply(query, key, value, tree, scale), None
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


class _Blocked(torch.autograd.Function):
    """Causal attention as matrix products over blocks of queries, which skips the masked half and keeps no scores.

    Query heads that share a key head are folded into the rows: (key heads, tokens * group, width).
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tree: Tree, scale: float) -> Tensor:
        heads, length = key.shape[1], key.shape[2]
        rows = query.new_empty(heads, length, query.shape[1] // heads, query.shape[3])
        torch.mul(query[0].unflatten(0, (heads, -1)).transpose(1, 2), scale, out=rows)
        key, value = key[0].contiguous(), value[0].contiguous()
        output = value.new_empty(length, heads, rows.shape[2], value.shape[2])
        for branch, path in zip(tree.branches, tree.paths.split(tree.path_sizes), strict=True):
            keys, values = _along(key, branch, path), _along(value, branch, path)
            for block, seen, weights in _weights(rows, keys, branch):
                output[block] = (weights @ values[:, :seen]).unflatten(1, (-1, rows.shape[2])).transpose(0, 1)
        ctx.save_for_backward(rows, key, value)
        ctx.tree, ctx.scale = tree, scale
        return output.flatten(1, 2)[None]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        rows, key, value = ctx.saved_tensors
        heads, _, group, _ = rows.shape
        gradient = gradient[0].unflatten(1, (heads, group)).transpose(0, 1).contiguous()
        d_rows = torch.empty_like(rows)
        d_key, d_value = torch.zeros_like(key, dtype=torch.float32), torch.zeros_like(value, dtype=torch.float32)
        for branch, path in zip(ctx.tree.branches, ctx.tree.paths.split(ctx.tree.path_sizes), strict=True):
            keys, values = _along(key, branch, path), _along(value, branch, path)
            d_keys, d_values = (torch.zeros_like(states, dtype=torch.float32) for states in (keys, values))
            for block, seen, weights in _weights(rows, keys, branch):
                d_output = gradient[:, block].flatten(1, 2)
                d_values[:, :seen] += weights.mT @ d_output
                d_scores = torch._softmax_backward_data(d_output @ values[:, :seen].mT, weights, -1, weights.dtype)
                d_rows[:, block] = (d_scores @ keys[:, :seen]).unflatten(1, (-1, group))
                d_keys[:, :seen] += d_scores.mT @ rows[:, block].flatten(1, 2)
            d_key.index_add_(1, path, d_keys)
            d_value.index_add_(1, path, d_values)
        d_query = d_rows.mul_(ctx.scale).transpose(1, 2).flatten(0, 1)
        return d_query[None], d_key[None].to(key.dtype), d_value[None].to(value.dtype), None, None


def _along(states: Tensor, branch: Branch, path: Tensor) -> Tensor:
    return states.index_select(1, path) if branch.inherited else states[:, branch.start : branch.start + branch.size]


def _weights(rows: Tensor, keys: Tensor, branch: Branch) -> Iterator[tuple[slice, int, Tensor]]:
    """For each block of a branch's queries: its place in the row, how many keys it sees, and its attention weights."""
    future = rows.new_full((BLOCK, BLOCK), -torch.inf).triu_(1)[:, None]
    for offset in range(0, branch.size, BLOCK):
        size = min(BLOCK, branch.size - offset)
        block, seen = slice(branch.start + offset, branch.start + offset + size), branch.inherited + offset + size
        scores = rows[:, block].flatten(1, 2) @ keys[:, :seen].mT
        scores.unflatten(1, (size, -1))[..., -size:].add_(future[:size, :, :size])
        yield block, seen, scores.softmax(-1)


AttentionInterface.register(NAME, tree_attention)
AttentionMaskInterface.register(NAME, _window)
