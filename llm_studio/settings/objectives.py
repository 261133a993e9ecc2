"""The objectives: each one's settings, its advice and its default learning rate."""

import math
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import model_validator

from llm_studio.settings.section import ConfigSection, setting

SMALL_MODEL, LARGE_MODEL = 150e6, 8e9  # In parameters: the sizes for which an objective states its learning rate.
_CONTINUED_RATE = 1 / 8  # Of the default. A continued run's reference is its own start, so nothing pulls it back.


def _beta(default: float, help: str) -> Any:
    return setting(default, "Beta", help, gt=0)


def _nll_weight(default: float) -> Any:
    return setting(default, "NLL weight", "How much to also imitate the chosen answer, which keeps it likely.", ge=0)


def _reference() -> Any:
    about = "The model to stay near: a Hub name, an experiment's id, or the folder of a model, an adapter or a run."
    return setting(None, "Reference model", f"{about} Blank: the starting model.")


_STAY_CLOSE = "Higher keeps the model closer to where it started."


class Objective(ConfigSection):
    """A training objective. `advice` says when to choose it; `learning_rates` are LoRA's at the two model sizes."""

    label: ClassVar[str]
    advice: ClassVar[str]
    paper: ClassVar[str | None] = None
    learning_rates: ClassVar[tuple[float, float]] = (2e-4, 2e-5)
    data_kinds: ClassVar[tuple[str, ...]] = ("pairs",)
    needs_reference: ClassVar[bool] = False
    generates: ClassVar[bool] = True  # Whether the model that it trains writes text.

    @property
    def has_nll_loss(self) -> bool:
        """Says whether it raises the chosen answers' likelihood in itself, and not only against the rejected ones."""
        return isinstance(self, SFT | ORPO) or bool(getattr(self, "alpha", 0))

    @classmethod
    def default_learning_rate(cls, *, lora: bool, parameters: float = SMALL_MODEL) -> float:
        """Returns a rate that follows a power law between the two model sizes, and is constant outside them."""
        size = min(max(parameters, SMALL_MODEL), LARGE_MODEL)
        fraction = math.log(size / SMALL_MODEL) / math.log(LARGE_MODEL / SMALL_MODEL)
        small, large = cls.learning_rates
        rate = small * (large / small) ** fraction
        return float(f"{rate if lora else rate / 20:.2g}")

    def continued_learning_rate(self, first_rate: float) -> float:
        """Returns the default rate of a run that continues tuned weights. An NLL loss keeps them sound by itself."""
        return first_rate if self.has_nll_loss else float(f"{first_rate * _CONTINUED_RATE:.2g}")


class LabelSmoothedObjective(Objective):
    label_smoothing: float = setting(
        0.0, "Label smoothing", "The share of labels that you believe are wrong.", ge=0, lt=0.5
    )

    @model_validator(mode="after")
    def _check_label_smoothing(self) -> Self:
        if self.label_smoothing and (loss := getattr(self, "loss", "sigmoid")) != "sigmoid":
            raise ValueError(f"label_smoothing does not apply to the {loss} loss. Set it to 0, or use sigmoid")
        return self


class DPO(LabelSmoothedObjective):
    label, paper, needs_reference = "DPO", "2305.18290", True
    advice = "The usual first choice for pairs: it prefers the chosen answer while staying near the starting model."
    name: Literal["dpo"] = "dpo"
    beta: float = _beta(0.1, _STAY_CLOSE)
    loss: Literal["sigmoid", "hinge", "sigmoid_norm", "apo_zero"] = setting(
        "sigmoid",
        "Loss type",
        "hinge stops pushing a pair once it is learnt. sigmoid_norm compares per token, and takes a beta near 5. "
        "apo_zero raises the chosen answer and lowers the rejected one.",
    )
    alpha: float = _nll_weight(0.0)
    reference: str | None = _reference()


class IPO(Objective):
    label, paper, needs_reference = "IPO", "2310.12036", True
    advice = "Choose it when DPO overfits: it aims for a fixed margin per token, rather than an ever larger one."
    name: Literal["ipo"] = "ipo"
    beta: float = _beta(0.1, "The margin aimed for is 1 / (2 beta) per token, so higher changes the model less.")
    reference: str | None = _reference()


class CPO(LabelSmoothedObjective):
    label, paper, learning_rates = "CPO", "2401.08417", (5e-4, 1e-4)
    advice = "Choose it when the chosen answers are worth imitating, as in translation; it needs no reference pass."
    name: Literal["cpo"] = "cpo"
    beta: float = _beta(0.1, "Scales the gap between the answers' log-probabilities.")
    loss: Literal["sigmoid", "hinge", "ipo"] = setting(
        "sigmoid", "Loss type", "Hinge stops pushing a pair once it is learnt; ipo aims for a fixed margin per token."
    )
    alpha: float = _nll_weight(1.0)


class SimPO(LabelSmoothedObjective):
    label, paper, learning_rates = "SimPO", "2405.14734", (2e-4, 1e-5)
    advice = "Choose it when answers differ much in length: it compares them per token, with no reference pass."
    name: Literal["simpo"] = "simpo"
    beta: float = _beta(2.0, "Scales the gap between the answers' mean log-probabilities.")
    gamma: float = setting(1.0, "Target margin", "How far ahead the chosen answer should be.", ge=0)
    alpha: float = _nll_weight(0.0)


class ORPO(Objective):
    label, paper, learning_rates = "ORPO", "2403.07691", (5e-4, 1e-4)
    advice = "Choose it for a base model: it learns the chosen answers and the preference in one run."
    name: Literal["orpo"] = "orpo"
    beta: float = _beta(0.1, "The weight of the preference beside imitating the chosen answer.")


class KTO(Objective):
    label, paper, needs_reference, data_kinds = "KTO", "2402.01306", True, ("pairs", "labelled")
    advice = "Choose it when answers are only marked good or bad, such as thumbs up and down."
    name: Literal["kto"] = "kto"
    beta: float = _beta(0.1, _STAY_CLOSE)
    desirable_weight: float = setting(1.0, "Desirable weight", "Raise it when good answers are few.", gt=0)
    undesirable_weight: float = setting(1.0, "Undesirable weight", "Raise it when bad answers are few.", gt=0)
    reference: str | None = _reference()


class SFT(Objective):
    label, learning_rates, data_kinds = "SFT", (5e-4, 1e-4), ("pairs", "labelled", "answers")
    advice = "Choose it to teach a format or style from good answers alone, often before DPO."
    name: Literal["sft"] = "sft"


class Reward(Objective):
    label, learning_rates, generates = "Reward model", (2e-3, 1e-4), False
    advice = "Choose it for a judge that learns from your pairs: it scores answers, and writes none."
    name: Literal["reward"] = "reward"

    def continued_learning_rate(self, first_rate: float) -> float:
        return first_rate


AnyObjective = DPO | IPO | CPO | SimPO | ORPO | KTO | SFT | Reward
OBJECTIVES: dict[str, type[Objective]] = {kind.model_fields["name"].default: kind for kind in get_args(AnyObjective)}


def objectives_for(kind: str) -> list[str]:
    """Returns the objectives that can learn from `pairs`, `labelled` answers or `answers` alone."""
    return [name for name, objective in OBJECTIVES.items() if kind in objective.data_kinds]


def comparable_objectives(kind: str) -> list[str]:
    """Returns those of `objectives_for` whose models write text, and so can be ranked together."""
    return [name for name in objectives_for(kind) if OBJECTIVES[name].generates]
