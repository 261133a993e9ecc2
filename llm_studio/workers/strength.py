"""Scales an experiment's adapter, and evaluates it."""

from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.specs import StrengthSpec
from llm_studio.training.strength import scale_and_evaluate


def run(spec: StrengthSpec, folder: JobFolder) -> Outcome:
    return scale_and_evaluate(RunFolder(folder.path))
