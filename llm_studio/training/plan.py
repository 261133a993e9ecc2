"""What is trained when: the objective's units, and a seeded plan that needs only the step number to resume."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from llm_studio.encoding.tokens import Encoded
from llm_studio.scoring.units import Unit
from llm_studio.settings.config import KTO, SFT, Objective, TrainingSettings


def make_units(examples: Sequence[Encoded], objective: Objective, max_length: int, seed: int) -> list[Unit]:
    units = []
    for example in examples:
        chosen = None if example.label is False else example.sides[0]
        rejected = example.sides[-1] if example.label is False or len(example.sides) == 2 else None
        sides = [(chosen, rejected)]
        if isinstance(objective, SFT | KTO):
            sides = [(chosen, None), (None, rejected if isinstance(objective, KTO) else None)]
        units += [Unit(example.prompt_key, example.rows, *pair) for pair in sides if pair != (None, None)]
    return _with_partners(units, max_length, seed) if isinstance(objective, KTO) else units


def _with_partners(units: list[Unit], max_length: int, seed: int) -> list[Unit]:
    """Each unit borrows an answer from the next prompt in a seeded circle, so no answer meets its own prompt."""
    groups = _by_prompt(units)
    circle = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    paired = list(units)
    for group, following in zip(circle, circle[1:] + circle[:1], strict=True) if len(circle) > 1 else ():
        for index, partner in zip(group, itertools.cycle(following)):
            own, answer = units[index].trained[0], units[partner].trained[0].answer
            paired[index] = replace(
                units[index], mismatched=replace(own, answer=answer[: max_length - len(own.prompt)])
            )
    return paired


def _by_prompt(units: Sequence[Unit]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, unit in enumerate(units):
        groups[unit.prompt_key].append(index)
    return list(groups.values())


class Plan:
    def __init__(self, units: Sequence[Unit], settings: TrainingSettings) -> None:
        self.units, self.settings = units, settings
        size = settings.batch_size
        groups = _by_prompt(units) if settings.group_by_prompt else [[index] for index in range(len(units))]
        self._groups = [group[start : start + size] for group in groups for start in range(0, len(group), size)]
        self.steps_per_epoch = math.ceil(len(units) / size)
        self.steps = settings.max_steps or max(1, round(settings.epochs * self.steps_per_epoch))

    def after(self, done: int) -> Iterator[tuple[int, list[Unit]]]:
        """The steps that follow `done`, each with its number and its units."""
        epoch: list[list[int]] = []
        for step in range(done, self.steps):
            number, place = divmod(step, self.steps_per_epoch)
            if place == 0 or not epoch:
                epoch = self._epoch(number)
            yield step + 1, [self.units[index] for index in epoch[place]]

    def _epoch(self, number: int) -> list[list[int]]:
        """A group goes whole into the step where its first unit falls. No group is larger than a step."""
        steps: list[list[int]] = [[] for _ in range(self.steps_per_epoch)]
        placed = 0
        for index in np.random.default_rng([self.settings.seed, number]).permutation(len(self._groups)):
            steps[placed // self.settings.batch_size] += self._groups[index]
            placed += len(self._groups[index])
        if not steps[-1]:  # The last group began in the step before, which holds more than one group.
            size = len(self._groups[index])
            steps[-2], steps[-1] = steps[-2][:-size], steps[-2][-size:]
        if len(steps) > 1 and not steps[-2]:
            steps[-2], steps[-1] = steps[-1][:-1], steps[-1][-1:]
        return steps

    def learning_rate_factor(self, step: int) -> float:
        warmup = math.ceil(self.settings.warmup_fraction * self.steps)
        if step <= warmup:
            return step / warmup
        done = (step - 1 - warmup) / (self.steps - warmup)
        return {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[
            self.settings.schedule
        ]
