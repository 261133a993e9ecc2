"""Prepared data -> a loaded, checked model with its reference scores, ready for step 1."""

import math
import time
from importlib.metadata import version

from llm_studio.encoding.tokens import Tokens
from llm_studio.models.adapters import build_model
from llm_studio.models.quantization import INT8_NOTE
from llm_studio.models.runtime import Runtime
from llm_studio.records.job_log import log
from llm_studio.scoring.budget import Budget
from llm_studio.scoring.engine import Engine
from llm_studio.scoring.footprint import TRAINING_COST
from llm_studio.scoring.layouts import sequences_of
from llm_studio.scoring.scorer import Scorer
from llm_studio.scoring.startup_check import enable_fast_paths
from llm_studio.scoring.units import scored, trained
from llm_studio.settings.config import Config, TrainingSettings
from llm_studio.training.held_out import HeldOut, held_out_sequences
from llm_studio.training.journal import Journal
from llm_studio.training.loop import Loop, steps_between_evaluations
from llm_studio.training.other_reference import score_other_reference
from llm_studio.training.prepare import Prepared
from llm_studio.training.reference import ReferencePass
from llm_studio.training.step import Stepper

_LONG_ENOUGH_TO_TIME = 500  # Tokens.


def assemble(config: Config, data: Prepared, runtime: Runtime, journal: Journal) -> Loop | None:
    """None if the run was stopped on the way."""
    plan, units = data.plan, data.plan.used_units()
    held_out = held_out_sequences(data)
    wanted: list[Tokens] = sequences_of(units, scored) if config.objective.needs_reference else []
    other = None
    if config.reference:
        if (other := score_other_reference(config, data, wanted + held_out, runtime, journal)) is None:
            return None
        wanted = []
    model, weight = build_model(config, data.source, runtime), config.training.router_loss_weight
    scorer = Scorer(model, data.encoder.chat, runtime.autocast, weight)
    journal.set_clock(0)
    journal.progress("preparing", steps=plan.steps)
    _note_limits(config, data, scorer, journal)
    sequences = sequences_of(units, trained)
    for note in enable_fast_paths(scorer, config.hardware.layout, sequences, runtime.precision, runtime):
        journal.note(note)
    engine = Engine(scorer, runtime, Budget(scorer, runtime, config.hardware, journal.note))
    _, first_step = next(plan.after(0))
    expected = engine.budget.size_up(units, first_step, plan.steps)
    _record_hardware(engine, journal)

    conditions = [data.identity, runtime.precision, runtime.device.type, bool(config.lora), version("transformers")]
    with_routers = [*conditions, "routers"] if scorer.aux_weight else conditions
    reference = ReferencePass(runtime, wanted + held_out, journal.run.reference_file, with_routers)

    # All work is counted in tokens scored.
    cost = scorer.layout.cost
    evaluations = math.ceil(plan.steps / steps_between_evaluations(config, plan))
    work_before = cost(reference.missing)
    work_after = TRAINING_COST * cost(sequences_of(first_step, trained)) * plan.steps
    work_after += evaluations * cost(held_out)
    pace = expected.seconds_per_token / TRAINING_COST / runtime.processes
    journal.progress("preparing", seconds_left=(work_before + work_after) * pace)
    started = time.monotonic()

    def keep_going(share: float) -> bool:
        whole_pass = (time.monotonic() - started) / share
        journal.progress("reference", share=share, seconds_left=whole_pass * (1 - share + work_after / work_before))
        return not journal.run.stop_requested()

    scores = reference.complete(engine, keep_going, fresh_adapter=bool(config.lora and not config.model.adapter))
    if scores is None:
        return None
    log.info("Reference scores: %d computed, %d reused", len(reference.missing), len(reference.known))
    if work_before > _LONG_ENOUGH_TO_TIME:  # The short trial is mostly overhead, so it overstates.
        pace = (time.monotonic() - started) / work_before
    seconds = (work_before + work_after) * pace
    journal.record(steps=plan.steps, expected_memory=expected.memory, expected_seconds=round(seconds))
    log.info("Expecting %d steps, %.1f GiB and %.0f s", plan.steps, expected.memory / 2**30, seconds)
    evaluation = HeldOut(config, engine, journal, data, conditions, scores) if held_out else None
    return Loop(config, plan, Stepper(config, engine, other or scores), evaluation, journal)


def _note_limits(config: Config, data: Prepared, scorer: Scorer, journal: Journal) -> None:
    if data.source.quantization == "int8":
        journal.note(INT8_NOTE)
    default = TrainingSettings().router_loss_weight
    if config.training.router_loss_weight not in (default, 0, "model") and not scorer.can_balance:
        journal.note("training.router_loss_weight has no effect: this model has no balance loss.")


def _record_hardware(engine: Engine, journal: Journal) -> None:
    runtime, earlier = engine.runtime, journal.run.facts()
    device, precision, layout = runtime.device.type, runtime.precision, engine.scorer.layout.name
    attention = engine.scorer.attention_taken
    if runtime.is_main and earlier.device and (earlier.device, earlier.precision) != (device, precision):
        journal.run.reference_file.unlink(missing_ok=True)  # The difference in rounding would count as reward.
    journal.record(
        device=device,
        precision=precision,
        layout=layout,
        attention=attention,
        is_sharded=runtime.lockstep.is_sharded,
        processes=runtime.processes,
        micro_batch_tokens=engine.budget.limit,
    )
    log.info("%s, %s, %s layout, attention: %s", device, precision, layout, attention)
