"""The sequences that one term of a loss needs."""

from dataclasses import dataclass

from llm_studio.encoding.tokens import Tokens


@dataclass(frozen=True)
class Unit:
    """What one term of the loss needs: a pair, or one good (`chosen`) or bad (`rejected`) answer."""

    key: str  # Its example's.
    prompt_key: str
    rows: tuple[int, ...]
    chosen: Tokens | None
    rejected: Tokens | None
    mismatched: Tokens | None = None  # For KTO: this prompt with the answer to another.

    @property
    def trained(self) -> list[Tokens]:
        return [tokens for tokens in (self.chosen, self.rejected) if tokens is not None]

    @property
    def scored(self) -> list[Tokens]:
        return self.trained + ([self.mismatched] if self.mismatched is not None else [])


def trained(unit: Unit) -> list[Tokens]:
    return unit.trained


def scored(unit: Unit) -> list[Tokens]:
    return unit.scored
