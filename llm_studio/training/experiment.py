"""An experiment from end to end, in one run folder."""

from llm_studio.export.verify import verify
from llm_studio.export.weights import save_weights
from llm_studio.models.runtime import Runtime, start_runtime
from llm_studio.records.progress import Outcome
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config
from llm_studio.training.assembly import assemble
from llm_studio.training.ending import conclude_run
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
    if saved:
        journal.progress("verifying")
        runtime.accelerator.free_memory()  # The trained model must be gone before its export is loaded.
        verify(run, run.require_weights(), runtime.device)
        if outcome.status == "finished" and data.questions and run.report():
            return conclude_run(config, run, data.questions, outcome)
    return outcome


def _train(config: Config, data: Prepared, runtime: Runtime, journal: Journal) -> tuple[Outcome, bool]:
    """The outcome, and whether this process saved weights."""
    if (loop := assemble(config, data, runtime, journal)) is None:
        return Outcome(status="stopped", message=journal.run.early_stop_message()), False
    outcome = loop.train()
    if not (runtime.is_main and loop.at.step):
        return outcome, False
    journal.progress("saving")
    scorer = loop.stepper.scorer
    steps = loop.at.best["step"] if loop.at.best and outcome.status == "finished" else loop.at.step
    save_weights(journal.run, data.source, scorer.model, data.encoder.chat, steps, make_probes(data, scorer))
    return outcome, True
