"""The folder of a job in which a model writes more prompts."""

from pathlib import Path

from llm_studio.errors import MissingFilesError
from llm_studio.records.job_folder import FolderEntry, JobFolder
from llm_studio.records.model_spec import ModelSpec
from llm_studio.records.record import Record
from llm_studio.settings.prompts import PromptsConfig


class PromptsPlan(Record):
    model: ModelSpec
    config: PromptsConfig
    examples: list[str]  # The prompts that the model may be shown.
    known: list[str]  # Every prompt of the data.
    system: str | None  # The system prompt that they all have.


class PromptsFolder(JobFolder):
    plan_file = FolderEntry("plan.json")
    prompts_file = FolderEntry("prompts.jsonl")

    def plan(self, home: Path | None = None) -> PromptsPlan:
        if (plan := PromptsPlan.read(self.plan_file, home)) is None:
            raise MissingFilesError(f"{self.plan_file} is missing. Start the job again.")
        return plan
