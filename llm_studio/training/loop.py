"""The training loop: steps, evaluations and checkpoints, until the plan ends or a stop is asked for."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from llm_studio.records.job_log import log
from llm_studio.records.progress import Outcome
from llm_studio.scoring.footprint import TRAINING_COST
from llm_studio.scoring.layouts import distinct
from llm_studio.settings.config import Config
from llm_studio.training import checkpoints
from llm_studio.training.forecast import EVALUATIONS
from llm_studio.training.held_out import HeldOut
from llm_studio.training.journal import Journal
from llm_studio.training.plan import Plan
from llm_studio.training.step import Stepper


def steps_between_evaluations(config: Config, plan: Plan) -> int:
    return config.evaluation.every or math.ceil(plan.steps / EVALUATIONS)


@dataclass
class Position:
    """How far training has come. With the stepper's state, it is all that a checkpoint holds."""

    step: int = 0
    best_loss: float = math.inf
    evaluations_since_best: int = 0
    best: dict[str, Any] = field(default_factory=dict)  # With keep_best: its step and weights.


class Loop:
    def __init__(
        self, config: Config, plan: Plan, stepper: Stepper, held_out: HeldOut | None, journal: Journal
    ) -> None:
        self.config, self.plan, self.stepper, self.held_out, self.journal = config, plan, stepper, held_out, journal
        self.runtime, self.run = stepper.runtime, journal.run
        self.at = Position()
        self._saved_step, self._saved_time = 0, time.monotonic()
        self._sampling_seconds = self._evaluation_seconds = 0.0

    def train(self) -> Outcome:
        """The model is left with the weights to export."""
        self._resume()
        if self.held_out and self.at.step == 0:
            started = time.monotonic()
            self.held_out.evaluate(0, self.stepper.reference)
            self._sampling_seconds = time.monotonic() - started  # Before step 1, nothing is scored.
        outcome = self._steps()
        if self.at.step > self._saved_step:
            self._save()
        if self.held_out and self.at.best and outcome.status == "finished":
            self.stepper.load_weights(self.at.best["weights"])
            # Scored again, since a resumed run may have changed its precision, and its reference with it.
            self.held_out.write_report(self.at.best["step"], self.held_out.scores(), picked=True)
            message = f"{outcome.message} The weights of step {self.at.best['step']} were kept.".strip()
            return outcome.with_changes(message=message)
        return outcome

    def _steps(self) -> Outcome:
        first = self.at.step
        every = steps_between_evaluations(self.config, self.plan)
        tokens = computed = 0
        busy = 0.0
        held_tokens = sum(map(len, distinct(self.held_out.sequences))) if self.held_out else 0
        self.journal.progress("training", step=first, steps=self.plan.steps)
        for step, units in self.plan.after(first):
            if self._out_of_patience():
                return Outcome(
                    status="finished", message=f"Stopped early after step {step - 1}: the held-out loss no longer fell."
                )
            if self._agreed(self.run.stop_requested):
                return Outcome(status="stopped", message=f"Stopped after step {step - 1}.")
            before = time.monotonic()
            figures = self.stepper.step(step, units, self.config.learning_rate * self.plan.learning_rate_factor(step))
            busy += time.monotonic() - before
            self.at.step = step
            if "grad_norm" not in figures:
                self.journal.note(
                    "Some updates were skipped because fp16 overflowed. They have no grad_norm in the metrics."
                )
            self.journal.metrics(step, "train", figures | {"epoch": step / self.plan.steps_per_epoch})
            tokens += sum(len(sequence) for unit in units for sequence in unit.trained)
            computed += self.stepper.tokens_computed
            speed = {"tokens_per_second": tokens / busy, "work_saved": max(0.0, 1 - computed / tokens)}
            guess = self._sampling_seconds + held_tokens * busy / tokens / TRAINING_COST
            evaluation = self._evaluation_seconds or guess
            evaluations = math.ceil(self.plan.steps / every) - (step - 1) // every
            left = busy / (step - first) * (self.plan.steps - step) + evaluations * evaluation
            self.journal.progress("training", step=step, seconds_left=left, **speed)
            if self.held_out and (step % every == 0 or step == self.plan.steps):
                self._evaluate(self.held_out)
                self.journal.progress("training")
            if self._checkpoint_is_due():
                self._save()
        return Outcome(status="finished")

    def _evaluate(self, held_out: HeldOut) -> None:
        started = time.monotonic()
        loss, scores = held_out.evaluate(self.at.step, self.stepper.reference)
        self._evaluation_seconds = time.monotonic() - started
        self.at.evaluations_since_best += 1
        if loss < self.at.best_loss:
            self.at.best_loss, self.at.evaluations_since_best = loss, 0
            if self.config.evaluation.keep_best:
                self.at.best = {"step": self.at.step, "weights": self.stepper.snapshot(self.run.path)}
        if self._out_of_patience():
            held_out.write_report(self.at.step, scores, picked=True)

    def _out_of_patience(self) -> bool:
        return self.at.evaluations_since_best >= (self.config.evaluation.patience or math.inf)

    def _checkpoint_is_due(self) -> bool:
        settings = self.config.training
        if settings.checkpoint_every:
            return self.at.step % settings.checkpoint_every == 0
        return self._agreed(lambda: time.monotonic() - self._saved_time >= 60 * settings.checkpoint_minutes)

    def _agreed(self, question: Callable[[], bool]) -> bool:
        """The main process's answer, so that all ranks take the same branch."""
        return self.runtime.gather(self.runtime.is_main and question())[0]

    def _save(self) -> None:
        is_asked = self.runtime.is_main or self.stepper.has_sharded_weights
        stepper = self.stepper.state(self.run.path) if is_asked else None
        if self.runtime.is_main:
            self.run.sync_logs()
            state = {**vars(self.at), "elapsed": self.journal.elapsed, "stepper": stepper}
            checkpoints.save(self.run.checkpoints, state, self.config.training.keep_checkpoints)
        self._saved_step, self._saved_time = self.at.step, time.monotonic()

    def _resume(self) -> None:
        found = checkpoints.latest_sound(self.run.checkpoints, self.journal.note) if self.runtime.is_main else None
        if path := self.runtime.gather(found)[0]:
            state = checkpoints.load(path, mapped=self.stepper.has_sharded_weights)
            self.stepper.restore(state.pop("stepper"))
            self.journal.set_clock(state.pop("elapsed"))
            self.at = Position(**state)
            self._saved_step = self.at.step
            log.info("Resuming after step %d", self.at.step)
        if self.runtime.is_main:
            self.run.rewind(self.at.step or -1)
