"""Prepared data -> a loaded, checked model with its reference scores, ready for step 1."""

import math
import time
from importlib.metadata import version

from llm_studio.encoding.tokens import Tokens
from llm_studio.models.adapters import build_model
from llm_studio.models.runtime import Runtime
from llm_studio.records.job_log import log
from llm_studio.scoring.budget import Budget
from llm_studio.scoring.engine import Engine
from llm_studio.scoring.layouts import sequences_of
from llm_studio.scoring.scorer import Scorer
from llm_studio.scoring.startup_check import enable_fast_paths
from llm_studio.scoring.units import scored, trained
from llm_studio.settings.config import Config
from llm_studio.training.held_out import HeldOut
from llm_studio.training.journal import Journal
from llm_studio.training.loop import TRAINING_COST, Loop, steps_between_evaluations
from llm_studio.training.prepare import Prepared
from llm_studio.training.reference import ReferencePass
from llm_studio.training.step import Stepper

_LONG_ENOUGH_TO_TIME = 500  # Tokens.


def assemble(config: Config, data: Prepared, runtime: Runtime, journal: Journal) -> Loop | None:
    """None if the run was stopped on the way."""
    plan, units = data.plan, data.plan.used_units()
    scorer = Scorer(build_model(config, data.source, runtime), data.encoder.chat, runtime.autocast)
    journal.set_clock(0)
    journal.progress("preparing", steps=plan.steps)
    sequences = sequences_of(units, trained)
    sample = next((tokens for tokens in sequences if tokens.pictures), sequences[0])
    exact = runtime.precision == "fp32" and config.model.quantization != "int8"
    for note in enable_fast_paths(scorer, config.hardware.layout, sample, exact=exact):
        journal.note(note)
    engine = Engine(scorer, runtime, Budget(scorer, runtime, config.hardware, journal.note))
    _, first_step = next(plan.after(0))
    expected = engine.budget.size_up(units, first_step, plan.steps)
    _record_hardware(engine, journal)

    conditions = [data.identity, runtime.precision, runtime.device.type, bool(config.lora), version("transformers")]
    held_out = HeldOut(config, engine, journal, data, conditions) if data.held_out_units else None
    held_out_sequences = held_out.sequences if held_out else []
    wanted: list[Tokens] = sequences_of(units, scored) if config.objective.needs_reference else []
    reference = ReferencePass(engine, wanted + held_out_sequences, journal.run.reference_file, conditions)

    # All work is counted in tokens scored.
    cost = scorer.layout.cost
    evaluations = math.ceil(plan.steps / steps_between_evaluations(config, plan))
    work_before = cost(reference.missing)
    work_after = TRAINING_COST * cost(sequences_of(first_step, trained)) * plan.steps
    work_after += evaluations * cost(held_out_sequences)
    pace = expected.seconds_per_token / TRAINING_COST / runtime.processes
    journal.progress("preparing", seconds_left=(work_before + work_after) * pace)
    started = time.monotonic()

    def keep_going(share: float) -> bool:
        whole_pass = (time.monotonic() - started) / share
        journal.progress("reference", share=share, seconds_left=whole_pass * (1 - share + work_after / work_before))
        return not journal.run.stop_requested()

    scores = reference.complete(keep_going, fresh_adapter=bool(config.lora and not config.model.adapter))
    if scores is None:
        return None
    log.info("Reference scores: %d computed, %d reused", len(reference.missing), len(reference.known))
    if work_before > _LONG_ENOUGH_TO_TIME:  # The short trial is mostly overhead, so it overstates.
        pace = (time.monotonic() - started) / work_before
    seconds = (work_before + work_after) * pace
    journal.record(steps=plan.steps, expected_memory=expected.memory, expected_seconds=round(seconds))
    log.info("Expecting %d steps, %.1f GiB and %.0f s", plan.steps, expected.memory / 2**30, seconds)
    return Loop(config, plan, Stepper(config, engine, scores), held_out, journal)


def _record_hardware(engine: Engine, journal: Journal) -> None:
    runtime, earlier = engine.runtime, journal.run.facts()
    device, precision, layout = runtime.device.type, runtime.precision, engine.scorer.layout.name
    if runtime.is_main and earlier.device and (earlier.device, earlier.precision) != (device, precision):
        journal.run.reference_file.unlink(missing_ok=True)  # The difference in rounding would count as reward.
    journal.record(
        device=device,
        precision=precision,
        layout=layout,
        processes=runtime.processes,
        micro_batch_tokens=engine.budget.limit,
    )
    log.info("%s, %s, %s layout", device, precision, layout)
