"""The pairs and the model that every contender gets."""

import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from llm_studio.data.audit import audit_sources
from llm_studio.data.examples import Example, text_of
from llm_studio.settings.config import ReadingSettings

WORDS = "the of and to in is that it for on with as was by at from this be or an are not have had but one all we can"
_MAX_CHARACTERS = 6000  # Every pair then fits 2,048 tokens, so no contender cuts anything.


@dataclass(frozen=True)
class Workload:
    name: str
    examples: list[Example]


def from_file(argument: str, pairs: int) -> Workload:
    """`FILE` gives one pair a prompt, `FILE:all` every comparison of each prompt, until there are enough."""
    whole = argument.endswith(":all")
    path = Path(argument.removesuffix(":all"))
    prompts = defaultdict(list)
    for example in audit_sources(path, None, ReadingSettings()).examples:
        if _size(example) <= _MAX_CHARACTERS:
            prompts[example.prompt_key].append(example)
    groups = sorted((group if whole else group[:1] for group in prompts.values()), key=lambda group: _size(group[0]))
    for count in range(1, len(groups) + 1):
        # Evenly spaced by length, so that a few pairs stand for the file.
        chosen = [groups[int((index + 0.5) * len(groups) / count)] for index in range(count)]
        if sum(map(len, chosen)) >= pairs:
            break
    name = f"{path.name}, {'all comparisons' if whole else 'distinct prompts'}"
    return Workload(name, [example for group in chosen for example in group])


def synthetic(pairs: int) -> list[Workload]:
    """Made-up text with the mean lengths, in tokens, of the public files in documentation/performance.md."""
    words = random.Random(0)

    def text(size: int) -> str:
        return " ".join(words.choices(WORDS.split(), k=round(size * words.uniform(0.6, 1.4))))

    def workload(name: str, prompt: int, answer: int, answers: int) -> Workload:
        examples: list[Example] = []
        while len(examples) < pairs:
            context = ({"role": "user", "content": text(prompt)},)
            replies = [{"role": "assistant", "content": text(answer)} for _ in range(answers)]
            for place, better in enumerate(replies):
                examples += [Example("", (), context, better, worse) for worse in replies[place + 1 :]]
        return Workload(name, examples)

    return [
        workload("made-up multi-turn lengths", 260, 155, 2),
        workload("made-up long prompts", 700, 100, 2),
        workload("made-up long prompts, all comparisons", 700, 100, 4),
    ]


def _size(example: Example) -> int:
    return sum(len(text_of(message)) for message in (*example.prompt, *(answer for _, answer in example.sides)))
