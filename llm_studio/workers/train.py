"""Trains an experiment, with the engine for the place that its config names."""

from llm_studio.engines.cluster import ClusterEngine
from llm_studio.engines.engine import Engine
from llm_studio.engines.local import LocalEngine
from llm_studio.engines.slurm import SlurmJob
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.specs import TrainSpec


def run(spec: TrainSpec, folder: JobFolder) -> Outcome:
    return _create_engine(RunFolder(folder.path)).train()


def _create_engine(run: RunFolder) -> Engine:
    return ClusterEngine(run, SlurmJob) if run.config().hardware.cluster else LocalEngine(run)
