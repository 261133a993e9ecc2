"""Log-probabilities from a model that is only read: no gradients, one process."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.tokens import Tokens
from llm_studio.errors import RunError
from llm_studio.models.pretrained import DTYPES
from llm_studio.models.runtime import Runtime, autocast, without_cudnn_attention
from llm_studio.scoring.layouts import alone, distinct
from llm_studio.scoring.scorer import Scorer
from llm_studio.scoring.startup_check import enable_fast_paths

_TOKENS = 1280  # In a pass. Few enough to fit wherever the model answers a prompt.


def reading_scorer(
    model: Any, chat: ChatFormat, precision: str, sequences: Sequence[Tokens], runtime: Runtime | None = None
) -> Scorer:
    """With the fast paths that pass their check. They stay on, so the model can then no longer be sampled from."""
    scorer = Scorer(model, chat, partial(autocast, model.device, DTYPES[precision]))
    with torch.no_grad():
        enable_fast_paths(scorer, "auto", sequences, precision, runtime)
    return scorer


def log_probabilities(scorer: Scorer, sequences: Sequence[Tokens]) -> Iterator[dict[str, float]]:
    """Those of each pass's answers, by digest."""
    layout = scorer.layout
    for batch in layout.micro_batches(layout.ordered(distinct(sequences), alone), alone, _TOKENS, 4 * _TOKENS):
        with torch.no_grad(), without_cudnn_attention():
            scores = scorer(batch).logp
        if not scores.isfinite().all():
            raise RunError("The model's scores are not finite numbers. Use bf16 or fp32, not fp16.")
        yield dict(zip((tokens.digest for tokens in batch), scores.tolist(), strict=True))
