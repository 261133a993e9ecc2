"""What is trained when: a seeded plan that needs only the step number to resume."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from llm_studio.scoring.units import Unit
from llm_studio.settings.config import TrainingSettings
from llm_studio.training.units import UnitSource, by_prompt


class Plan(ABC):
    def __init__(self, prompt_keys: Sequence[str], settings: TrainingSettings) -> None:
        """`prompt_keys` has an entry for each unit."""
        self.settings, size = settings, settings.batch_size
        related = by_prompt(prompt_keys) if settings.group_by_prompt else [[n] for n in range(len(prompt_keys))]
        self._groups = [group[start : start + size] for group in related for start in range(0, len(group), size)]
        self.steps_per_epoch = math.ceil(len(prompt_keys) / size)
        self.steps = settings.max_steps or max(1, round(settings.epochs * self.steps_per_epoch))

    @abstractmethod
    def after(self, done: int) -> Iterator[tuple[int, list[Unit]]]:
        """The steps that follow `done`, each with its number and its units."""

    def used_units(self) -> list[Unit]:
        first_epoch = zip(range(self.steps_per_epoch), self.after(0), strict=False)
        return [unit for _, (_, units) in first_epoch for unit in units]

    def learning_rate_factor(self, step: int) -> float:
        warmup = math.ceil(self.settings.warmup_fraction * self.steps)
        if step <= warmup:
            return step / warmup
        done = (step - 1 - warmup) / (self.steps - warmup)
        factors = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return factors[self.settings.schedule]

    def _shuffled_groups(self, epoch: int) -> list[list[int]]:
        """A group goes whole into the step where its first unit falls. No group is larger than a step."""
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self._groups))
        return [self._groups[index] for index in order]


class EpochPlan(Plan):
    """Passes over units that are all at hand."""

    def __init__(self, units: Sequence[Unit], settings: TrainingSettings) -> None:
        super().__init__([unit.prompt_key for unit in units], settings)
        self._units = units

    def after(self, done: int) -> Iterator[tuple[int, list[Unit]]]:
        epoch: list[list[int]] = []
        for step in range(done, self.steps):
            number, place = divmod(step, self.steps_per_epoch)
            if place == 0 or not epoch:
                epoch = self._epoch(number)
            yield step + 1, [self._units[index] for index in epoch[place]]

    def _epoch(self, number: int) -> list[list[int]]:
        steps: list[list[int]] = [[] for _ in range(self.steps_per_epoch)]
        groups, placed = self._shuffled_groups(number), 0
        for group in groups:
            steps[placed // self.settings.batch_size] += group
            placed += len(group)
        if not steps[-1]:  # The last group began in the step before, which holds more than one group.
            size = len(groups[-1])
            steps[-2], steps[-1] = steps[-2][:-size], steps[-2][-size:]
        if len(steps) > 1 and not steps[-2]:
            steps[-2], steps[-1] = steps[-1][:-1], steps[-1][-1:]
        return steps


class ShortPlan(Plan):
    """The opening of the first epoch, made from only the examples that it reaches.

    Its steps are those of an EpochPlan, unless an example is set aside: then the next takes its place.
    """

    def __init__(self, source: UnitSource, settings: TrainingSettings) -> None:
        super().__init__(source.prompt_keys, settings)
        self._steps: list[list[Unit]] = []

    @classmethod
    def of(
        cls, source: UnitSource, settings: TrainingSettings, encode: Callable[[list[int]], object]
    ) -> "ShortPlan | None":
        """None for a run that needs every example. `encode` prepares many at once, which is quicker."""
        plan = cls(source, settings)
        return plan if plan._fill(source, encode) else None

    def after(self, done: int) -> Iterator[tuple[int, list[Unit]]]:
        return enumerate(self._steps[done:], done + 1)

    def _fill(self, source: UnitSource, encode: Callable[[list[int]], object]) -> bool:
        if self.steps > self.steps_per_epoch - 2:  # The last two steps of an epoch are evened out.
            return False
        size, groups = self.settings.batch_size, self._shuffled_groups(0)
        in_order = [source.slots[index].example for group in groups for index in group]
        encode(in_order[: self.steps * size])
        self._steps, placed = [[] for _ in range(self.steps)], 0
        for group in groups:
            units = source.units(group)
            if len(units) < len(group) and not self.settings.max_steps:
                return False  # A share of an epoch is a share of the usable examples, so they must be counted.
            self._steps[placed // size] += units
            placed += len(units)
            if placed >= self.steps * size:
                return True
        return False
