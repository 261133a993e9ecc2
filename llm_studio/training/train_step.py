"""One optimizer step: gradient accumulation over micro-batches, gradient clipping, and the update."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from llm_studio.encoding.tokens import TokenSequence
from llm_studio.models.loader import DTYPES
from llm_studio.models.overflow import not_finite_error
from llm_studio.models.sharding import distribute_like, full_tensor, gather_to_cpu
from llm_studio.models.trainable_model import trainable_parameters
from llm_studio.objectives.losses import compute_loss
from llm_studio.scoring import score_table
from llm_studio.scoring.engine import ScoringEngine
from llm_studio.scoring.examples import EncodedExample, get_sequences
from llm_studio.scoring.packing import to_device
from llm_studio.scoring.score_table import ScoreTable, build_score_table
from llm_studio.scoring.scorer import BatchScores
from llm_studio.settings.config import Config
from llm_studio.training.checkpoints import StepRunnerState


class StepRunner:
    """The trainable weights with their optimizer and gradient scaler, and the step that updates them."""

    def __init__(self, config: Config, engine: ScoringEngine, ref_scores: ScoreTable) -> None:
        self.config, self.engine, self.ref_scores = config, engine, ref_scores
        self.scorer, self.runtime, self.budget = engine.scorer, engine.runtime, engine.budget
        self.weights = trainable_parameters(self.scorer.model)
        self.has_sharded_weights = self.runtime.rank_sync.is_sharded and not config.lora
        self.has_dropout = bool(config.lora and config.lora.dropout)
        self.optimizer = _build_optimizer(config, list(self.weights.values()))
        self.scaler = torch.amp.GradScaler(self.runtime.device.type, 2.0**12, enabled=self.runtime.precision == "fp16")
        self.scaler.scale(torch.zeros((), device=self.runtime.device))  # A process with no example needs a scale too.
        self.tokens_computed = 0  # By the last step, in all processes.

    def train_step(self, step: int, examples: Sequence[EncodedExample], learning_rate: float) -> dict[str, float]:
        """Updates the weights on a batch, and returns its metrics."""
        metrics = self.forward_backward(step, examples)
        self.scaler.unscale_(self.optimizer)
        max_norm = self.config.training.max_grad_norm or math.inf
        grad_norm = full_tensor(torch.nn.utils.clip_grad_norm_(self.weights.values(), max_norm)).item()
        # In fp16 a gradient overflows now and then; the scaler skips that update and lowers its scale.
        # Once the scale is under 1, scaling is not the cause.
        if math.isfinite(grad_norm) or not self.scaler.is_enabled() or self.scaler.get_scale() < 1:
            metrics["grad_norm"] = grad_norm
        require_finite(metrics, f"at step {step}", self.runtime.precision)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=True)
        return metrics | {"learning_rate": learning_rate}

    def forward_backward(self, step: int, examples: Sequence[EncodedExample]) -> dict[str, float]:
        """Leaves the whole batch's gradient in every process's weights, and returns the batch's metrics."""
        mismatched = [example.mismatched for example in examples if example.mismatched is not None]
        is_single_pass = bool(mismatched) and self._is_single_kto_pass_cheaper(examples)
        kl_scores = self.engine.score_all(mismatched) if mismatched and not is_single_pass else {}
        local = self.scorer.layout.split_for_rank(examples, self.runtime.rank, self.runtime.world_size)

        def accumulate_gradients() -> ScoreTable:
            self.optimizer.zero_grad(set_to_none=True)
            self.tokens_computed = 0
            torch.manual_seed(hash((self.config.training.seed, step, self.runtime.rank)) % 2**63)
            if is_single_pass and self._is_single_kto_pass_cheaper(examples):
                return build_score_table([self._run_micro_batch(examples, examples, None)])
            if is_single_pass:  # Memory ran out, and there is only this process.
                kl_scores.update(self.engine.score_all(mismatched))
            results = [self._run_micro_batch(batch, examples, kl_scores) for batch in self.budget.micro_batches(local)]
            if self.runtime.rank_sync.is_sharded:
                self._run_dummy_passes(len(results), examples)
            return build_score_table(results)

        # Unsharded models do not synchronise in a micro-batch, so processes may run different numbers of them, and
        # one may redo its own after running out of memory.
        local_scores = self.budget.retry_on_oom(accumulate_gradients)
        self.runtime.all_reduce_gradients(self.weights.values())
        self.tokens_computed = sum(self.runtime.all_gather_object(self.tokens_computed))
        scores = kl_scores | score_table.merge_score_tables(self.runtime.all_gather_object(local_scores))
        has_aux = bool(self.scorer.aux_loss_coef)
        return score_table.compute_metrics(self.config.objective, examples, scores, self.ref_scores, has_aux)

    def _run_micro_batch(
        self, examples: Sequence[EncodedExample], full_batch: Sequence[EncodedExample], kl_scores: ScoreTable | None
    ) -> tuple[list[TokenSequence], BatchScores]:
        """Adds a micro-batch's gradient. With no `kl_scores`, KTO's mismatched answers are scored in the same pass."""
        sequences = self.budget.start_pass(examples, with_mismatched=kl_scores is None)
        self.tokens_computed += self.scorer.layout.count_tokens(get_sequences(examples))
        self.scorer.set_dropout(self.has_dropout)
        try:
            scores = self.scorer(sequences)
            kl_scores = build_score_table([(sequences, scores)]) if kl_scores is None else kl_scores
            totals = score_table.compute_totals(full_batch, kl_scores, self.ref_scores)
            index_by_digest = {tokens.digest: index for index, tokens in enumerate(sequences)}
            chosen, rejected = score_table.gather_logps(examples, scores.logp, index_by_digest, self.ref_scores)
            loss = compute_loss(self.config.objective, chosen, rejected, totals)
            if self.scorer.aux_loss_coef:
                indices = [index_by_digest[tokens.digest] for tokens in get_sequences(examples)]
                aux_loss = scores.aux_loss[to_device(indices, self.runtime.device)].sum()
                loss = loss + self.scorer.aux_loss_coef * aux_loss / len(get_sequences(full_batch))
            self.scaler.scale(loss * self.runtime.world_size).backward()  # The processes' gradients are averaged.
        finally:
            self.scorer.set_dropout(False)
        return sequences, BatchScores(*(field.detach() for field in scores))

    def _run_dummy_passes(self, passes_done: int, examples: Sequence[EncodedExample]) -> None:
        """Adds passes with no gradient until all ranks have run as many: a sharded backward pass needs every rank."""
        world_size, sample = self.runtime.world_size, examples[0].sequences[0]
        by_rank = (self.scorer.layout.split_for_rank(examples, rank, world_size) for rank in range(world_size))
        for _ in range(passes_done, max(len(self.budget.micro_batches(local)) for local in by_rank)):
            (0 * self.scorer([TokenSequence(sample.prompt_ids[-2:], sample.completion_ids[:1])]).logp.sum()).backward()

    def _is_single_kto_pass_cheaper(self, examples: Sequence[EncodedExample]) -> bool:
        """Returns whether to score KTO's mismatched answers in the training pass. Its KL term must be known before any
        backward pass, so the step must be one micro-batch. They then share its prompts, and cost a backward pass."""
        count_tokens = self.scorer.layout.count_tokens
        joint = count_tokens(get_sequences(examples, with_mismatched=True))
        mismatched = count_tokens(example.mismatched for example in examples if example.mismatched is not None)
        fits = self.runtime.world_size == 1 and len(examples) > 1 and joint <= self.budget.limit
        return fits and not self.has_dropout and 2 * joint < 2 * count_tokens(get_sequences(examples)) + mismatched

    def state_dict(self, scratch: Path) -> StepRunnerState:
        """Returns the state in one form, however the model is sharded. With sharded weights, all ranks must call it."""
        optimizer = self.optimizer.state_dict()
        if self.has_sharded_weights:
            optimizer["state"] = {
                index: {name: gather_to_cpu(value, scratch) for name, value in moments.items()}
                for index, moments in optimizer["state"].items()
            }
        return {"weights": self.copy_weights(scratch), "optimizer": optimizer, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: StepRunnerState) -> None:
        self.load_weights(state["weights"])
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        for index, moments in state["optimizer"]["state"].items():
            names = [name for name in ("exp_avg", "exp_avg_sq") if name in moments]
            moments |= {name: distribute_like(weights[index], moments[name]) for name in names}
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def copy_weights(self, scratch: Path) -> dict[str, torch.Tensor]:
        return {name: gather_to_cpu(weight, scratch) for name, weight in self.weights.items()}

    @torch.no_grad()
    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(distribute_like(weight, weights[name]))


def require_finite(metrics: dict[str, float], when: str, precision: str) -> None:
    if not all(map(math.isfinite, metrics.values())):
        problem = f"The loss or its gradient stopped being a finite number {when}, so training was stopped."
        raise not_finite_error(
            problem, DTYPES[precision], "Earlier checkpoints are kept. Lower training.learning_rate."
        )


def _build_optimizer(config: Config, weights: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": config.training.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    if config.training.optimizer == "adamw_8bit":
        from bitsandbytes.optim import AdamW8bit

        return AdamW8bit(groups, lr=config.learning_rate)
    return torch.optim.AdamW(groups, lr=config.learning_rate, fused=True)
