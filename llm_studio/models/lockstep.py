"""Keeps the processes of a sharded model in step, although their work differs and one of them may fail.

Each layer's weights are gathered from all processes, so one that missed a gather would hang the others, or hand them
another layer. So they vote on the host before every collective. A process with no work left joins each gather that the
others ask for, and one that has failed says so, upon which all stop at the same place and can try again.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn

from llm_studio.errors import RunError

# For the slowest process, through a long reference pass. A dead one is torchrun's to notice.
WAIT = timedelta(hours=12)
_FAILED, _IDLE = -2, -1  # Any other vote is the number of a collective.


class FailedElsewhereError(RuntimeError):
    """Another process failed. It has that one's message."""


class _Interrupted(BaseException):
    """No handler on the way out may take it for a fault of its own, and go on."""


class Lockstep:
    """For whole models, whose processes need nothing of each other within a pass."""

    is_sharded = False

    def follow(self, units: Sequence[Any]) -> None:
        """The FSDP units of the one sharded model that is loaded, its root first. None of them: it is let go."""

    @contextmanager
    def together(self) -> Iterator[None]:
        """All processes enter. Within it each may run the model as often as it likes, and use no other collective."""
        yield

    def whole_parts(self, model: nn.Module) -> Iterator[nn.Module]:
        """The modules that make up the model. Each has its whole weights until the next is asked for."""
        yield from model.modules()


class ShardedLockstep(Lockstep):
    is_sharded = True

    def __init__(self) -> None:
        self._voters = distributed.new_group(backend="gloo", timeout=WAIT)
        self._units: Sequence[Any] = ()
        self._is_interrupted = False  # Until all have recovered, the others no longer vote.

    def follow(self, units: Sequence[Any]) -> None:
        self._units = units
        for number, unit in enumerate(units):
            unit.set_custom_all_gather(_Gather(self, number))
            unit.set_custom_reduce_scatter(_Scatter(self, len(units) + number))

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
            while (wanted := self._vote(_IDLE)[1]) != _IDLE:
                self._units[wanted].unshard()
                self._units[wanted].reshard()
        except _Interrupted:
            raise FailedElsewhereError(self._recover(None)) from None
        except Exception as error:
            self._tally(_FAILED)
            self._recover(f"{type(error).__name__}: {'out of memory' if isinstance(error, MemoryError) else error}")
            raise
        for unit in self._units:  # The root stays whole after a forward pass, and would miss a change to its shards.
            unit.reshard()

    def whole_parts(self, model: nn.Module) -> Iterator[nn.Module]:
        root, *layers = self._units
        inside = {module for layer in layers for module in layer.modules()}
        for unit in self._units:
            unit.unshard()
            yield from (module for module in unit.modules() if unit is not root or module not in inside)
            unit.reshard()

    def agree(self, collective: int) -> None:
        """Returns when every process is about to run this one."""
        while (votes := self._vote(collective)) != (collective, collective):
            if votes[0] != _IDLE:
                raise RunError("The model's layers do not run in one order on all processes, so it cannot be sharded.")

    def _vote(self, vote: int) -> tuple[int, int]:
        if self._is_interrupted or (votes := self._tally(vote))[0] == _FAILED:
            self._is_interrupted = True
            raise _Interrupted
        return votes

    def _tally(self, vote: int) -> tuple[int, int]:
        """The lowest vote and the highest."""
        both = torch.tensor([-vote, vote])
        distributed.all_reduce(both, distributed.ReduceOp.MAX, self._voters)
        return -int(both[0]), int(both[1])

    def _recover(self, fault: str | None) -> str:
        """Forgets the pass that was cut short, and returns the first fault of any process."""
        self._is_interrupted = False
        faults: list[str | None] = [None] * distributed.get_world_size()
        distributed.all_gather_object(faults, fault, self._voters)
        first, root = next(filter(None, faults)), self._units[0]
        if not hasattr(root, "reset_iter_state"):
            raise RunError(
                f"A sharded pass failed, and torch {torch.__version__} cannot take it up again, as 2.13 can. If memory "
                f"ran out, lower hardware.micro_batch_tokens and resume. The cause: {first[:300]}"
            )
        root.zero_grad()  # The gradients of the layers that are whole just now would outlast the reset.
        root.reset_iter_state()
        return first


class _Collective:
    """What FSDP takes as a custom way to communicate."""

    def __init__(self, lockstep: ShardedLockstep, number: int) -> None:
        self.lockstep, self.number = lockstep, number

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)


class _Gather(_Collective):
    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, async_op: bool = False) -> Any:
        self.lockstep.agree(self.number)
        gather = getattr(distributed, "all_gather_single", None) or distributed.all_gather_into_tensor
        return gather(output_tensor, input_tensor, group=group, async_op=async_op)


class _Scatter(_Collective):
    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, op: Any, async_op: bool = False) -> Any:
        self.lockstep.agree(self.number)
        scatter = getattr(distributed, "reduce_scatter_single", None) or distributed.reduce_scatter_tensor
        return scatter(output_tensor, input_tensor, op=op, group=group, async_op=async_op)
