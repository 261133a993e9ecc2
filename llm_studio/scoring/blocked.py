"""Causal attention over a prefix tree for a CPU: matrix products over blocks of queries, which skip the masked half.

No scores are kept: the backward pass recomputes them, which costs little and keeps memory linear in the length.
Query heads that share a key head are folded into the rows: (key heads, tokens * group, width).
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from llm_studio.scoring.packing import Branch, Tree

BLOCK = 160  # Query rows at a time: their scores then stay in the cache.


def blocked_attention(query: Tensor, key: Tensor, value: Tensor, tree: Tree, scale: float) -> Tensor:
    """Takes (1, heads, tokens, width), and returns (1, tokens, heads, width)."""
    return _Blocked.apply(query, key, value, tree, scale)


class _Blocked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tree: Tree, scale: float) -> Tensor:
        heads, length = key.shape[1], key.shape[2]
        rows = query.new_empty(heads, length, query.shape[1] // heads, query.shape[3])
        torch.mul(query[0].unflatten(0, (heads, -1)).transpose(1, 2), scale, out=rows)
        key, value = key[0].contiguous(), value[0].contiguous()
        output = value.new_empty(length, heads, rows.shape[2], value.shape[2])
        future = _future(rows)
        for branch, path in zip(tree.branches, tree.paths.split(tree.path_sizes), strict=True):
            keys, values = _along(key, branch, path), _along(value, branch, path)
            for block, seen in _blocks(branch):
                weights = _weights(rows[:, block], _first(keys, seen), future)
                output[block] = weights.bmm(_first(values, seen)).unflatten(1, (-1, rows.shape[2])).transpose(0, 1)
        ctx.save_for_backward(rows, key, value)
        ctx.tree, ctx.scale = tree, scale
        return output.flatten(1, 2)[None]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        rows, key, value = ctx.saved_tensors
        heads, _, group, _ = rows.shape
        gradient = gradient[0].unflatten(1, (heads, group)).transpose(0, 1)
        d_rows, future = torch.empty_like(rows), _future(rows)
        d_key, d_value = torch.zeros_like(key, dtype=torch.float32), torch.zeros_like(value, dtype=torch.float32)
        for branch, path in zip(ctx.tree.branches, ctx.tree.paths.split(ctx.tree.path_sizes), strict=True):
            keys, values = _along(key, branch, path), _along(value, branch, path)
            d_keys, d_values = (torch.zeros_like(states, dtype=torch.float32) for states in (keys, values))
            for block, seen in _blocks(branch):
                queries, visible = rows[:, block].contiguous(), _first(keys, seen)
                weights = _weights(queries, visible, future)
                d_output = gradient[:, block].contiguous().flatten(1, 2)
                d_values[:, :seen].add_(weights.mT.bmm(d_output))
                d_weights = d_output.bmm(_first(values, seen).mT)
                d_scores = torch._softmax_backward_data(d_weights, weights, -1, weights.dtype)
                d_rows[:, block] = d_scores.bmm(visible).unflatten(1, (-1, group))
                d_keys[:, :seen].add_(d_scores.mT.bmm(queries.flatten(1, 2)))
            d_key.index_add_(1, path, d_keys)
            d_value.index_add_(1, path, d_values)
        d_query = d_rows.mul_(ctx.scale).transpose(1, 2).flatten(0, 1)
        return d_query[None], d_key[None].to(key.dtype), d_value[None].to(value.dtype), None, None


def _along(states: Tensor, branch: Branch, path: Tensor) -> Tensor:
    return states.index_select(1, path) if branch.inherited else states[:, branch.start : branch.start + branch.size]


def _first(states: Tensor, count: int) -> Tensor:
    """A product would copy a slice in any case, and a transposed one far more slowly."""
    return states[:, :count].contiguous()


def _blocks(branch: Branch) -> Iterator[tuple[slice, int]]:
    """Each block of a branch's queries: its place in the row, and how many keys it sees."""
    for offset in range(0, branch.size, BLOCK):
        end = min(offset + BLOCK, branch.size)
        yield slice(branch.start + offset, branch.start + end), branch.inherited + end


def _future(like: Tensor) -> Tensor:
    return like.new_full((BLOCK, BLOCK), -torch.inf).triu_(1)[:, None]


def _weights(queries: Tensor, keys: Tensor, future: Tensor) -> Tensor:
    size, scores = queries.shape[1], queries.flatten(1, 2).bmm(keys.mT)
    scores.unflatten(1, (size, -1))[..., -size:].add_(future[:size, :, :size])
    return scores.softmax(-1)
