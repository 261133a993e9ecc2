"""Next-token sampling: greedy, or with temperature and top-p (nucleus) filtering."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from llm_studio.errors import InputError
from llm_studio.inference.sequence import SequenceState
from llm_studio.models.overflow import not_finite_error
from llm_studio.scoring.packing import to_device

_MIN_TEMPERATURE = 1e-6  # A lower one would overflow, and counts as greedy.
_TOP_K = 512  # These nearly always hold the nucleus, and topk is far cheaper than sorting the vocabulary.


def sample(logits: Tensor, sequences: Sequence[SequenceState], model_dtype: torch.dtype) -> list[int]:
    """Returns each sequence's next token, from its row of `logits`. Reading them is a step's only host sync."""
    logits = _process_logits(logits, sequences)
    if min(token_ids := sample_on_device(logits, sequences).tolist()) < 0:
        raise not_finite_error("The model's scores are not finite numbers, so it cannot answer.", model_dtype)
    return token_ids


def _process_logits(logits: Tensor, sequences: Sequence[SequenceState]) -> Tensor:
    if rows := [row for row, seq in enumerate(sequences) if seq.logits_processors and not seq.finished]:
        logits = logits.to(torch.float32, copy=True)
    for row in rows:
        try:
            for process in sequences[row].logits_processors:
                process(logits[row], sequences[row].output_ids)
        except InputError as error:
            sequences[row].error = error
    return logits


def sample_on_device(logits: Tensor, sequences: Sequence[SequenceState]) -> Tensor:
    """Returns the token ids, with -1 for a row whose scores are not finite."""
    rows_by_params = defaultdict(list)
    for row, seq in enumerate(sequences):
        rows_by_params[seq.params.temperature, seq.params.top_p].append(row)
    if len(rows_by_params) == 1:
        return _sample_alike(logits, sequences)
    token_ids = logits.new_empty(len(logits), dtype=torch.int64)
    for rows in rows_by_params.values():
        indices = to_device(rows, logits.device)
        token_ids[indices] = _sample_alike(logits[indices], [sequences[row] for row in rows])
    return token_ids


def _sample_alike(logits: Tensor, sequences: Sequence[SequenceState]) -> Tensor:
    params, (max_logits, token_ids) = sequences[0].params, logits.max(-1)
    if params.temperature >= _MIN_TEMPERATURE:
        probs = ((logits.float() - max_logits[:, None]) / params.temperature).softmax(-1)
        uniforms = to_device([[seq.next_uniform()] for seq in sequences], logits.device, torch.float32)
        drawn = _inverse_cdf(probs, uniforms) if params.top_p == 1 else _sample_nucleus(probs, uniforms, params.top_p)
        token_ids = drawn[:, 0]
    return token_ids.where(max_logits.isfinite(), -1)


def _sample_nucleus(probs: Tensor, uniforms: Tensor, top_p: float) -> Tensor:
    # Only on a CPU can we ask for free whether the likeliest few were enough.
    top = probs.topk(min(_TOP_K, probs.shape[1])) if probs.is_cpu else None
    sorted_probs, token_ids = top if top and top.values.sum(-1).min() >= top_p else probs.sort(descending=True)
    outside_nucleus = sorted_probs.cumsum(-1) - sorted_probs >= top_p
    return token_ids.gather(1, _inverse_cdf(sorted_probs.masked_fill(outside_nucleus, 0), uniforms))


def _inverse_cdf(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Returns the index that each uniform number selects, which never has a weight of zero."""
    cdf = weights.cumsum(-1)
    indices = torch.searchsorted(cdf, (uniforms * cdf[:, -1:]).clamp(min=torch.finfo(cdf.dtype).tiny))
    return indices.clamp(max=cdf.shape[1] - 1)  # Only a NaN would fall past the end.
