"""An experiment from end to end, in one run folder."""

import time
from importlib.metadata import version
from typing import Any

import torch

from llm_studio.errors import InputError
from llm_studio.export.verify import make_probe
from llm_studio.export.weights import save_weights, verify_weights
from llm_studio.models.adapters import build_model
from llm_studio.models.runtime import Runtime, start_runtime
from llm_studio.records.run_folder import RunFolder
from llm_studio.scoring.batching import cost
from llm_studio.scoring.budget import Budget
from llm_studio.scoring.fast_paths import enable_fast_paths
from llm_studio.scoring.scorer import Scorer
from llm_studio.settings.config import Config
from llm_studio.training.held_out import HeldOut
from llm_studio.training.journal import Journal, log, tracking_options
from llm_studio.training.loop import Loop
from llm_studio.training.plan import Plan, make_units
from llm_studio.training.prepare import Prepared, prepare
from llm_studio.training.reference import reference_scores
from llm_studio.training.step import Stepper, require_finite


def run_experiment(config: Config, run: RunFolder) -> tuple[str, str]:
    """Train, going on from the folder's last checkpoint if it has one. Returns the status and a message."""
    with start_runtime(config.hardware, **tracking_options(config, run)) as runtime:
        journal = Journal(run, runtime, config)
        journal.progress("loading")
        status, message, saved = _train(config, prepare(config, journal), runtime, journal)
    if saved:
        journal.progress("verifying")
        runtime.accelerator.free_memory()  # The trained model must be gone before its export is loaded.
        verify_weights(run, runtime.device)
    return status, message


def _train(config: Config, data: Prepared, runtime: Runtime, journal: Journal) -> tuple[str, str, bool]:
    run, objective = journal.run, config.objective
    units, held_units = (
        make_units(part, objective, data.encoder.limits.max_length, config.training.seed)
        for part in (data.train, data.validation)
    )
    if not units:
        raise InputError("No good answer is left to train on. Check the labels and data.max_length.")
    plan = Plan(units, config.training)
    scorer = Scorer(build_model(config, data.source, runtime), data.encoder.chat, runtime.autocast)
    journal.set_clock(0)
    journal.progress("preparing", steps=plan.steps)
    budget = _tuned_budget(config, scorer, plan, runtime, journal)
    held_out = (
        HeldOut(config, budget, journal, data.validation, held_units, data.sample_prompts) if held_units else None
    )
    wanted = [tokens for unit in units for tokens in unit.scored] if objective.needs_reference else []
    started = time.monotonic()

    def keep_going(share: float) -> bool:
        spent = time.monotonic() - started  # Training costs about twice what scoring does.
        left = spent / share * (1 - share + 2.1 * plan.steps / plan.steps_per_epoch)
        journal.progress("reference", share=share, **({"seconds_left": left} if wanted else {}))
        return not run.stop_requested()

    conditions = [data.identity, runtime.precision, runtime.device.type, bool(config.lora), version("transformers")]
    reference, known = reference_scores(
        budget,
        wanted + (held_out.sequences if held_out else []),
        run.reference_file,
        conditions,
        keep_going,
        fresh_adapter=bool(config.lora and not config.model.adapter),
    )
    if reference is None:
        return "stopped", run.early_stop_message(), False
    log.info("Reference scores: %d computed, %d reused", len(reference) - known, known)
    loop = Loop(config, plan, Stepper(config, budget, reference), held_out, journal)
    status, message = loop.train()
    if not (runtime.is_main and loop.at.step):
        return status, message, False
    journal.progress("saving")
    steps = loop.at.best["step"] if loop.at.best and status == "finished" else loop.at.step
    save_weights(run, scorer.model, data.encoder.chat, steps, _probes(data, scorer))
    return status, message, True


def _tuned_budget(config: Config, scorer: Scorer, plan: Plan, runtime: Runtime, journal: Journal) -> Budget:
    exact = runtime.precision == "fp32" and config.model.quantization != "int8"
    sample = next((unit.trained[0] for unit in plan.units if unit.trained[0].pictures), plan.units[0].trained[0])
    for note in enable_fast_paths(scorer, config.hardware.layout, sample, exact=exact):
        journal.note(note)
    budget = Budget(scorer, runtime, config.hardware, journal.note)
    first_step = next(plan.after(0))[1]
    expected = budget.size_up(plan.units, first_step, plan.steps)
    tokens = cost((sequence for unit in first_step for sequence in unit.trained), "shared") * plan.steps
    seconds = expected["seconds_per_token"] * tokens / runtime.processes
    facts = {"device": runtime.device.type, "precision": runtime.precision, "layout": scorer.layout}
    earlier = journal.run.facts()
    if runtime.is_main and any(earlier.get(key, facts[key]) != facts[key] for key in ("device", "precision")):
        journal.run.reference_file.unlink(missing_ok=True)  # The difference in rounding would count as reward.
    journal.record(**facts, processes=runtime.processes, steps=plan.steps, micro_batch_tokens=budget.limit)
    journal.record(expected_memory=int(expected["memory"]), expected_seconds=round(seconds))
    journal.progress("preparing", seconds_left=seconds)
    log.info("%s, %s, %s layout", *facts.values())
    log.info("Expecting %d steps, %.1f GiB and %.0f s", plan.steps, expected["memory"] / 2**30, seconds)
    return budget


@torch.no_grad()
def _probes(data: Prepared, scorer: Scorer) -> list[dict[str, Any]]:
    scores = [scorer([encoded.sides[0]]).logp.item() for _, encoded in data.probes]
    require_finite({"score": sum(scores)}, "in the last step")
    pairs = zip(data.probes, scores, strict=True)
    return [make_probe(data.encoder, example, encoded.sides[0], score) for (example, encoded), score in pairs]
