"""Asks an LLM the rules' questions about some answers."""

from llm_studio.judges.loop import ask_judge
from llm_studio.records.answers import RuleQuestion
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.reporter import ProgressReporter, StopRequested
from llm_studio.records.rule_check_folder import RuleCheckFolder
from llm_studio.records.specs import RuleCheckSpec
from llm_studio.settings.config import DeviceSettings


def run(spec: RuleCheckSpec, job: JobFolder) -> Outcome:
    folder, reporter = RuleCheckFolder(job.path), ProgressReporter(job)
    questions = RuleQuestion.read_jsonl(folder.questions_file)
    try:
        reporter.update("judging")
        ask_judge(spec.judge, questions, folder.judgements_file, DeviceSettings(), reporter)
    except StopRequested:
        return Outcome(status="stopped", message="Stopped. What was checked is kept.")
    return Outcome(status="finished")
