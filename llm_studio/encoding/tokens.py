"""Encoded examples. Only the answer's tokens are trained: they are told by position, never by token id."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]
IGNORED = -100


@dataclass(frozen=True)
class Pictures:
    """What the processor needs to make a prompt's pixels again; they are too large to keep."""

    text: str
    images: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Tokens:
    prompt: Ids
    answer: Ids
    pictures: Pictures | None = None

    def __len__(self) -> int:
        return len(self.prompt) + len(self.answer)

    @property
    def ids(self) -> Ids:
        return np.concatenate([self.prompt, self.answer])

    @cached_property
    def digest(self) -> str:
        """Equal digests have equal scores."""
        content = hashlib.blake2b(b"%d:" % len(self.prompt) + self.ids.tobytes(), digest_size=16)
        for image in self.pictures.images if self.pictures else ():
            content.update(image.encode())
        return content.hexdigest()

    def without_answer(self) -> "Tokens":
        return Tokens(self.prompt, self.answer[:0], self.pictures)

    def record(self) -> dict[str, list[int]]:
        return {"input_ids": self.ids.tolist(), "labels": [IGNORED] * len(self.prompt) + self.answer.tolist()}


@dataclass(frozen=True)
class Encoded:
    key: str
    rows: tuple[int, ...]
    prompt_key: str
    sides: tuple[Tokens, ...]  # The answer, then the rejected answer if there is one.
    label: bool | None


def as_ids(values: object) -> Ids:
    return np.asarray(values, dtype=np.int32)


def common_prefix(first: Ids, second: Ids) -> int:
    size = min(len(first), len(second))
    differences = np.flatnonzero(first[:size] != second[:size])
    return int(differences[0]) if len(differences) else size
