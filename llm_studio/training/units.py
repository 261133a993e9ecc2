"""Examples -> the objective's units. An example is encoded only when one of its units is asked for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from llm_studio.data.examples import Example
from llm_studio.encoding.tokens import Encoded, Tokens
from llm_studio.scoring.units import Unit
from llm_studio.settings.objectives import KTO, SFT, Objective


class Slot(NamedTuple):
    """Which answers of which example a unit holds."""

    example: int
    chosen: bool
    rejected: bool


class UnitSource:
    def __init__(
        self,
        examples: Sequence[Example | Encoded],
        encoded: Callable[[int], Encoded | None],
        objective: Objective,
        max_length: int,
        seed: int,
    ) -> None:
        """`encoded` gives the example at an index, or None when it is set aside."""
        self._encoded, self._max_length = encoded, max_length
        self.slots = [slot for index, example in enumerate(examples) for slot in _slots(index, example, objective)]
        self.prompt_keys = [examples[slot.example].prompt_key for slot in self.slots]
        groups = by_prompt(self.prompt_keys) if isinstance(objective, KTO) else []
        self._circle = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
        self._seats = {
            index: (seat, place) for seat, group in enumerate(self._circle) for place, index in enumerate(group)
        }

    def units(self, indices: Sequence[int]) -> list[Unit]:
        """Without those whose example is set aside."""
        found = []
        for index in indices:
            if unit := self._plain_unit(index):
                found.append(replace(unit, mismatched=self._mismatched(index, unit)) if self._circle else unit)
        return found

    def _plain_unit(self, index: int) -> Unit | None:
        slot = self.slots[index]
        if (example := self._encoded(slot.example)) is None:
            return None
        chosen = example.sides[0] if slot.chosen else None
        rejected = example.sides[-1] if slot.rejected else None
        return Unit(example.key, example.prompt_key, example.rows, chosen, rejected)

    def _mismatched(self, index: int, unit: Unit) -> Tokens | None:
        """For KTO, a unit borrows an answer from the next prompt in a seeded circle, so none meets its own prompt."""
        seat, place = self._seats[index]
        for distance in range(1, len(self._circle)):
            following = self._circle[(seat + distance) % len(self._circle)]
            from_its_place = (following[(place + offset) % len(following)] for offset in range(len(following)))
            if partner := next(filter(None, map(self._plain_unit, from_its_place)), None):
                own = unit.trained[0]
                return replace(own, answer=partner.trained[0].answer[: self._max_length - len(own.prompt)])
        return None


def make_units(examples: Sequence[Encoded], objective: Objective, max_length: int, seed: int) -> list[Unit]:
    source = UnitSource(examples, examples.__getitem__, objective, max_length, seed)
    return source.units(range(len(source.slots)))


def by_prompt(prompt_keys: Sequence[str]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(prompt_keys):
        groups[key].append(index)
    return list(groups.values())


def _slots(index: int, example: Example | Encoded, objective: Objective) -> list[Slot]:
    has_good = example.label is not False
    has_bad = example.label is False or len(example.sides) == 2
    if not isinstance(objective, SFT | KTO):
        return [Slot(index, has_good, has_bad)]
    good = [Slot(index, chosen=True, rejected=False)] if has_good else []
    bad = [Slot(index, chosen=False, rejected=True)] if has_bad and isinstance(objective, KTO) else []
    return good + bad
