"""Attention over a whole prefix tree in one call of torch's flash kernel.

The kernel takes a run of queries and a run of keys for each sequence, and aligns the causal mask to the lower right.
So a branch gives the queries, and its path the keys. Paths repeat what branches share, so keys and values are
gathered for the call alone, and again for the backward pass. They keep their own number of heads.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import AuxRequest, varlen_attn

from llm_studio.scoring.packing import Tree

_WIDEST_HEAD = 256
# torch 2.11 takes fewer key heads without being told.
_GROUPED: dict[str, Any] = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}


def is_offered(device: torch.device) -> bool:
    return device.type == "cuda"


def has_kernel(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def obstacle(query: Tensor, value: Tensor) -> str | None:
    width = query.shape[-1]
    if not has_kernel(query.device):
        return "the GPU is older than Ampere"
    if value.dtype not in (torch.bfloat16, torch.float16):
        return "the precision is fp32"
    if width > _WIDEST_HEAD or width % 8 or width != value.shape[-1]:
        return "the flash kernel does not take heads of this model's width"
    return None


def varlen_attention(query: Tensor, key: Tensor, value: Tensor, tree: Tree, scale: float, window: int | None) -> Tensor:
    """Takes (1, heads, tokens, width), and returns (1, tokens, heads, width)."""
    states = (each.squeeze(0).transpose(0, 1).contiguous() for each in (query, key, value))
    return _Varlen.apply(*states, tree, scale, (window - 1 if window else -1, 0))[None]


class _Varlen(torch.autograd.Function):
    """`varlen_attn` would itself keep the gathered keys and values, so its backward operation is called by hand."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, tree: Tree, scale: float, window: tuple[int, int]
    ) -> Tensor:
        runs: tuple[Any, ...] = (*tree.bounds, max(branch.size for branch in tree.branches), max(tree.path_sizes))
        keys, values = key.index_select(0, tree.paths), value.index_select(0, tree.paths)
        output, log_sums = varlen_attn(
            query, keys, values, *runs, return_aux=AuxRequest(lse=True), scale=scale, window_size=window, **_GROUPED
        )
        ctx.save_for_backward(query, key, value, output, log_sums)
        ctx.paths, ctx.runs, ctx.scale, ctx.window = tree.paths, runs, scale, window
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None, None]:
        query, key, value, output, log_sums = ctx.saved_tensors
        dropout_seed = torch.zeros(2, dtype=torch.uint64, device=query.device)
        d_query, d_keys, d_values = torch.ops.torch_attn._varlen_attn_backward(
            *(gradient.contiguous(), query, key.index_select(0, ctx.paths), value.index_select(0, ctx.paths)),
            *(output, log_sums, *ctx.runs, ctx.window == (-1, 0), dropout_seed, ctx.scale, list(ctx.window)),
        )
        return d_query, _summed(d_keys, ctx.paths, key), _summed(d_values, ctx.paths, value), None, None, None


def _summed(gradients: Tensor, paths: Tensor, like: Tensor) -> Tensor:
    """In fp32, since a shared token has a term from every branch below it."""
    return torch.zeros_like(like, dtype=torch.float32).index_add_(0, paths, gradients.float()).to(like.dtype)
