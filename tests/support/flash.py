"""The contract of torch's flash kernel, written plainly for a CPU, beneath the real `varlen_attn`."""

from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import patch

import torch

from llm_studio.scoring import varlen


def attend(query, key, value, query_bounds, key_bounds, longest_query, longest_key, is_causal, **options):
    """Takes (tokens, heads, width). A query's place among its keys is counted from the end."""
    for bounds, states, longest in ((query_bounds, query, longest_query), (key_bounds, key, longest_key)):
        assert bounds.dtype == torch.int32 and bounds.is_contiguous() and states.stride(-1) == 1
        assert (bounds[0], bounds[-1], bounds.diff().max()) == (0, len(states), longest)
    assert query.dtype == key.dtype == value.dtype
    left, right = options["window_size_left"], 0 if is_causal else options["window_size_right"]
    key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for each in (key, value))
    outputs, log_sums = [], []
    for queries, keys in zip(pairwise(query_bounds.tolist()), pairwise(key_bounds.tolist()), strict=True):
        q, k, v = query[slice(*queries)].double(), key[slice(*keys)].double(), value[slice(*keys)].double()
        behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
        hidden = ((behind > left) & (left >= 0)) | ((-behind > right) & (right >= 0))
        scores = (torch.einsum("qhw,khw->hqk", q, k) * options["scale"]).masked_fill(hidden, -torch.inf)
        outputs.append(torch.einsum("hqk,khw->qhw", scores.softmax(-1), v))
        log_sums.append(scores.logsumexp(-1))
    return torch.cat(outputs).to(query.dtype), torch.cat(log_sums, dim=1).float()


@contextmanager
def flash_on_the_cpu():
    """It takes fp32 too, so that nothing hides in rounding. Yields each forward call's keys' shape."""
    calls = []

    def forward(query, key, value, *bounds_and_sizes, **options):
        *runs, dropout, is_causal, _ = bounds_and_sizes
        assert dropout == 0
        calls.append(key.shape)
        return *attend(query, key, value, *runs, is_causal, **options), *[torch.empty(0)] * 3

    def backward(gradient, query, key, value, output, log_sums, *rest, **options):
        *runs, _, is_causal, _, _ = rest

        def attending(*states):
            return attend(*states, *runs, is_causal, **options)

        again, pull_back, sums_again = torch.func.vjp(attending, query, key, value, has_aux=True)
        torch.testing.assert_close((output, log_sums), (again, sums_again))
        return pull_back(gradient)

    with (
        torch.library._scoped_library("aten", "IMPL") as kernels,  # noqa: SLF001
        patch.object(varlen, "is_offered", lambda device: True),
        patch.object(varlen, "obstacle", lambda query, value: None),
    ):
        kernels.impl("_flash_attention_forward", forward, "CPU")
        kernels.impl("_flash_attention_backward", backward, "CPU")
        yield calls
