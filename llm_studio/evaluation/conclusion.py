"""Saves a folder's conclusion wherever it is stated: report.json, answers.jsonl and a run's model cards."""

from llm_studio.data.run_history import iter_training_examples
from llm_studio.errors import ONLY_SCORES, InputError, RunError
from llm_studio.export.card import refresh_cards
from llm_studio.judges.loop import ask_judge, run_judge
from llm_studio.records.answers import JudgedAnswerPair
from llm_studio.records.job_log import log
from llm_studio.records.progress import Outcome
from llm_studio.records.reporter import ProgressReporter, StopRequested
from llm_studio.records.results import AnyReport
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.records.run_folder import RunFolder
from llm_studio.reports.conclusion import draw_conclusion
from llm_studio.reports.habits import find_habits, with_rows
from llm_studio.reports.scorecard import all_answers
from llm_studio.reports.win_rates import all_comparisons
from llm_studio.rules.checker import rule_questions
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import Config, DeviceSettings

STOPPED_AFTER_TRAINING = Outcome(
    status="stopped", message="Stopped after the last step. Resuming goes on with the answers."
)


def require_answers(folder: ResultsFolder) -> AnyReport:
    if (report := folder.report()) and report.reward_model:
        raise InputError(ONLY_SCORES.format("This"))
    if report is None or report.answers is None:
        raise InputError("There are no answers to judge yet. Let the work finish, or start an evaluation.")
    return report


def save_conclusion(folder: ResultsFolder, likelihoods: AnyReport | None = None) -> None:
    """Draws the conclusion and saves it. The first time, `likelihoods` is the report so far."""
    with folder.conclusion_lock():
        report, answers = draw_conclusion(folder, likelihoods or require_answers(folder))
        run = RunFolder(folder.path)
        if likelihoods or not report.has_sought_habits:
            habits = find_habits(answers)
            if habits and run.config_file.is_file() and (examples := iter_training_examples(run)):
                habits = with_rows(habits, examples)
            report = report.with_changes(habits=habits, has_sought_habits=True)
        JudgedAnswerPair.write_jsonl(folder.answers_file, answers)
        report.write(folder.report_file)
        if run.config_file.is_file():
            refresh_cards(run)


def judge_and_conclude(
    folder: ResultsFolder, judge: JudgeSettings, hardware: DeviceSettings, reporter: ProgressReporter
) -> None:
    """Runs a judge and saves the conclusion, also if it is stopped or fails. Too few verdicts are a failure."""
    require_answers(folder)
    try:
        reporter.update("judging")
        folder.add_judge(judge)
        pairs = folder.generations()
        run_judge(judge, all_comparisons(pairs), folder.judgements_file(judge.id), hardware, reporter)
        if judge.is_llm and (questions := rule_questions(folder.rules().rules, all_answers(pairs))):
            ask_judge(judge, questions, folder.rule_judgements_file(judge.id), hardware, reporter)
    finally:
        save_conclusion(folder)
    report = require_answers(folder)
    for rate in report.win_rates:
        if rate.judge_id == judge.id and rate.failure:
            raise RunError(rate.failure)
    log.info(report.summary)


def conclude_run(run: RunFolder, config: Config, hardware: DeviceSettings) -> Outcome:
    """Draws a run's first conclusion, with its config's judge. A judge that fails leaves a warning as the message."""
    if config.evaluation.length_is_wanted:
        run.set_length_is_wanted(True)
    run.set_rules(run.latest_rules())
    save_conclusion(run, run.report())
    try:
        if config.judge.kind != "none":
            judge_and_conclude(run, config.judge, hardware, ProgressReporter(run))
    except StopRequested:
        return STOPPED_AFTER_TRAINING
    except (InputError, RunError) as error:
        warning = f"The judge could not finish. {error} What it has judged is kept, so ask it again."
        return Outcome(status="finished", message=warning)
    return Outcome(status="finished")
