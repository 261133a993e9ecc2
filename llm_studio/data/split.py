"""The held-out split: whole conversation trees and whole prompts, never rows."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from llm_studio.data.examples import Conversation, Example
from llm_studio.files import fingerprint
from llm_studio.settings.config import DataSettings

MIN_PROMPTS = 20  # Fewer held-out prompts give no verdict.


@dataclass(frozen=True)
class Split:
    train: list[Example]
    validation: list[Example]


def split_examples(examples: Sequence[Example], validation: Sequence[Example] | None, settings: DataSettings) -> Split:
    """Families are ordered by a hash of their content, so fixing a few rows barely changes what is held out."""
    families = sorted(
        _families(examples), key=lambda family: fingerprint([settings.split_seed, examples[family[0]].prompt_key])
    )
    held: set[int] = set()
    if validation is None and settings.validation_fraction and len(families) > 1:
        wanted = max(1, round(settings.validation_fraction * len(examples)))
        for family in families:
            overshoot = len(held) + len(family) - wanted
            if overshoot <= wanted - len(held) and len(held) + len(family) < len(examples):
                held.update(family)
        smallest = min(families, key=len)
        held = held or set(smallest)
    kept = [index for family in reversed(families) for index in family if index not in held][: settings.max_examples]
    return Split([examples[i] for i in sorted(kept)], list(validation or (examples[i] for i in sorted(held))))


def spread_over_prompts(examples: Sequence[Example], limit: int, seed: int) -> list[Example]:
    """At most `limit` examples (0: all), of as many prompts as possible, which gives the tightest interval."""
    if not limit or len(examples) <= limit:
        return list(examples)
    shuffled = sorted(range(len(examples)), key=lambda index: fingerprint([seed, examples[index].record()]))
    seen: Counter[str] = Counter()
    turns = {}
    for index in shuffled:
        turns[index] = seen[examples[index].prompt_key]
        seen[examples[index].prompt_key] += 1
    return [examples[index] for index in sorted(sorted(shuffled, key=turns.__getitem__)[:limit])]


def unrelated(examples: Sequence[Example], trained: Sequence[Example]) -> list[Example]:
    """Those whose conversation is no trained one's, and neither goes on from one nor leads up to one."""
    stages = [_stages(example, context) for example in trained for context, _ in example.sides]
    passed, ends = {mark for marks in stages for mark in marks}, {marks[-1] for marks in stages}
    own = ((example, _stages(example, example.prompt)) for example in examples)
    return [example for example, marks in own if marks[-1] not in passed and ends.isdisjoint(marks)]


def _families(examples: Sequence[Example]) -> list[list[int]]:
    """Examples are related when they share a tree or a prompt, or when one's conversation goes on from another's."""
    leader = list(range(len(examples)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    stages = [[_stages(example, context) for context, _ in example.sides] for example in examples]
    owners: dict[object, int] = {}
    for index, (example, sides) in enumerate(zip(examples, stages, strict=True)):
        for mark in [*(side[-1] for side in sides), *([example.tree] if example.tree else [])]:
            leader[find(index)] = find(owners.setdefault(mark, index))
    for index, sides in enumerate(stages):
        for mark in sides[0]:
            leader[find(index)] = find(owners.get(mark, index))
    families = defaultdict(list)
    for index in range(len(examples)):
        families[find(index)].append(index)
    return list(families.values())


def _stages(example: Example, context: Conversation) -> list[bytes]:
    """A hash of the conversation after each of its messages."""
    running = hashlib.blake2b(json.dumps(example.images).encode(), digest_size=12)
    stages = []
    for message in context:
        running.update(json.dumps(message, sort_keys=True).encode())
        stages.append(running.digest())
    return stages
