"""The figures of a step or an evaluation, under TRL's names."""

import torch
from torch import Tensor

from llm_studio.objectives.losses import Answers, Totals, loss, nll, terms
from llm_studio.settings.objectives import KTO, Objective

_TIE = 1e-4  # Rewards closer than this differ by rounding alone.


def measure(objective: Objective, chosen: Answers, rejected: Answers, totals: Totals) -> dict[str, float]:
    """A figure with no answers behind it is left out, rather than written as NaN."""
    parts = terms(objective, chosen, rejected, totals.kl)
    better, worse = parts.chosen_rewards, parts.rejected_rewards
    series = {
        "rewards/chosen": better,
        "rewards/rejected": worse,
        "logps/chosen": chosen.logp,
        "logps/rejected": rejected.logp,
    }
    figures = {"loss": loss(objective, chosen, rejected, totals).item()}
    figures |= {name: values.mean().item() for name, values in series.items() if len(values)}
    if len(chosen.logp):
        figures["nll_loss"] = nll(chosen, totals).item()
    if len(better) and len(worse):
        figures["rewards/margins"] = figures["rewards/chosen"] - figures["rewards/rejected"]
        figures["rewards/accuracies"] = (_unpaired_wins if isinstance(objective, KTO) else _wins)(better, worse)
    return figures | ({"kl": totals.kl} if isinstance(objective, KTO) else {})


def _wins(better: Tensor, worse: Tensor) -> float:
    return ((better > worse + _TIE).double() + (better >= worse - _TIE).double()).mean().item() / 2


def _unpaired_wins(good: Tensor, bad: Tensor) -> float:
    """Over all combinations of a good and a bad answer."""
    ordered = bad.sort().values
    below = torch.searchsorted(ordered, good - _TIE) + torch.searchsorted(ordered, good + _TIE)
    return below.double().mean().item() / (2 * len(bad))
