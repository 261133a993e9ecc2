"""The end of a run: its export is verified, the starting and the tuned model answer, and a judge compares.

One fresh process loads the saved weights for both, so the conclusion is about the files that users get.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from llm_studio.data.examples import Example
from llm_studio.data.run_history import run_history
from llm_studio.errors import InputError, ProcessKilledError, RunError
from llm_studio.evaluation.baseline import baseline_prompts
from llm_studio.evaluation.conclusion import STOPPED_AFTER_TRAINING, conclude_run
from llm_studio.evaluation.first_model import find_first_model
from llm_studio.evaluation.generations import ComparedModels, NothingToAnswerError, generate_and_check
from llm_studio.export.verify import load_and_check_export, verify_export
from llm_studio.inference.local_backend import LocalBackend
from llm_studio.inference.model_names import pin_local_model
from llm_studio.models.device import reuse_freed_memory
from llm_studio.models.loader import ModelLoader
from llm_studio.models.reused_model import ReusedModel
from llm_studio.models.runtime import DistributedRuntime
from llm_studio.records.answers import PromptRecord
from llm_studio.records.job_log import JobInterruptedError, log, logging_to
from llm_studio.records.progress import Outcome
from llm_studio.records.record import FrozenStruct
from llm_studio.records.reporter import ProgressReporter, StopRequested
from llm_studio.records.results import HeldOutResult, ModelNames
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import VERIFICATION_FILE
from llm_studio.settings.config import Config
from llm_studio.training.prepared_data import PreparedData
from llm_studio.training.sharded_inference import load_on_all_ranks
from llm_studio.utils.subprocesses import call_in_subprocess

_LoadModel = Callable[[ModelLoader], AbstractContextManager[Any]]


class _AnswerRequest(FrozenStruct):
    run: str
    device: str
    prompts: list[PromptRecord]
    cautions: list[str]


def verify_and_evaluate(
    config: Config, run: RunFolder, data: PreparedData, runtime: DistributedRuntime, trained: Outcome
) -> Outcome:
    """Returns the run's outcome. A part that fails and leaves the run usable adds a warning to its message."""
    is_sharded = runtime.rank_sync.is_sharded
    has_answers = (trained.status == "finished" or trained.is_paused) and data.eval_prompts
    if is_sharded or not (has_answers and run.report()):
        verify_export(run, run.require_weights(), torch.device("cpu") if is_sharded else runtime.device)
    if not (has_answers and run.report()):
        return trained
    device, prompts = str(runtime.device), data.eval_prompts
    request = _AnswerRequest(run=str(run.path), device=device, prompts=prompts, cautions=data.cautions)
    outcome = _answer(request, partial(load_on_all_ranks, runtime=runtime)) if is_sharded else _call_handle(request)
    if outcome.status == "finished" and not outcome.message:
        outcome = conclude_run(run, config, config.hardware)
    is_stopped = outcome.status == "stopped"
    return outcome if is_stopped else trained.with_changes(message=f"{trained.message} {outcome.message}".strip())


def _call_handle(request: _AnswerRequest) -> Outcome:
    try:
        return Outcome.model_validate(call_in_subprocess(__name__, request.to_dict(), "verifies and answers"))
    except ProcessKilledError as error:
        raise JobInterruptedError(f"{error} Resume the run to go on with the answers.") from None


def handle(values: dict[str, Any]) -> dict[str, Any]:
    request = _AnswerRequest.model_validate(values)
    run, device = RunFolder(Path(request.run)), torch.device(request.device)
    if device.type == "cpu":
        reuse_freed_memory()
    with logging_to(run):
        try:
            return _answer(request, _verify(run, device).load).to_dict()
        except Exception as error:
            if not isinstance(error, InputError | RunError):
                log.exception("The process that verifies and answers failed.")
            raise


def _verify(run: RunFolder, device: torch.device) -> ReusedModel:
    folder, reused = run.require_weights(), ReusedModel(run.metadata().precision, device)
    model, verification = load_and_check_export(run, folder, device)
    verification.write(folder / VERIFICATION_FILE)
    if verification.passed:
        reused.keep(pin_local_model("", run.tuned_model()).ref, model)
    return reused


def answer_prompts(
    run: RunFolder, prompts: list[PromptRecord], cautions: list[str], load: _LoadModel, examples: Sequence[Example] = ()
) -> list[HeldOutResult]:
    """Writes the answers and checks of the run's starting and tuned model, and returns their scores on `examples`."""
    config, reporter, history, names = run.config(), ProgressReporter(run), run_history(run), ModelNames()
    start, tuned = pin_local_model(names.start, run.starting_model()), pin_local_model(names.tuned, run.tuned_model())
    first, unchecked = find_first_model(tuned, history, [start])
    all_prompts = [*prompts, *baseline_prompts(prompts, config.evaluation.baseline_prompt)]
    backend = partial(LocalBackend, prompts=all_prompts, hardware=config.hardware, reporter=reporter, load=load)
    models = ComparedModels(
        backend(start), backend(tuned), backend(first) if first else None, history.label_sources, tuned_is_loaded=True
    )
    return generate_and_check(run, models, prompts, config, examples=examples, cautions=[*cautions, *unchecked])


def _answer(request: _AnswerRequest, load: _LoadModel) -> Outcome:
    """Writes the run's answers and checks. The outcome has a message if there are none."""
    try:
        answer_prompts(RunFolder(Path(request.run)), request.prompts, request.cautions, load)
    except NothingToAnswerError as error:
        return Outcome(status="finished", message=str(error))
    except StopRequested:
        return STOPPED_AFTER_TRAINING
    return Outcome(status="finished")
