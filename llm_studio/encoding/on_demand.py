"""Examples that are encoded when they are first needed, so that a short run pays only for its own."""

from collections.abc import Iterable, Sequence

from llm_studio.data.examples import Example
from llm_studio.data.findings import Finding
from llm_studio.encoding.encoder import Account, Encoder
from llm_studio.encoding.tokens import Encoded


class OnDemand:
    def __init__(self, encoder: Encoder, examples: Sequence[Example]) -> None:
        self._encoder, self._examples, self._account = encoder, examples, Account()
        self._done: dict[int, Encoded | None] = {}

    def encode(self, indices: Iterable[int]) -> None:
        new = sorted({index for index in indices if index not in self._done})
        attempts = self._encoder.attempts([self._examples[index] for index in new])
        for index, attempt in zip(new, attempts, strict=True):
            self._account.add(attempt)
            self._done[index] = attempt.encoded()

    def get(self, index: int) -> Encoded | None:
        """None for an example that is set aside."""
        self.encode([index])
        return self._done[index]

    def kept(self) -> list[Encoded]:
        """Of those encoded so far, in the order of the examples."""
        return [encoded for index in sorted(self._done) if (encoded := self._done[index])]

    def set_aside(self) -> int:
        return sum(encoded is None for encoded in self._done.values())

    def findings(self) -> list[Finding]:
        return self._account.findings()
