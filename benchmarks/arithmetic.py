"""How fast a device multiplies matrices, and how much multiplying a workload needs."""

import time

import torch

from benchmarks import workloads
from benchmarks.trial import MAX_LENGTH
from llm_studio.encoding.loading import encoder_for
from llm_studio.models.pretrained import DTYPES, Pretrained
from llm_studio.models.ref import ModelRef
from llm_studio.scoring.layouts import SHARED, distinct
from llm_studio.scoring.packing import pack
from llm_studio.scoring.products import linear
from llm_studio.settings.config import LengthSettings, TrainingSettings
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.training.plan import EpochPlan
from llm_studio.training.units import make_units


def product_rate(device: str, precision: str) -> float:
    """The best of several large matrix products, in FLOP a second, through the kernel that our own take."""
    size = 8192 if device == "cuda" else 1024
    matrix, best = torch.randn(size, size, device=device, dtype=DTYPES[precision]), 0.0
    for _ in range(40):
        started = time.perf_counter()
        linear(matrix, matrix)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best


def needed_flop(model: str, workload: workloads.Workload, name: str, batch: int) -> tuple[float, float]:
    """The products that our tokens need, after sharing: with the frozen weights, and in causal attention.

    LoRA's products, and any that we recompute or mask, are not counted.
    """
    source, objective = Pretrained.find(ModelRef(base=model)), OBJECTIVES[name]()
    encoder = encoder_for(source, LengthSettings(max_length=MAX_LENGTH), workload.examples)
    units = make_units(encoder.encode(workload.examples)[0], objective, MAX_LENGTH, 0)
    sizes = source.config
    width = getattr(sizes, "head_dim", None) or sizes.hidden_size // sizes.num_attention_heads
    attention = 2 * width * (sizes.num_attention_heads + sizes.num_key_value_heads)
    body = 2 * sizes.hidden_size * sizes.num_hidden_layers * (attention + 3 * sizes.intermediate_size)
    scored = [[t for unit in units for t in unit.scored]] if objective.needs_reference else []
    trained = []
    for _, step in EpochPlan(units, TrainingSettings(batch_size=batch)).after(0):
        trained.append([t for unit in step for t in unit.trained])
        if mismatched := [unit.mismatched for unit in step if unit.mismatched is not None]:
            scored.append(mismatched)
    # A backward pass repeats each product with a frozen weight once, and each of attention's twice.
    passes = scored + 2 * trained
    answers = sum(len(tokens.answer) for each in passes for tokens in distinct(each))
    frozen = body * sum(SHARED.cost(each) for each in passes) + 2 * sizes.hidden_size * sizes.vocab_size * answers
    keys_seen = sum(int((pack(each, torch.device("cpu")).positions + 1).sum()) for each in passes + trained)
    return frozen, 4 * sizes.num_attention_heads * width * sizes.num_hidden_layers * keys_seen
