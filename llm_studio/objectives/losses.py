"""The objectives. Each takes scores and returns unreduced values; documentation/objectives.md has the formulas."""

from dataclasses import dataclass
from functools import singledispatch

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from llm_studio.settings.objectives import CPO, DPO, IPO, KTO, ORPO, SFT, Objective, SimPO


@dataclass(frozen=True)
class Answers:
    """One entry an answer."""

    logp: Tensor  # Summed over the answer's trained tokens.
    tokens: Tensor
    reference: Tensor  # `logp` under the reference model.

    @property
    def mean(self) -> Tensor:
        return self.logp / self.tokens

    @property
    def gain(self) -> Tensor:
        return self.logp - self.reference


@dataclass(frozen=True)
class Terms:
    losses: Tensor  # One an example.
    chosen_rewards: Tensor
    rejected_rewards: Tensor
    nll_weight: float = 0.0


@dataclass(frozen=True)
class Totals:
    """Figures of the whole optimizer step, so that its micro-batches' losses simply add up."""

    examples: int
    chosen_tokens: int
    kl: float = 0.0


def loss(objective: Objective, chosen: Answers, rejected: Answers, totals: Totals) -> Tensor:
    """These answers' share of the step's loss."""
    parts = terms(objective, chosen, rejected, totals.kl)
    return parts.losses.sum() / totals.examples + parts.nll_weight * nll(chosen, totals)


def nll(chosen: Answers, totals: Totals) -> Tensor:
    return -chosen.logp.sum() / max(1, totals.chosen_tokens)


@singledispatch
def terms(objective: Objective, chosen: Answers, rejected: Answers, kl: float) -> Terms:
    """`chosen` and `rejected` line up as pairs, except for KTO, where they are the good and the bad answers."""
    raise NotImplementedError(f"{type(objective).__name__} has no loss")


@terms.register
def _sft(objective: SFT, chosen: Answers, rejected: Answers, kl: float) -> Terms:
    return Terms(torch.zeros_like(chosen.logp), chosen.logp[:0], chosen.logp[:0], nll_weight=1.0)


@terms.register
def _dpo(objective: DPO, chosen: Answers, rejected: Answers, kl: float) -> Terms:
    """Rafailov et al. 2023, equation 7."""
    better, worse = objective.beta * chosen.gain, objective.beta * rejected.gain
    return Terms(_ranking(better - worse, objective.loss, objective.label_smoothing), better, worse, objective.alpha)


@terms.register
def _ipo(objective: IPO, chosen: Answers, rejected: Answers, kl: float) -> Terms:
    """Azar et al. 2023, equation 17, on log-ratios a token."""
    better, worse = chosen.gain / chosen.tokens, rejected.gain / rejected.tokens
    return Terms(_toward(better - worse, objective.beta), objective.beta * better, objective.beta * worse)


@terms.register
def _cpo(objective: CPO, chosen: Answers, rejected: Answers, kl: float) -> Terms:
    """Xu et al. 2024, equation 5."""
    better, worse = objective.beta * chosen.logp, objective.beta * rejected.logp
    if objective.loss == "ipo":
        return Terms(_toward(chosen.mean - rejected.mean, objective.beta), better, worse, objective.alpha)
    return Terms(_ranking(better - worse, objective.loss, objective.label_smoothing), better, worse, objective.alpha)


@terms.register
def _simpo(objective: SimPO, chosen: Answers, rejected: Answers, kl: float) -> Terms:
    """Meng et al. 2024, equation 6."""
    better, worse = objective.beta * chosen.mean, objective.beta * rejected.mean
    losses = _ranking(better - worse - objective.gamma, "sigmoid", objective.label_smoothing)
    return Terms(losses, better, worse, objective.alpha)


@terms.register
def _orpo(objective: ORPO, chosen: Answers, rejected: Answers, kl: float) -> Terms:
    """Hong et al. 2024, equations 6 and 7."""
    losses = -chosen.mean - objective.beta * logsigmoid(_log_odds(chosen.mean) - _log_odds(rejected.mean))
    return Terms(losses, objective.beta * chosen.mean, objective.beta * rejected.mean)


@terms.register
def _kto(objective: KTO, chosen: Answers, rejected: Answers, kl: float) -> Terms:
    """Ethayarajh et al. 2024, equation 8."""
    good = objective.desirable_weight * (1 - torch.sigmoid(objective.beta * (chosen.gain - kl)))
    bad = objective.undesirable_weight * (1 - torch.sigmoid(objective.beta * (kl - rejected.gain)))
    return Terms(torch.cat([good, bad]), objective.beta * chosen.gain, objective.beta * rejected.gain)


def _ranking(margin: Tensor, kind: str, smoothing: float) -> Tensor:
    if kind == "hinge":
        return torch.relu(1 - margin)
    return -(1 - smoothing) * logsigmoid(margin) - smoothing * logsigmoid(-margin)


def _toward(margin: Tensor, beta: float) -> Tensor:
    return (margin - 1 / (2 * beta)) ** 2


def _log_odds(mean_logp: Tensor) -> Tensor:
    # A fully memorised answer has probability 1 in floating point, and would have infinite odds.
    return mean_logp - torch.log(-torch.expm1(mean_logp.clamp(max=-1e-7)))
