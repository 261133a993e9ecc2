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
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface

from llm_studio.scoring import cpu_flash, varlen
from llm_studio.scoring.blocked import blocked_attention
from llm_studio.scoring.packing import Tree

NAME = "prefix_tree"
QUERY_BLOCK = 1024  # Where a mask or the scores lie in memory, this many queries attend at a time.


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
    """How one layer attends. It holds no states, so that a checkpointed layer can let them go."""

    module: nn.Module
    tree: Tree
    scale: float
    window: int | None  # None when no branch outgrows it.
    options: dict[str, Any]


class States(NamedTuple):
    """Each is (1, heads, tokens, width)."""

    query: Tensor
    key: Tensor
    value: Tensor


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
    name: str
    obstacle: Callable[[Call, States], str | None]
    attend: Callable[[Call, States], Tensor]  # Returns (1, tokens, heads, width).


class Choice:
    """The back ends that a model may take, of which the first that suits a call takes it, and what came of that."""

    def __init__(self, *, with_varlen: bool) -> None:
        self._back_ends = (VARLEN, *BACK_ENDS) if with_varlen else BACK_ENDS
        self.taken: set[str] = set()
        self.obstacles: dict[BackEnd, str] = {}

    def attend(self, call: Call, states: States) -> Tensor:
        for back_end in self._back_ends:
            if not (obstacle := back_end.obstacle(call, states)):
                break
            self.obstacles[back_end] = obstacle
        self.taken.add(back_end.name)
        return back_end.attend(call, states)


def tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Window | None,
    *,
    tree: Tree,
    choice: Choice,
    **options: Any,
) -> tuple[Tensor, None]:
    window = mask.size if mask and mask.size < max(tree.path_sizes) else None
    # Under autocast, a norm with fp32 weights may have widened any of the three.
    device = value.device.type
    is_cast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if is_cast else value.dtype
    call = Call(module, tree, options.get("scaling") or query.shape[-1] ** -0.5, window, options)
    return choice.attend(call, States(query.to(dtype), key.to(dtype), value.to(dtype))), None


def _by_branch(attend: Callable[[Call, Tensor, Tensor, Tensor], Tensor], call: Call, states: States) -> Tensor:
    """Each block is computed again in the backward pass, so that its keys, values and scores need not be kept."""
    sizes, seen = [], []
    for branch, path in zip(call.tree.branches, call.tree.paths.split(call.tree.path_sizes), strict=True):
        for first in range(branch.inherited, len(path), QUERY_BLOCK):
            sizes.append(min(QUERY_BLOCK, len(path) - first))
            seen.append(path[max(0, first + 1 - (call.window or len(path))) : first + QUERY_BLOCK])

    def block(query: Tensor, key: Tensor, value: Tensor, places: Tensor) -> Tensor:
        return attend(call, query, key.index_select(2, places), value.index_select(2, places))

    run = partial(checkpoint, block, use_reentrant=False, preserve_rng_state=False)
    blocks = zip(states.query.split(sizes, dim=2), seen, strict=True)
    return torch.cat([run(query, states.key, states.value, places) for query, places in blocks], dim=1)


def _sdpa(call: Call, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The memory-efficient kernel, which older cards and fp32 take, needs a key head for each query head."""
    groups = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1)
    is_causal = query.shape[2] == key.shape[2] <= (call.window or key.shape[2])
    mask = None if is_causal else _visible(query, key, call.window)
    return scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal, scale=call.scale).transpose(1, 2)


def _eager(call: Call, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    bias = query.new_zeros(1, 1, query.shape[2], key.shape[2])
    bias.masked_fill_(~_visible(query, key, call.window), torch.finfo(query.dtype).min)
    return eager_attention(call.module, query, key, value, bias, call.options)


def _visible(query: Tensor, key: Tensor, window: int | None) -> Tensor:
    positions = torch.arange(key.shape[2], device=key.device)
    distance = positions[-query.shape[2] :, None] - positions
    return (distance >= 0) & (distance < (window or key.shape[2]))


def _unless_plain(call: Call, _: States) -> str | None:
    return None if is_plain(call.options) else "the model has soft-caps or attention sinks"


def _unless_plain_on_a_cpu(call: Call, states: States) -> str | None:
    return _unless_plain(call, states) if states.key.is_cpu and not call.window else "it is for a CPU, with no window"


VARLEN = BackEnd(
    "varlen",
    lambda call, states: _unless_plain(call, states) or varlen.obstacle(states.query, states.value),
    lambda call, states: varlen.varlen_attention(*states, call.tree, call.scale, call.window),
)
CPU_FLASH = BackEnd(
    "flash by branch",
    lambda call, states: _unless_plain_on_a_cpu(call, states) or cpu_flash.obstacle(states.query, states.value),
    lambda call, states: cpu_flash.flash_attention(*states, call.tree, call.scale),
)
BLOCKED = BackEnd(
    "blocked",
    _unless_plain_on_a_cpu,
    lambda call, states: blocked_attention(*states, call.tree, call.scale),
)
SDPA = BackEnd("sdpa by branch", _unless_plain, partial(_by_branch, _sdpa))
EAGER = BackEnd("eager by branch", lambda call, states: None, partial(_by_branch, _eager))
BACK_ENDS = (CPU_FLASH, BLOCKED, SDPA, EAGER)

AttentionInterface.register(NAME, tree_attention)
AttentionMaskInterface.register(NAME, window_of)
