"""The time that a run will take on this machine, by the pace of its earlier runs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import NamedTuple

from llm_studio.data import browsing
from llm_studio.errors import InputError
from llm_studio.models.hardware import Gpu
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings.config import Config
from llm_studio.store.workspace import Workspace
from llm_studio.studio.experiments import Experiments
from llm_studio.training.forecast import SAMPLE, Work, work_of

_LOADING_SECONDS = 25  # Starting, saving and verifying.
_LONG_ENOUGH = 20  # Seconds of training; a shorter run is mostly overhead.
# Work a second, until a run has told better. The first was measured, and the second is assumed.
_PACE_OF_A_CORE, _PACE_OF_A_GPU = 3.5e10, 1e13


class Forecast(NamedTuple):
    seconds: float
    earlier_runs: int  # Those whose pace it goes by.


class Forecasts:
    def __init__(self, workspace: Workspace, experiments: Experiments) -> None:
        self._workspace, self._experiments = workspace, experiments

    def of(self, config: Config, survey: ModelSurvey, dataset_id: int, gpus: Sequence[Gpu]) -> Forecast:
        """Without downloads, a judge and harness tasks."""
        on_gpu = bool(gpus) and config.hardware.device != "cpu"
        paces = list(islice(self._paces(on_gpu=on_gpu), 20))
        alike = [pace for model, pace in paces if model == config.model.name] or [pace for _, pace in paces]
        assumed = _PACE_OF_A_GPU if on_gpu else _PACE_OF_A_CORE * (os.cpu_count() or 1)
        pace = median(alike[:5] or [assumed])
        return Forecast(_LOADING_SECONDS + sum(self._work(config, survey, dataset_id)) / pace, len(alike[:5]))

    def _work(self, config: Config, survey: ModelSurvey, dataset_id: int) -> Work:
        dataset = self._workspace.dataset(dataset_id)
        trained, held_out = (dataset.summary()[key] for key in ("examples", "validation_examples"))
        if held_out is None:
            held_out = round(trained * config.data.validation_fraction)
            trained -= held_out
        sample = [each.example for each in islice(browsing.every(dataset), SAMPLE)]
        trained = min(trained, config.data.max_examples or trained)
        return work_of(config, survey, sample, trained=trained, held_out=held_out)

    def _paces(self, *, on_gpu: bool) -> Iterator[tuple[str, float]]:
        """With each run's model, newest first."""
        for experiment in self._experiments.list(status="finished", limit=50):
            with suppress(InputError):
                run = self._workspace.run(experiment.id)
                facts, seconds = run.facts(), run.training_seconds() or 0
                is_alike = (facts.device == "cuda") == on_gpu and facts.trained_steps == facts.steps
                if is_alike and facts.expected_work and seconds >= _LONG_ENOUGH:
                    yield experiment.model, facts.expected_work / seconds
