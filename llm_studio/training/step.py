"""One optimizer step."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from llm_studio.encoding.tokens import Tokens
from llm_studio.errors import RunError
from llm_studio.models.adapters import trainable
from llm_studio.models.sharding import placed_like, put_aside, whole
from llm_studio.objectives.losses import loss
from llm_studio.scoring.engine import Engine
from llm_studio.scoring.layouts import sequences_of
from llm_studio.scoring.packing import as_tensor
from llm_studio.scoring.scorer import Scores
from llm_studio.scoring.tables import ScoreTable, answers, figures, merged, tabulate, totals
from llm_studio.scoring.units import Unit, scored, trained
from llm_studio.settings.config import Config


class Stepper:
    def __init__(self, config: Config, engine: Engine, reference: ScoreTable) -> None:
        self.config, self.engine, self.reference = config, engine, reference
        self.scorer, self.runtime, self.budget = engine.scorer, engine.runtime, engine.budget
        self.weights = trainable(self.scorer.model)
        self.has_sharded_weights = self.runtime.lockstep.is_sharded and not config.lora
        self.optimizer = _optimizer(config, list(self.weights.values()))
        self.scaler = torch.amp.GradScaler(self.runtime.device.type, 2.0**12, enabled=self.runtime.precision == "fp16")
        self.tokens_computed = 0  # By the last step, in all processes.
        self.scaler.scale(torch.zeros((), device=self.runtime.device))  # A process with no example needs a scale too.

    def step(self, number: int, units: Sequence[Unit], learning_rate: float) -> dict[str, float]:
        table = self.backward(number, units)
        found = figures(self.config.objective, units, table, self.reference, self.scorer.aux_weight)
        self.scaler.unscale_(self.optimizer)
        limit = self.config.training.max_grad_norm or math.inf
        norm = whole(torch.nn.utils.clip_grad_norm_(self.weights.values(), limit)).item()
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

        mine = self.engine.own_share(units, trained)

        def accumulate() -> ScoreTable:
            self.optimizer.zero_grad(set_to_none=True)
            self.tokens_computed = 0
            torch.manual_seed(hash((self.config.training.seed, number, self.runtime.rank)) % 2**63)
            if together and self._cheaper_together(units):
                return tabulate([self._micro_batch(units, units, None)])
            if together:  # Memory ran out, and there is only this process.
                table.update(self.engine.score_all(mismatched))
            parts = [self._micro_batch(batch, units, table) for batch in self.budget.batches(mine, trained)]
            self._fill_up(len(parts), units)
            return tabulate(parts)

        # Whole models do not synchronise in a micro-batch, so processes may run different numbers of them, and one
        # may redo its own after running out of memory.
        own = self.budget.retrying(accumulate)
        self.runtime.average_gradients(self.weights.values())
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
            scores = self.scorer(batch)
            step_totals = totals(
                whole_step, tabulate([(batch, scores)]) if mismatched is None else mismatched, self.reference
            )
            places = {tokens.digest: place for place, tokens in enumerate(batch)}
            share = loss(self.config.objective, *answers(units, scores.logp, places, self.reference), step_totals)
            if self.scorer.aux_weight:
                rows = [places[tokens.digest] for tokens in sequences_of(units, trained)]
                balance = scores.aux[as_tensor(rows, self.runtime.device)].sum()
                share = share + self.scorer.aux_weight * balance / sum(len(unit.trained) for unit in whole_step)
            self.scaler.scale(share * self.runtime.processes).backward()
        finally:
            self.scorer.use_dropout(False)
        return batch, Scores(*(part.detach() for part in scores))

    def _fill_up(self, passes: int, units: Sequence[Unit]) -> None:
        """Each backward pass of a sharded model needs every process, so those with fewer add weightless ones."""
        if not self.runtime.lockstep.is_sharded:
            return
        layout, processes = self.scorer.layout, self.runtime.processes
        shares = (layout.share(layout.ordered(units, trained), rank, processes) for rank in range(processes))
        sample = units[0].trained[0]
        for _ in range(passes, max(len(self.budget.batches(share, trained)) for share in shares)):
            scores = self.scorer([Tokens(sample.prompt[-2:], sample.answer[:1])])
            (0 * scores.logp.sum()).backward()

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

    def state(self, scratch: Path) -> dict[str, Any]:
        """In one form, however the model is divided. For sharded weights every process must ask."""
        optimizer = self.optimizer.state_dict()
        if self.has_sharded_weights:
            optimizer["state"] = {
                number: {name: put_aside(value, scratch) for name, value in own.items()}
                for number, own in optimizer["state"].items()
            }
        return {"weights": self.snapshot(scratch), "optimizer": optimizer, "scaler": self.scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.load_weights(state["weights"])
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        for number, own in state["optimizer"]["state"].items():
            own |= {name: placed_like(weights[number], own[name]) for name in ("exp_avg", "exp_avg_sq") if name in own}
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def snapshot(self, scratch: Path) -> dict[str, torch.Tensor]:
        return {name: put_aside(weight, scratch) for name, weight in self.weights.items()}

    @torch.no_grad()
    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(placed_like(weight, weights[name]))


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
