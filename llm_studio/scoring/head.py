"""The output head, applied only at answer positions and in chunks, so that memory does not grow with the vocabulary."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from llm_studio.models.memory import HEAD_SLICE, TRAINED_HEAD_ROWS
from llm_studio.scoring.products import linear

CHUNK_ROWS = 256
CHUNK_LOGITS = {"cpu": 2**20, "mps": 2**24}  # They stay in the cache. A GPU takes HEAD_SLICE, for any number of rows.


@dataclass(frozen=True)
class Head:
    """Logits are `cap * tanh(scale * layer(hidden) / cap)`; the start-up check compares that with the model's own."""

    layer: nn.Module
    scale: float = 1.0
    cap: float | None = None

    @classmethod
    def of(cls, model: Any) -> "Head":
        config = model.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1.0) / (getattr(config, "logits_scaling", None) or 1.0)
        return cls(model.get_output_embeddings(), scale, getattr(config, "final_logit_softcapping", None))

    @property
    def is_frozen(self) -> bool:
        """And plain, so that no logit need be formed twice."""
        layer = self.layer
        return type(layer) is nn.Linear and layer.bias is None and not layer.weight.requires_grad and not self.cap

    def score(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's log-probability of its target, and its mean logit, in fp32."""
        layer: Any = self.layer
        if self.is_frozen:
            wants_gradient = hidden.requires_grad and torch.is_grad_enabled()
            return _FrozenHead.apply(hidden.to(layer.weight.dtype), layer.weight, targets, self.scale, wants_gradient)
        rows = CHUNK_ROWS if hidden.is_cpu else TRAINED_HEAD_ROWS
        chunks = zip(hidden.split(rows), targets.split(rows), strict=True)
        scores = [checkpoint(self._score_chunk, *chunk, use_reentrant=False) for chunk in chunks]
        return torch.cat([logp for logp, _ in scores]), torch.cat([logit for _, logit in scores])

    def _score_chunk(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.layer(hidden).float() * self.scale
        return score_logits(torch.tanh(logits / self.cap) * self.cap if self.cap else logits, targets)


def score_logits(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    return -nn.functional.cross_entropy(logits.float(), targets, reduction="none"), logits.detach().float().mean(-1)


class _FrozenHead(torch.autograd.Function):
    """A running softmax over slices of the vocabulary, so that each slice of the weights is read once.

    The weights are frozen, so the gradient of a row's log-probability, `W[target] - softmax @ W`, is formed on the way
    and only scaled in the backward pass: no logit is kept or recomputed.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, scale: float, wants_gradient: bool
    ) -> tuple[Tensor, Tensor]:
        rows = len(hidden)
        peak = hidden.new_full((rows, 1), -torch.inf, dtype=torch.float32)
        mass, total, picked = (torch.zeros_like(peak) for _ in range(3))
        expected = torch.zeros_like(hidden, dtype=torch.float32)
        max_logits = CHUNK_LOGITS.get(hidden.device.type)
        width = max(256, max_logits // rows // 256 * 256) if max_logits else HEAD_SLICE
        for start in range(0, len(weight), width):
            part = weight[start : start + width]
            logits = linear(hidden, part).float()
            if scale != 1:
                logits *= scale
            places = targets[:, None] - start
            picked = torch.where(places >= 0, logits.gather(1, places.clamp(0, len(part) - 1)), picked)
            total += logits.sum(1, keepdim=True)
            previous, peak = peak, torch.maximum(peak, logits.amax(1, keepdim=True))
            fade, weights = (previous - peak).exp_(), logits.sub_(peak).exp_()
            mass = mass * fade + weights.sum(1, keepdim=True)
            if wants_gradient:
                expected.mul_(fade).add_(linear(weights.to(part.dtype), part.T))
        if wants_gradient:
            ctx.save_for_backward((weight[targets] - expected.div_(mass)).mul_(scale))
        ctx.dtype = hidden.dtype
        mean_logit = total[:, 0] / len(weight)
        ctx.mark_non_differentiable(mean_logit)
        return (picked - peak - mass.log())[:, 0], mean_logit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None, None, None, None]:
        return (ctx.saved_tensors[0] * gradient[:, None]).to(ctx.dtype), None, None, None, None
