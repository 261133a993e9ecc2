"""One optimizer step."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from llm_studio.encoding.tokens import Tokens
from llm_studio.errors import RunError
from llm_studio.models.adapters import trainable
from llm_studio.objectives.losses import loss
from llm_studio.scoring.engine import Engine
from llm_studio.scoring.layouts import sequences_of
from llm_studio.scoring.scorer import Scores
from llm_studio.scoring.tables import ScoreTable, answers, figures, merged, tabulate, totals
from llm_studio.scoring.units import Unit, scored, trained
from llm_studio.settings.config import Config


class Stepper:
    def __init__(self, config: Config, engine: Engine, reference: ScoreTable) -> None:
        self.config, self.engine, self.reference = config, engine, reference
        self.scorer, self.runtime, self.budget = engine.scorer, engine.runtime, engine.budget
        self.weights = trainable(self.scorer.model)
        self.optimizer = _optimizer(config, list(self.weights.values()))
        self.scaler = torch.amp.GradScaler(self.runtime.device.type, 2.0**12, enabled=self.runtime.precision == "fp16")
        self.tokens_computed = 0  # By the last step, in all processes.
        several = self.runtime.processes > 1
        self.wrapped = (
            self.runtime.accelerator.prepare_model(self.scorer, device_placement=False) if several else self.scorer
        )

    def step(self, number: int, units: Sequence[Unit], learning_rate: float) -> dict[str, float]:
        table = self.backward(number, units)
        found = figures(self.config.objective, units, table, self.reference, self.scorer.aux_weight)
        self.scaler.unscale_(self.optimizer)
        limit = self.config.training.max_grad_norm or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), limit).item()
        # In fp16 a gradient overflows now and then; the scaler skips that update and lowers its scale.
        # Once the scale is under 1, scaling is not the cause.
        if math.isfinite(norm) or not self.scaler.is_enabled():
            found["grad_norm"] = norm
        require_finite(found | ({"grad_norm": norm} if self.scaler.get_scale() < 1 else {}), f"at step {number}")
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=True)
        return found | {"learning_rate": learning_rate}

    def backward(self, number: int, units: Sequence[Unit]) -> ScoreTable:
        """Leaves the whole step's gradient in every process's weights, and returns the step's scores."""
        mismatched = [unit.mismatched for unit in units if unit.mismatched is not None]
        together = bool(mismatched) and self._cheaper_together(units)
        table = self.engine.score_all(mismatched) if mismatched and not together else {}

        def accumulate() -> ScoreTable:
            self.optimizer.zero_grad(set_to_none=True)
            self.tokens_computed = 0
            torch.manual_seed(hash((self.config.training.seed, number, self.runtime.rank)) % 2**63)
            if together and self._cheaper_together(units):
                return tabulate([self._micro_batch(units, units, None)])
            if together:  # Memory ran out, and there is only this process.
                table.update(self.engine.score_all(mismatched))
            mine = self.engine.own_share(units, trained)
            return tabulate([self._micro_batch(batch, units, table) for batch in self.budget.batches(mine, trained)])

        # Real micro-batches never synchronise, so ranks may run different numbers of them, and one may redo its own
        # after running out of memory. One weightless pass then makes DDP average the gradients.
        with self.runtime.accelerator.no_sync(self.wrapped):
            own = self.budget.retrying(accumulate)
        if self.runtime.processes > 1:
            self.wrapped([]).logp.sum().backward()
        self.tokens_computed = sum(self.runtime.gather(self.tokens_computed))
        return table | merged(self.runtime.gather(own))

    def _micro_batch(
        self, units: Sequence[Unit], whole_step: Sequence[Unit], mismatched: ScoreTable | None
    ) -> tuple[list[Tokens], Scores]:
        """With no `mismatched` scores, they are computed here, on the same prompts."""
        batch = self.budget.take(units, scored if mismatched is None else trained)
        self.tokens_computed += self.scorer.layout.cost(sequences_of(units, trained))
        self.scorer.use_dropout(bool(self.config.lora and self.config.lora.dropout))
        try:
            scores = self.wrapped(batch)
            step_totals = totals(
                whole_step, tabulate([(batch, scores)]) if mismatched is None else mismatched, self.reference
            )
            places = {tokens.digest: place for place, tokens in enumerate(batch)}
            share = loss(self.config.objective, *answers(units, scores.logp, places, self.reference), step_totals)
            if self.scorer.aux_weight:
                balance = scores.aux[[places[tokens.digest] for unit in units for tokens in unit.trained]].sum()
                share = share + self.scorer.aux_weight * balance / sum(len(unit.trained) for unit in whole_step)
            self.scaler.scale(share * self.runtime.processes).backward()
        finally:
            self.scorer.use_dropout(False)
        return batch, Scores(*(part.detach() for part in scores))

    def _cheaper_together(self, units: Sequence[Unit]) -> bool:
        """KTO's reference point must be known before any backward pass. When the step is one micro-batch, its
        mismatched answers can ride on the same prompts, at the price of a backward pass through them."""
        layout = self.scorer.layout
        joint = layout.cost(sequences_of(units, scored))
        without = layout.cost(sequences_of(units, trained))
        apart = layout.cost(unit.mismatched for unit in units if unit.mismatched is not None)
        has_dropout = self.config.lora and self.config.lora.dropout
        fits = self.runtime.processes == 1 and len(units) > 1 and joint <= self.budget.limit
        return fits and not has_dropout and 2 * joint < 2 * without + apart

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.snapshot(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.load_weights(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def snapshot(self) -> dict[str, torch.Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    @torch.no_grad()
    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(weights[name])


def require_finite(found: dict[str, float], when: str) -> None:
    if not all(map(math.isfinite, found.values())):
        raise RunError(
            f"The loss or its gradient stopped being a finite number {when}, so training was stopped. Earlier "
            "checkpoints are kept. Lower the learning rate, or use bf16 or fp32 in place of fp16."
        )


def _optimizer(config: Config, weights: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": config.training.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    if config.training.optimizer == "adamw_8bit":
        from bitsandbytes.optim import AdamW8bit

        return AdamW8bit(groups, lr=config.learning_rate)
    return torch.optim.AdamW(groups, lr=config.learning_rate, fused=True)
