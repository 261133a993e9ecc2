"""Attention over a prefix tree with torch's flash kernel for a CPU, which in fp32 is faster than products in blocks.

The kernel's causal mask starts at the first key. So a branch attends to its own tokens and to those that it inherits
in two calls, which are joined by their sums of weights. Given the joined output, each call's backward pass is exact.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from llm_studio.scoring.packing import Tree

# The public function does not return the sums of weights.
_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


def obstacle(query: Tensor, value: Tensor) -> str | None:
    if value.dtype != torch.float32:
        return "in 16 bits it is slower"
    return None if query.shape[-1] == value.shape[-1] else "the values are not as wide as the keys"


def flash_attention(query: Tensor, key: Tensor, value: Tensor, tree: Tree, scale: float) -> Tensor:
    """Takes (1, heads, tokens, width), and returns (1, tokens, heads, width)."""
    return _Flash.apply(query, key, value, tree, scale)


class _Flash(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tree: Tree, scale: float) -> Tensor:
        output, log_sums = query.new_empty(query.transpose(1, 2).shape), query.new_empty(query.shape[:3])
        by_head = output.transpose(1, 2)
        for rows, seen, is_own in _calls(tree):
            part, sums = _FORWARD(
                query[:, :, rows], key.index_select(2, seen), value.index_select(2, seen), is_causal=is_own, scale=scale
            )
            if not is_own:
                part.lerp_(by_head[:, :, rows], (log_sums[:, :, rows] - sums).sigmoid_()[..., None])
                sums = sums.logaddexp(log_sums[:, :, rows])
            by_head[:, :, rows], log_sums[:, :, rows] = part, sums
        ctx.save_for_backward(query, key, value, output, log_sums)
        ctx.tree, ctx.scale = tree, scale
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        query, key, value, output, log_sums = ctx.saved_tensors
        gradient, output = gradient.transpose(1, 2), output.transpose(1, 2)
        d_query, d_key, d_value = map(torch.zeros_like, (query, key, value))
        for rows, seen, is_own in _calls(ctx.tree):
            d_rows, d_keys, d_values = _BACKWARD(
                *(gradient[:, :, rows], query[:, :, rows], key.index_select(2, seen), value.index_select(2, seen)),
                *(output[:, :, rows], log_sums[:, :, rows]),
                dropout_p=0.0,
                is_causal=is_own,
                scale=ctx.scale,
            )
            d_query[:, :, rows].add_(d_rows)
            d_key.index_add_(2, seen, d_keys)
            d_value.index_add_(2, seen, d_values)
        return d_query, d_key, d_value, None, None


def _calls(tree: Tree) -> Iterator[tuple[slice, Tensor, bool]]:
    """The places of the queries and of the keys, and whether those are the same. A branch's own call comes first."""
    for branch, path in zip(tree.branches, tree.paths.split(tree.path_sizes), strict=True):
        rows = slice(branch.start, branch.start + branch.size)
        yield rows, path[branch.inherited :], True
        if branch.inherited:
            yield rows, path[: branch.inherited], False
