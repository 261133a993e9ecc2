"""Attention over a prefix tree. Each branch's own tokens attend to its path; nothing is ever masked over the whole row.

transformers calls `tree_attention` in place of its own, and passes the tree on as a forward argument, so that a
checkpointed layer sees it again when it is recomputed.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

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

    def __getitem__(self, _: object) -> "Window":
        """Some models slice their mask to the queries that they keep. Here they keep all."""
        return self


def window_of(*, local_size: int | None = None, **_: Any) -> Window | None:
    return Window(local_size) if local_size else None


@dataclass(frozen=True)
class Call:
    """One layer's attention. Queries, keys and values are (1, heads, tokens, width)."""

    module: nn.Module
    query: Tensor
    key: Tensor
    value: Tensor
    tree: Tree
    window: int | None  # None when no branch outgrows it.
    options: dict[str, Any]

    @property
    def scale(self) -> float:
        return self.options.get("scaling") or self.query.shape[-1] ** -0.5


def is_plain(options: dict[str, Any]) -> bool:
    """With no soft-cap and no sinks."""
    return options.get("softcap") is None and options.get("s_aux") is None


def eager_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, options: dict[str, Any]
) -> Tensor:
    """The model's own, which knows its soft-capping and sinks."""
    eager = sys.modules[type(module).__module__].eager_attention_forward
    return eager(module, query, key, value, bias, **options)[0]


class BackEnd(NamedTuple):
    suits: Callable[[Call], bool]
    attend: Callable[[Call], Tensor]  # Returns (1, tokens, heads, width).


def tree_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Window | None, *, tree: Tree, **options: Any
) -> tuple[Tensor, None]:
    window = mask.size if mask and mask.size < max(tree.path_sizes) else None
    call = Call(module, query.to(value.dtype), key.to(value.dtype), value, tree, window, options)
    back_end = next(each for each in BACK_ENDS if each.suits(call))
    return back_end.attend(call), None


def _by_branch(attend: Callable[[Call, Tensor, Tensor, Tensor], Tensor], call: Call) -> Tensor:
    tree = call.tree
    queries = call.query.split([branch.size for branch in tree.branches], dim=2)
    keys = call.key.index_select(2, tree.paths).split(tree.path_sizes, dim=2)
    values = call.value.index_select(2, tree.paths).split(tree.path_sizes, dim=2)
    return torch.cat([attend(call, *states) for states in zip(queries, keys, values, strict=True)], dim=1)


def _fused(call: Call, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """On CUDA, a lower-right causal bias selects the flash or the memory-efficient kernel, with no mask in memory."""
    groups = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1)
    if call.window and call.window < key.shape[2]:
        mask = _visible(query, key, call.window)
    else:
        mask = causal_lower_right(query.shape[2], key.shape[2])
    return scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=call.scale).transpose(1, 2)


def _stock(call: Call, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    bias = query.new_zeros(1, 1, query.shape[2], key.shape[2])
    bias.masked_fill_(~_visible(query, key, call.window), torch.finfo(query.dtype).min)
    return eager_attention(call.module, query, key, value, bias, call.options)


def _visible(query: Tensor, key: Tensor, window: int | None) -> Tensor:
    positions = torch.arange(key.shape[2], device=key.device)
    distance = positions[-query.shape[2] :, None] - positions
    return (distance >= 0) & (distance < (window or key.shape[2]))


BLOCKED = BackEnd(
    suits=lambda call: is_plain(call.options) and call.window is None and call.query.device.type == "cpu",
    attend=lambda call: blocked_attention(call.query, call.key, call.value, call.tree, call.scale),
)
FUSED = BackEnd(suits=lambda call: is_plain(call.options), attend=partial(_by_branch, _fused))
STOCK = BackEnd(suits=lambda call: True, attend=partial(_by_branch, _stock))
BACK_ENDS = (BLOCKED, FUSED, STOCK)  # The first that suits a call takes it.

AttentionInterface.register(NAME, tree_attention)
AttentionMaskInterface.register(NAME, window_of)
