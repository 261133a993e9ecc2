"""An experiment from end to end, in one run folder."""

import torch

from llm_studio.export.verify import verify
from llm_studio.export.weights import help_to_save, save_weights
from llm_studio.models.runtime import Runtime, start_runtime
from llm_studio.records.progress import Outcome
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config
from llm_studio.training.assembly import assemble
from llm_studio.training.ending import conclude_run
from llm_studio.training.helpers import dismiss_helpers, help_until_dismissed
from llm_studio.training.journal import Journal, tracking_options
from llm_studio.training.prepare import Prepared, prepare
from llm_studio.training.probes import make_probes


def run_experiment(config: Config, run: RunFolder) -> Outcome:
    """Train, going on from the folder's last checkpoint if it has one."""
    with start_runtime(config.hardware, **tracking_options(config, run)) as runtime:
        journal = Journal(run, runtime, config)
        journal.progress("loading")
        data = prepare(config, journal)
        outcome, saved = _train(config, data, runtime, journal)
        runtime.lockstep.follow(())
        runtime.accelerator.free_memory()  # The trained model must be gone before its export is loaded.
        if saved and runtime.is_main:
            outcome = _verify_and_conclude(config, data, runtime, journal, outcome)
        if runtime.lockstep.is_sharded and runtime.is_main:
            dismiss_helpers(runtime)
        elif runtime.lockstep.is_sharded:
            help_until_dismissed(runtime)
    return outcome


def _train(config: Config, data: Prepared, runtime: Runtime, journal: Journal) -> tuple[Outcome, bool]:
    """The outcome, and whether weights were saved."""
    if (loop := assemble(config, data, runtime, journal)) is None:
        return Outcome(status="stopped", message=journal.run.early_stop_message()), False
    outcome = loop.train()
    if not loop.at.step:
        return outcome, False
    scorer = loop.stepper.scorer
    journal.progress("saving")
    journal.record(attention=scorer.attention_taken)  # Longer examples may have reached a sliding window.
    with runtime.lockstep.together():
        probes = make_probes(data, scorer) if runtime.is_main else []
    steps = loop.at.best["step"] if loop.at.best and outcome.status == "finished" else loop.at.step
    if runtime.is_main:
        save_weights(journal.run, data.source, scorer.model, data.encoder.chat, steps, probes)
    elif loop.stepper.has_sharded_weights:
        help_to_save(scorer.model)
    return outcome, True


def _verify_and_conclude(
    config: Config, data: Prepared, runtime: Runtime, journal: Journal, trained: Outcome
) -> Outcome:
    journal.progress("verifying")
    run = journal.run
    verify(run, run.require_weights(), torch.device("cpu") if runtime.lockstep.is_sharded else runtime.device)
    if trained.status == "finished" and data.questions and run.report():
        return conclude_run(config, run, data.questions, runtime, trained)
    return trained
