"""The split history, which keeps each prompt on the side of the split that it had in a dataset's earlier versions.

A side depends on a run's validation fraction and seed, so it cannot be stored. The history holds what is needed to draw
every earlier version's split again: the groups of related prompts, in the batches in which they came.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple, Self

from llm_studio.data.example_groups import draw_held_out, draw_order, group_related, prompt_hashes
from llm_studio.data.examples import Example
from llm_studio.errors import InputError


@dataclass
class PromptGroup:
    """Prompts that share a side of the split. An example in groups whose sides differ is left out."""

    is_held_out: bool | None  # A validation file decides it. None: it is drawn.
    line: int = 0  # Each dataset of a mix has its own line of batches.
    batch: int = 0
    prompt_key: str = ""
    size: int = 0  # The number of its examples when it was added.
    keys: list[str] = field(default_factory=list)
    ends: list[str] = field(default_factory=list)  # The hashes of its whole prompts.
    stages: list[str] = field(default_factory=list)  # The hashes of their shorter prefixes.
    is_model_written: bool = False

    def add(self, examples: Sequence[Example], *, with_prompts: bool = True) -> None:
        prompts = [side for example in examples for side in prompt_hashes(example)] if with_prompts else []
        self.keys = list(dict.fromkeys([*self.keys, *(example.key for example in examples)]))
        self.ends = list(dict.fromkeys([*self.ends, *(side[-1] for side in prompts)]))
        self.stages = list(dict.fromkeys([*self.stages, *(prefix for side in prompts for prefix in side[:-1])]))


@dataclass(frozen=True)
class SplitHistory:
    groups: list[PromptGroup]

    @classmethod
    def from_examples(cls, examples: Sequence[Example], validation: Sequence[Example] | None) -> "SplitHistory":
        """Returns a history that gives the same split as these examples have without one."""
        if validation is None:
            return cls(_new_batch(examples, 0, 0))
        groups = [PromptGroup(False), PromptGroup(True)]
        for group, members in zip(groups, (examples, validation), strict=True):
            group.add(members)
        return cls(groups)

    def update(self, examples: Sequence[Example], validation: Sequence[Example]) -> "SplitHistory":
        """Returns the next version's history. A new example joins its prompt's groups, related ones, or a new batch."""
        groups, lookup = [replace(group) for group in self.groups], _GroupIndex(self.groups)
        known: dict[int, list[Example]] = defaultdict(list)
        related: dict[int, list[Example]] = defaultdict(list)
        unknown, ungrouped = [], []
        for example in (*examples, *validation):
            own = lookup.keys.get(example.key, set())
            same = [lookup.ends.get(side[-1], set()) for side in prompt_hashes(example)]
            if not all(same):
                unknown.append(example)
            elif not all(indices & own for indices in same):
                for index in lookup.find_related(example):  # In a mix, its prompt may be related to the other side.
                    known[index].append(example)
        for members in ([unknown[index] for index in indices] for indices in group_related(unknown)):
            indices = set().union(*(lookup.find_related(e) | lookup.keys.get(e.key, set()) for e in members))
            for index in indices:
                related[index] += members
            if not indices:
                ungrouped += members
        for index, group in enumerate(groups):
            if index in known or index in related:
                group.add(known[index], with_prompts=False)
                group.add(related[index])
        validation_keys = {example.key for example in validation}
        new_validation = [example for example in validation if example.key not in lookup.keys]
        new_train = [example for example in ungrouped if example.key not in validation_keys]
        return SplitHistory(groups + _new_groups(groups, new_train, new_validation))

    @classmethod
    def merge(cls, sources: Sequence["MixedHistory"]) -> Self:
        """Returns a mix's history. An example joins the related groups of the sources that have the best rank.

        If that rank is better than its own source's, it leaves its own groups, and so takes their side.
        """
        groups: list[list[PromptGroup]] = []
        for source in sources:
            lines = max((group.line + 1 for earlier in groups for group in earlier), default=0)
            groups.append([_renumbered(group, lines, source.prefix) for group in source.history.groups])
        lookups = list(map(_GroupIndex, groups))
        joining: dict[tuple[int, int, bool], list[Example]] = defaultdict(list)
        for own, source in enumerate(sources):
            leaving = []
            for example in source.examples:
                related = [
                    (n, index) for n, lookup in enumerate(lookups) if n != own for index in lookup.find_related(example)
                ]
                best = min([source.rank, *(sources[n].rank for n, _ in related)])
                leaving += [example] if best < source.rank else []
                for n, index in related:
                    if sources[n].rank == best:
                        joining[n, index, best < source.rank].append(example)
            _leave_groups(groups[own], leaving)
        for (n, index, has_left_its_own), examples in joining.items():
            groups[n][index].add(examples, with_prompts=has_left_its_own)
        return cls([group for own_groups in groups for group in own_groups])

    def always_held_out(self) -> set[str]:
        """Returns the keys of the examples that belong in the validation file."""
        others = {key for group in self.groups if not group.is_held_out for key in group.keys}
        return {key for group in self.groups if group.is_held_out for key in group.keys} - others

    def assign_sides(self, examples: Iterable[Example], fraction: float, seed: int) -> list[set[bool]]:
        """Returns, for each example, whether its groups are held out: a set of two where they disagree."""
        sides: dict[str, set[bool]] = defaultdict(set)
        for group, is_held_out in self._draw_sides(fraction, seed):
            for key in group.keys:
                sides[key].add(is_held_out)
        per_example = [sides[example.key] for example in examples]
        if not all(per_example):
            raise InputError("The dataset's record of its held-out prompts is damaged. Restore its folder.")
        return per_example

    def _draw_sides(self, fraction: float, seed: int) -> Iterable[tuple[PromptGroup, bool]]:
        yield from ((group, group.is_held_out) for group in self.groups if group.is_held_out is not None)
        totals: dict[int, tuple[int, int]] = {}
        open_groups = sorted((g for g in self.groups if g.is_held_out is None), key=lambda g: (g.line, g.batch))
        for (line, _), members in groupby(open_groups, lambda group: (group.line, group.batch)):
            batch = draw_order(list(members), seed, lambda group: (group.prompt_key, group.is_model_written))
            sizes, (earlier, held) = [group.size for group in batch], totals.get(line, (0, 0))
            drawn = draw_held_out(sizes, fraction, earlier, held)
            totals[line] = (earlier + sum(sizes), held + sum(sizes[index] for index in drawn))
            yield from ((group, index in drawn) for index, group in enumerate(batch))


class MixedHistory(NamedTuple):
    history: SplitHistory
    prefix: str  # That of its keys in the mix.
    examples: Sequence[Example]  # With that prefix.
    rank: float  # The lower it is, the more runs rely on its split.


class _GroupIndex:
    """The indices of the groups that have each example key or prompt hash."""

    def __init__(self, groups: Sequence[PromptGroup]) -> None:
        self.keys: dict[str, set[int]] = {}
        self.ends: dict[str, set[int]] = {}
        self.stages: dict[str, set[int]] = {}
        for index, group in enumerate(groups):
            for table, names in ((self.keys, group.keys), (self.ends, group.ends), (self.stages, group.stages)):
                for name in names:
                    table.setdefault(name, set()).add(index)

    def find_related(self, example: Example) -> set[int]:
        """Returns the groups that have the example's prompt, one that it continues, or one that continues it."""
        sides = prompt_hashes(example)
        earlier = (self.ends.get(prefix_hash, set()) for side in sides for prefix_hash in side)
        return set().union(*earlier, *(self.stages.get(side[-1], set()) for side in sides))


