"""Writes more prompts."""

from llm_studio.prompt_generation.job import run_prompts_job
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.prompts_folder import PromptsFolder
from llm_studio.records.specs import PromptsSpec
from llm_studio.utils.files import default_home


def run(spec: PromptsSpec, folder: JobFolder) -> Outcome:
    return run_prompts_job(PromptsFolder(folder.path), default_home())
