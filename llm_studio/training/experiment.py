"""An experiment from end to end, in one run folder."""

from llm_studio.export.weights import join_weight_gather, save_weights
from llm_studio.models.runtime import DistributedRuntime, start_runtime
from llm_studio.records.progress import Outcome
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config
from llm_studio.training.builder import build_trainer
from llm_studio.training.final_evaluation import verify_and_evaluate
from llm_studio.training.metric_logger import MetricLogger
from llm_studio.training.preflight import TRACKER_MODULES
from llm_studio.training.prepared_data import PreparedData, prepare_data
from llm_studio.training.probes import build_probes
from llm_studio.training.sharded_inference import finish_sharded_inference


def run_experiment(config: Config, run: RunFolder) -> Outcome:
    """Trains, verifies the saved weights and evaluates them. It resumes from the folder's last checkpoint, if any."""
    trackers = [TRACKER_MODULES[name] for name in config.tracking.report_to]
    with start_runtime(config.hardware, log_with=trackers or None, project_dir=str(run.path / "trackers")) as runtime:
        logger = MetricLogger(run, runtime, config)
        logger.log_progress("loading")
        data = prepare_data(config, runtime, logger)
        outcome, has_saved = _train_and_save(config, data, runtime, logger)
        runtime.rank_sync.release()
        runtime.accelerator.free_memory()  # The trained model must be gone before its export is loaded.
        if has_saved and runtime.is_main_process:
            logger.log_progress("verifying")
            outcome = verify_and_evaluate(config, run, data, runtime, outcome)
        if runtime.rank_sync.is_sharded:
            finish_sharded_inference(runtime)
    return outcome


def _train_and_save(
    config: Config, data: PreparedData, runtime: DistributedRuntime, logger: MetricLogger
) -> tuple[Outcome, bool]:
    """Returns the outcome, and whether weights were saved."""
    if (trainer := build_trainer(config, data, runtime, logger)) is None:
        return Outcome(status="stopped", message=logger.run.describe_resume_point()), False
    outcome = trainer.train()
    if not trainer.global_step:
        return outcome, False
    scorer = trainer.runner.scorer
    logger.log_progress("saving")
    logger.update_metadata(attention=scorer.describe_attention())  # Longer examples may have reached a sliding window.
    with runtime.rank_sync.synchronized():
        probes = build_probes(data, scorer, runtime.precision) if runtime.is_main_process else []
    steps = trainer.best["step"] if trainer.best and outcome.status == "finished" else trainer.global_step
    if runtime.is_main_process:
        save_weights(logger.run, data.loader, scorer.model, data.encoder.chat, steps, probes)
    elif trainer.runner.has_sharded_weights:
        join_weight_gather(scorer.model)
    runtime.all_gather_object(None)  # After SIGTERM, a node that ended now would have the one that saves killed.
    return outcome, True
