"""Each step's batch and learning rate, as a seeded plan that needs only the step number to resume."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Self

import numpy as np

from llm_studio.scoring.examples import EncodedExample
from llm_studio.settings.config import TrainingSettings
from llm_studio.training.examples import LazyExamples, group_by_prompt

_TIMESCALE_WITHOUT_WARMUP = 10_000  # As in transformers.


class StepPlan(ABC):
    def __init__(self, prompt_keys: Sequence[str], settings: TrainingSettings) -> None:
        self.settings, size, num_examples = settings, settings.batch_size, len(prompt_keys)
        groups = group_by_prompt(prompt_keys) if settings.group_by_prompt else [[n] for n in range(num_examples)]
        self._groups = [group[start : start + size] for group in groups for start in range(0, len(group), size)]
        self.steps_per_epoch = math.ceil(num_examples / size)
        self.steps = settings.count_steps(num_examples)

    @abstractmethod
    def iter_steps(self, steps_done: int = 0) -> Iterator[tuple[int, list[EncodedExample]]]:
        """Yields the remaining steps, each as its number, which counts from 1, and its batch."""

    def used_examples(self) -> list[EncodedExample]:
        return [example for _, batch in islice(self.iter_steps(), self.steps_per_epoch) for example in batch]

    def lr_factor(self, step: int) -> float:
        """Returns the learning rate schedule's multiplier at a step: a linear warmup, and then the decay."""
        if (warmup_steps := self.settings.warmup_steps) is None:
            warmup_steps = math.ceil(self.settings.warmup_fraction * self.steps)
        if step <= warmup_steps:
            return step / warmup_steps
        schedule, floor, decay_step = self.settings.schedule, self.settings.final_rate_fraction, step - 1 - warmup_steps
        if schedule == "inverse_sqrt":
            timescale = warmup_steps or _TIMESCALE_WITHOUT_WARMUP
            return max(floor, math.sqrt(timescale / (timescale + decay_step)))
        progress = decay_step / (self.steps - warmup_steps)
        factors = {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
        return floor + (1 - floor) * factors[schedule]

    def _shuffle_groups(self, epoch: int) -> list[list[int]]:
        """Returns the epoch's groups of indices. None exceeds a batch, and each goes whole into the one it begins."""
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self._groups))
        return [self._groups[index] for index in order]


class EpochPlan(StepPlan):
    """A plan of any number of epochs, over examples that are all encoded."""

    def __init__(self, examples: Sequence[EncodedExample], settings: TrainingSettings) -> None:
        super().__init__([example.prompt_key for example in examples], settings)
        self._examples = examples

    def iter_steps(self, steps_done: int = 0) -> Iterator[tuple[int, list[EncodedExample]]]:
        batches: list[list[int]] = []
        for step in range(steps_done, self.steps):
            epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
            if step_in_epoch == 0 or not batches:
                batches = self._build_batches(epoch)
            yield step + 1, [self._examples[index] for index in batches[step_in_epoch]]

    def _build_batches(self, epoch: int) -> list[list[int]]:
        batches: list[list[int]] = [[] for _ in range(self.steps_per_epoch)]
        groups, count = self._shuffle_groups(epoch), 0
        for group in groups:
            batches[count // self.settings.batch_size] += group
            count += len(group)
        if not batches[-1]:  # The last group began in the batch before, which holds more than one group.
            size = len(groups[-1])
            batches[-2], batches[-1] = batches[-2][:-size], batches[-2][-size:]
        if len(batches) > 1 and not batches[-2]:
            batches[-2], batches[-1] = batches[-1][:-1], batches[-1][-1:]
        return batches


class PartialEpochPlan(StepPlan):
    """A plan for the start of the first epoch, which encodes only the examples that it reaches.

    Its batches are those of an `EpochPlan`, unless an example is unusable: then the next takes its place.
    """

    _batches: list[list[EncodedExample]]

    @classmethod
    def try_build(
        cls, lazy: LazyExamples, settings: TrainingSettings, encode: Callable[[list[int]], object]
    ) -> Self | None:
        """Returns None for a run that needs every example. `encode` prepares many at once, which is quicker."""
        plan, size = cls(lazy.prompt_keys, settings), settings.batch_size
        if plan.steps > plan.steps_per_epoch - 2:  # The last two batches of an epoch are evened out.
            return None
        groups = plan._shuffle_groups(0)
        encode([lazy.specs[index].dataset_index for group in groups for index in group][: plan.steps * size])
        plan._batches, count = [[] for _ in range(plan.steps)], 0
        for group in groups:
            examples = lazy.get(group)
            if len(examples) < len(group) and not settings.max_steps:
                return None  # A share of an epoch is a share of the usable examples, so they must be counted.
            plan._batches[count // size] += examples
            count += len(examples)
            if count >= plan.steps * size:
                return plan
        return None

    def iter_steps(self, steps_done: int = 0) -> Iterator[tuple[int, list[EncodedExample]]]:
        return enumerate(self._batches[steps_done:], steps_done + 1)
