"""Runs a search. Like the worker of a follow-up, it computes nothing, and is a client of Studio."""

from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.specs import SearchSpec
from llm_studio.studio import Studio
from llm_studio.studio.search_runner import SearchRunner


def run(spec: SearchSpec, folder: JobFolder) -> Outcome:
    return SearchRunner(Studio(), int(folder.path.name)).run()
