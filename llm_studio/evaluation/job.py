"""Runs the plan in an evaluation's folder, and resumes where it last ended."""

from pathlib import Path

from llm_studio.data.dataset_files import read_examples
from llm_studio.evaluation.baseline import baseline_prompts
from llm_studio.evaluation.conclusion import judge_and_conclude, save_conclusion
from llm_studio.evaluation.generations import ComparedModels, generate_and_check
from llm_studio.inference.backend import ModelBackend
from llm_studio.inference.factory import create_backend
from llm_studio.records.evaluation_folder import EvaluationFolder, EvaluationPlan
from llm_studio.records.model_spec import ModelSpec
from llm_studio.records.progress import Outcome
from llm_studio.records.reporter import ProgressReporter, StopRequested
from llm_studio.records.results import AnswersReport
from llm_studio.reports.likelihoods import build_report


def run_evaluation(folder: EvaluationFolder, home: Path | None = None) -> Outcome:
    plan, reporter = folder.plan(home), ProgressReporter(folder)
    try:
        reporter.update("loading")
        if folder.report() is None:
            _generate(folder, plan, reporter)
        if plan.config.evaluation.judge_decides:
            folder.pick_judge(plan.config.judge.id)
        if plan.config.judge.kind != "none":
            judge_and_conclude(folder, plan.config.judge, plan.config.hardware, reporter)
    except StopRequested:
        return Outcome(status="stopped", message="Stopped. What was answered and judged is kept.")
    return Outcome(status="finished")


def _generate(folder: EvaluationFolder, plan: EvaluationPlan, reporter: ProgressReporter) -> None:
    prompts, config = folder.prompts(), plan.config
    all_prompts = [*prompts, *baseline_prompts(prompts, config.evaluation.baseline_prompt)]

    def backend(model: ModelSpec) -> ModelBackend:
        return create_backend(model, all_prompts, folder, config.hardware, reporter, config.evaluation.concurrency)

    first = backend(plan.first) if plan.first else None
    models = ComparedModels(backend(plan.start), backend(plan.tuned), first, plan.label_sources)
    examples = [] if plan.has_endpoint_model else read_examples(folder.examples_file)
    results = generate_and_check(folder, models, prompts, config, examples=examples, cautions=plan.cautions)
    folder.set_length_is_wanted(config.evaluation.length_is_wanted)
    folder.set_rules(config.rules)
    report = build_report(results, 0, [], [], picked=False) if results else AnswersReport()
    save_conclusion(folder, report.with_changes(trained_prompts=plan.trained_prompts))
