"""The final evaluation, in which the starting and the tuned model answer held-out prompts, and a judge compares."""

from functools import partial

from llm_studio.data.run_history import run_history
from llm_studio.errors import InputError, RunError
from llm_studio.evaluation.baseline import baseline_prompts
from llm_studio.evaluation.conclusion import judge_and_conclude, save_conclusion
from llm_studio.evaluation.first_model import find_first_model
from llm_studio.evaluation.generations import ComparedModels, NothingToAnswerError, generate_and_check
from llm_studio.inference.local_backend import LocalBackend
from llm_studio.inference.model_names import pin_local_model
from llm_studio.models.runtime import DistributedRuntime
from llm_studio.records.progress import Outcome
from llm_studio.records.reporter import ProgressReporter, StopRequested
from llm_studio.records.results import ModelNames
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config
from llm_studio.training.prepared_data import PreparedData
from llm_studio.training.sharded_inference import load_on_all_ranks


def run_final_evaluation(
    config: Config, run: RunFolder, data: PreparedData, runtime: DistributedRuntime, trained: Outcome
) -> Outcome:
    """Returns the run's outcome. It loads the saved weights, so the conclusion is about the files that users get."""
    try:
        warning = _evaluate(config, run, data, runtime)
        return trained.with_changes(message=f"{trained.message} {warning}".strip())
    except StopRequested:
        return Outcome(status="stopped", message="Stopped after the last step. Resuming goes on with the answers.")


def _evaluate(config: Config, run: RunFolder, data: PreparedData, runtime: DistributedRuntime) -> str:
    """Returns a warning about a part that failed and leaves the run usable, or an empty text."""
    reporter, names = ProgressReporter(run), ModelNames()
    reporter.update("answering_start")
    start, tuned = pin_local_model(names.start, run.starting_model()), pin_local_model(names.tuned, run.tuned_model())
    history = run_history(run)
    first, cautions = find_first_model(tuned, history, [start])
    load = partial(load_on_all_ranks, runtime=runtime) if runtime.rank_sync.is_sharded else None
    prompts = [*data.eval_prompts, *baseline_prompts(data.eval_prompts, config.evaluation.baseline_prompt)]
    backend = partial(LocalBackend, prompts=prompts, hardware=config.hardware, reporter=reporter, load=load)
    models = ComparedModels(backend(start), backend(tuned), backend(first) if first else None, history.label_sources)
    try:
        generate_and_check(run, models, data.eval_prompts, config, cautions=[*data.cautions, *cautions])
    except NothingToAnswerError as error:
        return str(error)
    if config.evaluation.length_is_wanted:
        run.set_length_is_wanted(True)
    run.set_rules(run.latest_rules())
    save_conclusion(run, run.report())
    if config.judge.kind != "none":
        try:
            judge_and_conclude(run, config.judge, config.hardware, reporter)
        except (InputError, RunError) as error:
            return f"The judge could not finish. {error} What it has judged is kept, so ask it again."
    return ""
