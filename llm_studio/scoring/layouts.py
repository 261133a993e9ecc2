"""How sequences lie in a forward pass, and so how work is best divided. The division never changes a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from llm_studio.encoding.tokens import Tokens, common_prefix
from llm_studio.scoring.packing import sort_key

T = TypeVar("T")
Sides = Callable[[T], Sequence[Tokens]]  # An item's sequences.


def distinct(sequences: Iterable[Tokens]) -> list[Tokens]:
    return list({tokens.digest: tokens for tokens in sequences}.values())


def alone(tokens: Tokens) -> list[Tokens]:
    """The sides of an item that is itself a sequence."""
    return [tokens]


class Layout(ABC):
    name: str

    @abstractmethod
    def cost(self, sequences: Iterable[Tokens]) -> int:
        """The tokens that one forward pass over these sequences holds."""

    @abstractmethod
    def added_cost(self, held: list[Tokens], added: list[Tokens]) -> int:
        """What a pass over `held` grows by. It may overstate, and never understates."""

    @abstractmethod
    def ordered(self, items: Iterable[T], sides: Sides[T]) -> list[T]:
        """Those that are cheap together, side by side."""

    @abstractmethod
    def share(self, ordered: Sequence[T], rank: int, processes: int) -> Sequence[T]:
        """One process's part."""

    def micro_batches(self, ordered: Sequence[T], sides: Sides[T], target: int, limit: int) -> list[list[T]]:
        """Fill each micro-batch to `target` tokens. The items of one prompt stay together up to `limit`.

        An item is never divided, even when it exceeds the limit.
        """
        batches: list[list[T]] = []
        held: list[Tokens] = []  # The last micro-batch's sequences.
        size = 0
        for _, members in groupby(ordered, key=lambda item: sort_key(sides(item)[0].prompt)):
            group = list(members)
            fits = self.cost(sequences_of(group, sides)) <= limit
            parts = [group] if fits else [[item] for item in group]
            for index, part in enumerate(parts):
                added = sequences_of(part, sides)
                if not batches or size + self.added_cost(held, added) > (limit if index else target):
                    batches.append([])
                    held, size = [], 0
                size += self.added_cost(held, added)
                batches[-1] += part
                held += added
        return batches


def sequences_of(items: Iterable[T], sides: Sides[T]) -> list[Tokens]:
    return [tokens for item in items for tokens in sides(item)]


class _Shared(Layout):
    """One row, as a prefix tree."""

    name = "shared"

    def cost(self, sequences: Iterable[Tokens]) -> int:
        rows = sorted((tokens.ids for tokens in distinct(sequences)), key=sort_key)
        return sum(map(len, rows)) - sum(map(common_prefix, rows, rows[1:]))

    def added_cost(self, held: list[Tokens], added: list[Tokens]) -> int:
        neighbours = held[-len(added) - 2 :]
        return self.cost([*neighbours, *added]) - self.cost(neighbours)

    def ordered(self, items: Iterable[T], sides: Sides[T]) -> list[T]:
        return sorted(items, key=lambda item: sort_key(sides(item)[0].prompt))

    def share(self, ordered: Sequence[T], rank: int, processes: int) -> Sequence[T]:
        """Neighbours stay together."""
        return ordered[rank * len(ordered) // processes : (rank + 1) * len(ordered) // processes]


class _Padded(Layout):
    """A row a sequence, each as long as the longest."""

    name = "padded"

    def cost(self, sequences: Iterable[Tokens]) -> int:
        rows = distinct(sequences)
        return len(rows) * max(map(len, rows), default=0)

    def added_cost(self, held: list[Tokens], added: list[Tokens]) -> int:
        return self.cost([*held, *added]) - self.cost(held)

    def ordered(self, items: Iterable[T], sides: Sides[T]) -> list[T]:
        return sorted(items, key=lambda item: -max(map(len, sides(item))))

    def share(self, ordered: Sequence[T], rank: int, processes: int) -> Sequence[T]:
        """They are dealt out, being sorted by length."""
        return ordered[rank::processes]


SHARED, PADDED = _Shared(), _Padded()
