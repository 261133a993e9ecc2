"""Estimates a run's duration from the throughput of earlier runs on the same machine or cluster."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import NamedTuple

from llm_studio.data import dataset_queries
from llm_studio.errors import InputError
from llm_studio.models.hardware import Machine
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings.config import Config
from llm_studio.store.workspace import Workspace
from llm_studio.studio.experiments import Experiments
from llm_studio.training.memory_estimate import uses_gpu
from llm_studio.training.work_estimate import LENGTH_SAMPLE_SIZE, estimate_work

_LOADING_SECONDS = 25  # Starting, saving and verifying.
_MIN_SECONDS = 20  # Seconds of training; a shorter run is mostly overhead.
# Work per second, until a run has been measured. A core was measured at 4e10; a GPU never was.
_CORE_THROUGHPUT, _GPU_THROUGHPUT = 3.5e10, 1e13


class TimeEstimate(NamedTuple):
    seconds: float
    steps: int  # Unusable examples are still counted.
    earlier_runs: int  # How many runs the throughput is measured from.


class _Throughput(NamedTuple):
    model: str
    cluster: str | None
    on_gpu: bool
    work_per_second: float  # Of one GPU, or of all of a machine's cores.


class TimeEstimator:
    """The estimator for one dataset. It reads all that it needs once, since a form asks at every change."""

    def __init__(self, workspace: Workspace, experiments: Experiments, dataset_id: int) -> None:
        self.dataset_id, dataset = dataset_id, workspace.dataset(dataset_id)
        self._summary = dataset.summary()
        self._sample = [item.example for item in islice(dataset_queries.iter_examples(dataset), LENGTH_SAMPLE_SIZE)]
        self._throughputs = list(_throughputs(workspace, experiments))

    def estimate(self, config: Config, survey: ModelSurvey, machine: Machine) -> TimeEstimate:
        """Returns the estimate, which leaves out downloads, a judge and harness tasks."""
        on_gpu, is_known = uses_gpu(config, machine), machine.is_local or machine.cluster
        measured = self._throughputs if is_known else []
        on_this_device = [past for past in measured if (past.cluster, past.on_gpu) == (machine.cluster, on_gpu)]
        alike = ([past for past in on_this_device if past.model == config.model.name] or on_this_device)[:5]
        assumed = _GPU_THROUGHPUT if on_gpu else _CORE_THROUGHPUT * machine.cores
        throughput = median([past.work_per_second for past in alike] or [assumed])
        trained, held_out = self._count_examples(config)
        work = estimate_work(config, survey, self._sample, trained=trained, held_out=held_out)
        training = work.training / _count_devices(config, on_gpu)
        seconds = _LOADING_SECONDS + (training + work.generation) / throughput
        return TimeEstimate(seconds, config.training.count_steps(trained), len(alike))

    def _count_examples(self, config: Config) -> tuple[int, int]:
        """Returns about how many examples are trained on, and how many are held out."""
        trained, held_out = self._summary["examples"], self._summary["validation_examples"]
        if held_out is None:
            held_out = round(trained * config.data.validation_fraction)
            trained -= held_out
        return min(trained, config.data.max_examples or trained), held_out


def _count_devices(config: Config, on_gpu: bool) -> int:
    return config.hardware.world_size if on_gpu else config.hardware.nodes


def _throughputs(workspace: Workspace, experiments: Experiments) -> Iterator[_Throughput]:
    """Yields the throughput of finished runs, newest first."""
    for experiment in experiments.list(status="finished", limit=50):
        with suppress(InputError):
            run = workspace.run(experiment.id)
            metadata, seconds = run.metadata(), run.training_seconds() or 0
            if metadata.expected_work and metadata.trained_steps == metadata.steps and seconds >= _MIN_SECONDS:
                config, on_gpu = run.config(), metadata.device == "cuda"
                throughput = metadata.expected_work / seconds / _count_devices(config, on_gpu)
                yield _Throughput(experiment.model, config.hardware.cluster, on_gpu, throughput)
