"""Scoring any number of sequences in micro-batches, with no gradients: in a training run, or with a frozen model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.tokens import TokenSequence
from llm_studio.models.device import autocast, without_cudnn_attention
from llm_studio.models.loader import DTYPES
from llm_studio.models.overflow import not_finite_error
from llm_studio.models.runtime import DistributedRuntime
from llm_studio.scoring.budget import TokenBudget
from llm_studio.scoring.layouts import unique_sequences
from llm_studio.scoring.score_table import ScoreTable, build_score_table, merge_score_tables
from llm_studio.scoring.scorer import BatchScores, LogProbScorer
from llm_studio.scoring.startup_check import enable_fast_paths

_FROZEN_TOKENS = 1280  # A micro-batch of a frozen model. It is small enough to fit wherever the model can generate.


class ScoringEngine(NamedTuple):
    """A run's scorer, with the processes that share its work and the token budget that divides it."""

    scorer: LogProbScorer
    runtime: DistributedRuntime
    budget: TokenBudget

    @torch.no_grad()
    def score_all(
        self, sequences: Iterable[TokenSequence], on_progress: Callable[[float], bool] | None = None
    ) -> ScoreTable:
        """Returns all processes' scores. `on_progress` gets the fraction done, and returns False to stop part way."""
        runtime = self.runtime
        local = self.scorer.layout.split_for_rank(unique_sequences(sequences), runtime.rank, runtime.world_size)
        scored: list[tuple[list[TokenSequence], BatchScores]] = []

        def score_remaining() -> None:
            done = sum(len(batch) for batch, _ in scored)
            for batch in self.budget.micro_batches(local[done:]):
                scores = self.scorer(self.budget.start_pass(batch))
                # Progress must count finished work, so only then does each micro-batch take a host sync.
                scored.append((batch, BatchScores(*(field.cpu() for field in scores)) if on_progress else scores))
                done += len(batch)
                if on_progress and not on_progress(done / len(local)):
                    return

        self.budget.retry_on_oom(score_remaining)
        return merge_score_tables(runtime.all_gather_object(build_score_table(scored)))


def build_frozen_scorer(
    model: Any,
    chat: ChatFormat,
    precision: str,
    sequences: Sequence[TokenSequence],
    runtime: DistributedRuntime | None = None,
) -> LogProbScorer:
    """Returns a scorer for a model that is not trained. Its fast paths stay on, so the model can no longer generate."""
    scorer = LogProbScorer(model, chat, partial(autocast, model.device, DTYPES[precision]))
    with torch.no_grad():
        enable_fast_paths(scorer, "auto", sequences, precision, runtime)
    return scorer


def iter_logps(scorer: LogProbScorer, sequences: Sequence[TokenSequence]) -> Iterator[dict[str, float]]:
    """Yields the answers' log-probabilities by digest, a micro-batch at a time, in this process alone."""
    layout = scorer.layout
    for batch in layout.micro_batches(layout.sort(unique_sequences(sequences)), _FROZEN_TOKENS, 4 * _FROZEN_TOKENS):
        with torch.no_grad(), without_cudnn_attention():
            logp = scorer(batch).logp
        if not logp.isfinite().all():
            raise not_finite_error("The model's scores are not finite numbers.", scorer.model.dtype)
        yield dict(zip((tokens.digest for tokens in batch), logp.tolist(), strict=True))
