"""The state of a sequence while it is generated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from llm_studio.encoding.tokens import TokenSequence
from llm_studio.inference.params import SamplingParams

StepCallback = Callable[[], bool]  # Called after each decode step. Returning False ends generation.
LogitsProcessor = Callable[[Tensor, Sequence[int]], None]  # Changes a row of logits in place, given the output so far.


@dataclass(eq=False)
class SequenceState:
    prompt: TokenSequence
    index: int  # Among the completions of its prompt.
    max_new_tokens: int
    params: SamplingParams
    output_ids: list[int] = field(default_factory=list)
    logits_processors: Sequence[LogitsProcessor] = ()
    error: Exception | None = None  # That of a logits processor, which ends this sequence alone.
    reached_eos: bool = False
    aborted: bool = False

    @property
    def finished(self) -> bool:
        return self.reached_eos or self.aborted or bool(self.error) or len(self.output_ids) >= self.max_new_tokens

    @property
    def max_length(self) -> int:
        return len(self.prompt) + self.max_new_tokens

    def append_token(self, token_id: int, eos_token_ids: Sequence[int]) -> None:
        if self.finished:
            return
        if token_id in eos_token_ids:
            self.reached_eos = True
        else:
            self.output_ids.append(token_id)

    def next_uniform(self) -> float:
        """Returns the random number for the next token. It does not depend on the other sequences in the batch."""
        seeds = [self.params.seed, int(self.prompt.digest, 16), self.index, len(self.output_ids)]
        return np.random.default_rng(seeds).random()


def generation_progress(sequences: Sequence[SequenceState]) -> float:
    """Returns the fraction of all `max_new_tokens` that is done. A finished sequence counts in full."""
    done = sum(seq.max_new_tokens if seq.finished else len(seq.output_ids) for seq in sequences)
    return done / sum(seq.max_new_tokens for seq in sequences)