def _renumbered(group: PromptGroup, lines: int, prefix: str) -> PromptGroup:
    return replace(group, line=group.line + lines, keys=[prefix + key for key in group.keys])


def _leave_groups(groups: list[PromptGroup], examples: Sequence[Example]) -> None:
    """Empties the drawn groups that hold only these examples. Each keeps its size, so the others keep their sides."""
    keys = {example.key for example in examples}
    for group in groups:
        if group.is_held_out is None and keys.issuperset(group.keys):
            group.keys, group.ends, group.stages = [], [], []


def _new_groups(groups: list[PromptGroup], examples: list[Example], validation: list[Example]) -> list[PromptGroup]:
    last = max(((group.line, group.batch) for group in groups if group.is_held_out is None), default=None)
    fixed = [(PromptGroup(True), validation), (PromptGroup(False), [] if last else examples)]
    for group, members in fixed:
        group.add(members)
    return [group for group, members in fixed if members] + (_new_batch(examples, last[0], last[1] + 1) if last else [])


def _new_batch(examples: Sequence[Example], line: int, number: int) -> list[PromptGroup]:
    groups = []
    for members in group_related(examples):
        groups.append(PromptGroup(None, line, number, examples[members[0]].prompt_key, len(members)))
        groups[-1].add([examples[index] for index in members])
        groups[-1].is_model_written = examples[members[0]].is_model_written
    return groups
