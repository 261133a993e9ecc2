"""`evaluate`, in a folder of the user's choice and with no database."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llm_studio.data.readers.sources import Source
from llm_studio.errors import InputError
from llm_studio.evaluation.conclusion import save_conclusion
from llm_studio.evaluation.job import run_evaluation
from llm_studio.evaluation.plan import PlannedEvaluation, plan_evaluation
from llm_studio.export.report_page import render_report_page
from llm_studio.inference.model_names import resolve_model
from llm_studio.inference.prompts import PromptSet
from llm_studio.records.evaluation_folder import EvaluationFolder, EvaluationPlan
from llm_studio.records.job_log import job_log, log
from llm_studio.records.results import AnyReport
from llm_studio.settings.loading import load_evaluation_config
from llm_studio.utils.files import atomic_write, default_home, make_output_folder

_PAGE = "report.html"
_ENTRIES = (
    *("report.json", _PAGE, "answers.jsonl", "generations.jsonl", "prompts.jsonl", "examples.jsonl", "checks.json"),
    *("judgements", "rules.json", "outcome.json", "progress.json", "stop"),
)


def evaluate(
    model: str | Path | int,
    data: Source,
    folder: str | Path,
    *,
    against: str | Path | int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any] | None:
    """Compare a run with its start, or any model with `against`, in `folder`. Returns the report (None if stopped).

    The same call goes on where an earlier one ended, and another judge reads the answers that are already there.
    """
    planned = plan(model, data, against, settings)
    for warning in planned.warnings:
        log.warning(warning)
    report = run_in_folder(planned, EvaluationFolder(Path(folder).expanduser().resolve()))
    return report.to_dict() if report else None


def plan(
    model: str | Path | int, data: Source, against: str | Path | int | None, settings: Mapping[str, Any] | None
) -> PlannedEvaluation:
    config, home = load_evaluation_config(settings), default_home()
    other = None if against is None else resolve_model(against, home, config.model)
    return plan_evaluation(resolve_model(model, home, config.model), other, PromptSet.read(data, config.data), config)


def run_in_folder(planned: PlannedEvaluation, folder: EvaluationFolder) -> AnyReport | None:
    _check_folder(planned.plan, folder)
    with folder.acquire_lock():
        folder.reset()
        planned.write(folder)
        try:
            with job_log(folder):
                if folder.report():
                    folder.set_length_is_wanted(planned.plan.config.evaluation.length_is_wanted)
                    folder.set_rules(planned.plan.config.rules or folder.rules().rules)
                    save_conclusion(folder)
                folder.finish(run_evaluation(folder))
        finally:
            if report := folder.report():
                with atomic_write(folder.path / _PAGE) as file:
                    file.write(render_report_page(planned.plan.title, folder).encode())
    return report


def _check_folder(plan: EvaluationPlan, folder: EvaluationFolder) -> None:
    if not folder.plan_file.exists():
        make_output_folder(folder.path, _ENTRIES)
    elif folder.report() and _generation_inputs(folder.plan()) != _generation_inputs(plan):
        raise InputError(f"{folder.path} holds an evaluation of other models, prompts or settings. Use a new folder.")


def _generation_inputs(plan: EvaluationPlan) -> list[object]:
    tasks = plan.config.evaluation.model_dump(include={"tasks", "task_examples", "baseline_prompt"})
    return [plan.start, plan.tuned, plan.data_hash, plan.config.generation, tasks]
