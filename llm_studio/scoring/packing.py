"""The shared layout: sequences packed into one row as a prefix tree, so that each distinct token is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from llm_studio.encoding.tokens import Ids, Tokens, common_prefix


@dataclass(frozen=True)
class Branch:
    """A run of the row that continues the `inherited` tokens of earlier branches."""

    start: int
    size: int
    inherited: int


@dataclass(frozen=True)
class Tree:
    """What attention needs to know about the row."""

    branches: tuple[Branch, ...]
    paths: Tensor  # Each branch's whole sequence as places in the row, one branch after another.
    bounds: Tensor  # In int32: where each branch begins and ends in the row, and where its path does in `paths`.

    @property
    def path_sizes(self) -> list[int]:
        return [branch.inherited + branch.size for branch in self.branches]


@dataclass(frozen=True)
class Pack:
    ids: Tensor
    positions: Tensor
    tree: Tree
    places: list[np.ndarray]  # For each sequence, where its tokens lie in the row.


def sort_key(ids: Ids) -> bytes:
    """In this order, a sequence shares the most with its neighbours."""
    return ids.tobytes()


def pack(batch: Sequence[Tokens], device: torch.device, *, feed_last: bool = False) -> Pack:
    """A sequence's last token is only ever a target, so it is left out unless `feed_last`."""
    inputs = [tokens.ids if feed_last else tokens.ids[:-1] for tokens in batch]
    places: list[np.ndarray] = [np.empty(0, np.int64)] * len(batch)
    branches, ids, positions, paths = [], [], [], []
    previous, size = None, 0
    for index in sorted(range(len(batch)), key=lambda index: sort_key(inputs[index])):
        shared = 0 if previous is None else common_prefix(inputs[previous], inputs[index])
        own = len(inputs[index]) - shared
        places[index] = np.concatenate([places[previous or 0][:shared], np.arange(size, size + own)])
        if own:
            branches.append(Branch(size, own, shared))
            ids.append(inputs[index][shared:])
            positions.append(np.arange(shared, shared + own))
            paths.append(places[index])
        previous, size = index, size + own
    row, row_positions, tree_paths = (as_tensor(np.concatenate(parts), device) for parts in (ids, positions, paths))
    sizes = [[0, *(branch.size for branch in branches)], [0, *map(len, paths)]]
    bounds = as_tensor(np.cumsum(sizes, axis=1), device, torch.int32)
    return Pack(row[None], row_positions[None], Tree(tuple(branches), tree_paths, bounds), places)


def as_tensor(values: np.ndarray | Sequence[Any], device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """A copy from ordinary memory would wait until the GPU has done all that it was given."""
    on_host = torch.tensor(values, dtype=dtype).contiguous()
    if device.type == "cuda":
        on_host = on_host.pin_memory()
    return on_host.to(device, non_blocking=device.type != "mps")
