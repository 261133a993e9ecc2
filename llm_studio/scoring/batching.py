"""Work -> micro-batches within a token budget. How a step is divided never changes its result."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from llm_studio.encoding.tokens import Tokens, common_prefix
from llm_studio.scoring.packing import sort_key

T = TypeVar("T")
Sides = Callable[[T], Sequence[Tokens]]


def distinct(sequences: Iterable[Tokens]) -> list[Tokens]:
    return list({tokens.digest: tokens for tokens in sequences}.values())


def cost(sequences: Iterable[Tokens], layout: str) -> int:
    """The tokens that one forward pass over these sequences holds."""
    batch = distinct(sequences)
    if layout == "padded":
        return len(batch) * max(map(len, batch), default=0)
    rows = sorted((tokens.ids for tokens in batch), key=sort_key)
    return sum(map(len, rows)) - sum(map(common_prefix, rows, rows[1:]))


def in_sharing_order(items: Iterable[T], sides: Sides[T], layout: str) -> list[T]:
    """Shared: equal and similar prompts side by side. Padded: similar lengths side by side."""
    if layout == "padded":
        return sorted(items, key=lambda item: -max(map(len, sides(item))))
    return sorted(items, key=lambda item: sort_key(sides(item)[0].prompt))


def micro_batches(items: Sequence[T], sides: Sides[T], layout: str, target: int, limit: int) -> list[list[T]]:
    """Fill each micro-batch to `target` tokens. The items of one prompt stay together up to `limit`.

    `items` are in sharing order. An item is never divided, even when it exceeds the limit.
    """
    batches: list[list[T]] = []
    held: list[Tokens] = []  # The last micro-batch's sequences.
    size = 0

    def grown(group: Sequence[T]) -> int:
        added = [tokens for item in group for tokens in sides(item)]
        if layout == "padded":
            return cost([*held, *added], layout)
        recent = held[-len(added) - 2 :]  # Only neighbours are compared, which can overstate but never understate.
        return size + cost([*recent, *added], layout) - cost(recent, layout)

    for _, members in groupby(items, key=lambda item: sort_key(sides(item)[0].prompt)):
        group = list(members)
        whole = cost((tokens for item in group for tokens in sides(item)), layout) <= limit
        for index, part in enumerate([group] if whole else [[item] for item in group]):
            if not batches or grown(part) > (limit if index else target):
                batches.append([])
                held, size = [], 0
            size = grown(part)
            batches[-1] += part
            held += [tokens for item in part for tokens in sides(item)]
    return batches
