"""Watches every operation that torch runs: how many there are, what they allocate, and which would wait for a GPU."""

import weakref
from collections import Counter

import torch
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


class Tracker(TorchDispatchMode):
    """The meta device stands in for a GPU. A value that is read from it comes back as -1."""

    def __init__(self, *, resizing=False):
        """FSDP frees a storage by `resizing` it, so then all are added up again each time."""
        super().__init__()
        self.calls, self.waits, self.strays = Counter(), 0, set()
        self.held = self.peak = 0
        self._sizes, self._resizing = weakref.WeakKeyDictionary(), resizing

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if DTensor in types:
            return NotImplemented  # It comes back as operations on plain tensors.
        options = options or {}
        inputs = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        self.calls[operation.name()] += 1
        if (read := self._transfer(operation, inputs, arguments, options)) is not None:
            return read
        result = operation(*arguments, **options)
        given = {id(each.untyped_storage()) for each in inputs}
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and id(tensor.untyped_storage()) not in given:
                self._allocated(tensor)
        if self._resizing:
            self.held = sum(storage.nbytes() for storage in self._sizes)
        self.peak = max(self.peak, self.held + _scratch(operation, inputs))
        return result

    def _transfer(self, operation, inputs, arguments, options):
        on_device = any(each.is_meta for each in inputs)
        target = options.get("device")
        if operation is aten._local_scalar_dense.default and on_device:  # noqa: SLF001
            self.waits += 1
            return -1.0 if inputs[0].is_floating_point() else False
        if operation is aten._to_copy.default and target and (target.type == "meta") != on_device:  # noqa: SLF001
            self.waits += on_device or not options.get("non_blocking")
            return torch.full(inputs[0].shape, -1, dtype=options.get("dtype") or inputs[0].dtype) if on_device else None
        if on_device and any(each.is_cpu and each.ndim for each in inputs):
            self.strays.add(operation.name())
        return None

    def _allocated(self, tensor):
        storage = tensor.untyped_storage()
        if storage in self._sizes or tensor.is_meta == self._resizing:  # Sharding is watched on the host.
            return
        self._sizes[storage] = storage.nbytes()
        self.held += storage.nbytes()
        weakref.finalize(storage, self._freed, storage.nbytes())

    def _freed(self, size):
        self.held -= size


def _scratch(operation, inputs):
    """The flash kernel's backward pass sums the queries' gradient in fp32, and has the keys' and values' for each
    query head. The meta device knows nothing of that."""
    if "varlen_attn_backward" not in operation.name():
        return 0
    _, query, key = inputs[:3]
    return 4 * query.numel() + 2 * len(key) * query[0].numel() * key.element_size()
