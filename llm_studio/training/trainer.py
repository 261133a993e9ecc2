"""The training loop, which takes steps, evaluates and saves checkpoints until the plan ends or a stop is requested."""

import math
import time
from collections.abc import Callable

from llm_studio.records.job_log import log
from llm_studio.records.progress import Outcome
from llm_studio.scoring.examples import get_sequences
from llm_studio.scoring.layouts import unique_sequences
from llm_studio.scoring.memory_profile import FORWARD_BACKWARD_COST
from llm_studio.settings.config import Config
from llm_studio.training import checkpoints
from llm_studio.training.held_out import HeldOutEvaluator
from llm_studio.training.metric_logger import MetricLogger
from llm_studio.training.plan import StepPlan
from llm_studio.training.train_step import StepRunner
from llm_studio.training.work_estimate import DEFAULT_EVALUATIONS

_OVERFLOW_NOTE = "Some updates were skipped because fp16 overflowed. They have no grad_norm in the metrics."


def get_eval_steps(config: Config, plan: StepPlan) -> int:
    return config.evaluation.every or math.ceil(plan.steps / DEFAULT_EVALUATIONS)


class Trainer:
    def __init__(
        self, plan: StepPlan, runner: StepRunner, held_out: HeldOutEvaluator | None, logger: MetricLogger
    ) -> None:
        self.plan, self.runner, self.held_out, self.logger = plan, runner, held_out, logger
        self.config, self.runtime, self.run = runner.config, runner.runtime, logger.run
        self.global_step = self.evaluations_since_best = 0
        self.best_loss, self.best = math.inf, checkpoints.BestWeights()
        self._saved_step, self._saved_time = 0, time.monotonic()
        self._sampling_seconds = self._eval_seconds = 0.0

    def train(self) -> Outcome:
        """Trains from the last checkpoint, if there is one, and leaves the model with the weights to export."""
        self._resume_from_checkpoint()
        if self.held_out and self.global_step == 0:
            started = time.monotonic()
            self.held_out.evaluate(0, self.runner.ref_scores)
            self._sampling_seconds = time.monotonic() - started  # At step 0, nothing is scored.
        elif self.held_out and self._broadcast_from_main(self.held_out.report_has_trained_prompts):
            self.held_out.write_report(self.global_step, self.held_out.score(), picked=False)
        outcome = self._training_loop()
        if self.global_step > self._saved_step:
            self._save_checkpoint()
        if self.held_out and self.best and outcome.status == "finished":
            self.runner.load_weights(self.best["weights"])
            # Scored again, since a resumed run may have changed its precision, and its reference with it.
            self.held_out.write_report(self.best["step"], self.held_out.score(), picked=True)
            message = f"{outcome.message} The weights of step {self.best['step']} were kept.".strip()
            return outcome.with_changes(message=message)
        return outcome

    def _training_loop(self) -> Outcome:
        plan, start_step, eval_steps = self.plan, self.global_step, get_eval_steps(self.config, self.plan)
        pause_step = min(round((self.config.training.pause_at or 0) * plan.steps), plan.steps - 1)
        tokens_seen, tokens_computed, train_seconds = 0, 0, 0.0
        eval_tokens = sum(map(len, unique_sequences(self.held_out.sequences))) if self.held_out else 0
        self.logger.log_progress("training", step=start_step, steps=plan.steps)
        for step, examples in plan.iter_steps(start_step):
            if self._should_stop_early():
                message = f"Stopped early after step {step - 1}: the held-out loss no longer fell."
                return Outcome(status="finished", message=message)
            if self._broadcast_from_main(self.run.stop_requested):
                return Outcome(status="stopped", message=f"Stopped after step {step - 1}.")
            started = time.monotonic()
            metrics = self.runner.train_step(step, examples, self.config.learning_rate * plan.lr_factor(step))
            train_seconds += time.monotonic() - started
            self.global_step = step
            if "grad_norm" not in metrics:
                self.logger.add_note(_OVERFLOW_NOTE)
            self.logger.log_metrics(step, "train", metrics | {"epoch": step / plan.steps_per_epoch})
            tokens_seen += sum(map(len, get_sequences(examples)))
            tokens_computed += self.runner.tokens_computed
            throughput, work_saved = tokens_seen / train_seconds, max(0.0, 1 - tokens_computed / tokens_seen)
            eval_estimate = self._sampling_seconds + eval_tokens * train_seconds / tokens_seen / FORWARD_BACKWARD_COST
            evaluations_left = math.ceil(plan.steps / eval_steps) - (step - 1) // eval_steps
            seconds_left = train_seconds / (step - start_step) * (plan.steps - step)
            seconds_left += evaluations_left * (self._eval_seconds or eval_estimate)
            self.logger.log_progress(
                "training", step=step, seconds_left=seconds_left, tokens_per_second=throughput, work_saved=work_saved
            )
            if self.held_out and (step % eval_steps == 0 or step in (pause_step, plan.steps)):
                self._evaluate(self.held_out)
                self.logger.log_progress("training")
            if step == pause_step:
                return Outcome(status="stopped", message=f"Paused after step {step}.", is_paused=True)
            if self._should_save():
                self._save_checkpoint()
        return Outcome(status="finished")

    def _evaluate(self, held_out: HeldOutEvaluator) -> None:
        started = time.monotonic()
        loss, scores = held_out.evaluate(self.global_step, self.runner.ref_scores)
        self._eval_seconds = time.monotonic() - started
        self.evaluations_since_best += 1
        if loss < self.best_loss:
            self.best_loss, self.evaluations_since_best = loss, 0
            if self.config.evaluation.keep_best:
                self.best = {"step": self.global_step, "weights": self.runner.copy_weights(self.run.path)}
        if self._should_stop_early():
            held_out.write_report(self.global_step, scores, picked=True)

    def _should_stop_early(self) -> bool:
        return self.evaluations_since_best >= (self.config.evaluation.patience or math.inf)

    def _should_save(self) -> bool:
        training = self.config.training
        if training.checkpoint_every:
            return self.global_step % training.checkpoint_every == 0
        due_time = self._saved_time + 60 * training.checkpoint_minutes
        return self._broadcast_from_main(lambda: time.monotonic() >= due_time)

    def _broadcast_from_main(self, condition: Callable[[], bool]) -> bool:
        """Returns the main process's result of the condition, so that all ranks take the same branch."""
        return self.runtime.all_gather_object(self.runtime.is_main_process and condition())[0]

    def _save_checkpoint(self) -> None:
        if self.runtime.is_main_process or self.runner.has_sharded_weights:
            state = self.runner.state_dict(self.run.path)
        if self.runtime.is_main_process:
            self.run.sync_logs()
            checkpoint = checkpoints.Checkpoint(
                step=self.global_step,
                best_loss=self.best_loss,
                evaluations_since_best=self.evaluations_since_best,
                best=self.best,
                elapsed=self.logger.elapsed,
                stepper=state,
            )
            checkpoints.save_checkpoint(self.run.checkpoints, checkpoint, self.config.training.keep_checkpoints)
        self._saved_step, self._saved_time = self.global_step, time.monotonic()

    def _resume_from_checkpoint(self) -> None:
        is_main = self.runtime.is_main_process
        path = checkpoints.find_last_checkpoint(self.run.checkpoints, self.logger.add_note) if is_main else None
        if path := self.runtime.all_gather_object(path)[0]:
            checkpoint = checkpoints.load_checkpoint(path, mmap=self.runner.has_sharded_weights)
            self.runner.load_state_dict(checkpoint["stepper"])
            self.logger.set_elapsed(checkpoint["elapsed"])
            self.global_step = self._saved_step = checkpoint["step"]
            self.best_loss, self.best = checkpoint["best_loss"], checkpoint["best"]
            self.evaluations_since_best = checkpoint["evaluations_since_best"]
            log.info("Resuming after step %d", self.global_step)
        if is_main:
            self.run.discard_after_step(self.global_step or -1)
