"""Trains an experiment."""

from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.specs import TrainSpec
from llm_studio.training.launch import launch


def run(spec: TrainSpec, folder: JobFolder) -> Outcome:
    run_folder = RunFolder(folder.path)
    return launch(run_folder.config(), run_folder, {})
