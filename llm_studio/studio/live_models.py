"""Keeps the models of live aliases loaded for as long as a server runs, in a job that shares its device."""

import math
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from llm_studio.errors import InputError, RunError
from llm_studio.jobs import processes
from llm_studio.jobs.dispatcher import Dispatcher
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.quantization import loaded_quantization
from llm_studio.records.aliases import ModelMemory
from llm_studio.records.specs import ChatSpec
from llm_studio.serving.protocol import ServedModel
from llm_studio.store.workspace import Workspace
from llm_studio.studio.request_stream import RequestStream
from llm_studio.studio.resource import StudioResource
from llm_studio.training.memory_estimate import estimate_weight_bytes
from llm_studio.training.survey import survey_model
from llm_studio.utils.explanations import explain_error
from llm_studio.utils.files import fingerprint

if TYPE_CHECKING:
    from llm_studio.studio import Studio

_PING_SECONDS, _RETRY_SECONDS = 10, 60


class LiveModels(StudioResource):
    def __init__(self, studio: "Studio", workspace: Workspace, dispatcher: Dispatcher) -> None:
        super().__init__(studio, workspace, dispatcher)
        self.errors: dict[int, str] = {}  # Why an experiment's model could not be loaded, by its id.
        self._pings: dict[int, tuple[float, RequestStream | None]] = {}

    def keep_loaded(self, until: threading.Event) -> None:
        """Asks for each live model every few seconds. That starts its job or loads it again, and keeps both alive."""
        while not until.is_set():
            with suppress(InputError, OSError):
                for experiment_id in self.experiment_ids():
                    self._ping(experiment_id)
            until.wait(1)

    def experiment_ids(self) -> set[int]:
        return {alias.experiment_id for alias in self._studio.aliases.load().aliases.values() if alias.settings.live}

    def release_if_unused(self) -> None:
        """Lets the job end as soon as it is idle, if no alias is live any more."""
        if not self.experiment_ids():
            active = {job.id for job in self._studio.jobs.list() if job.status == "running"}
            for job_id, spec in self._dispatcher.specs(ChatSpec).items():
                if spec.needs.is_shared and job_id in active:
                    self._workspace.job_folder(self._dispatcher.get(job_id)).request_stop()

    def estimate_memory(self, model: ServedModel) -> ModelMemory:
        on_gpu = bool(self._supervisor.gpus()) and model.device != "cpu"
        environment = processes.build_environment(self._workspace)
        survey = survey_model(model.ref, home=self._workspace.home, environment=environment)
        quantization = loaded_quantization(model.ref, fetch_model_config(model.ref, self._hub_token())[0])
        itemsize = 2 if model.precision in ("bf16", "fp16") or (on_gpu and model.precision == "auto") else 4
        copies = 1 if on_gpu else 2  # A CPU keeps a packed copy.
        base = fingerprint([model.ref.base_weights().model_dump(), model.device, model.precision])
        return ModelMemory(
            base=base, size=copies * round(estimate_weight_bytes(survey, quantization, itemsize)), on_gpu=on_gpu
        )

    def _ping(self, experiment_id: int) -> None:
        sent_at, stream = self._pings.get(experiment_id, (-math.inf, None))
        if stream and not stream.output.finished:
            return
        if stream and stream.output.error:
            self.errors[experiment_id] = stream.output.error
        elif stream:
            self.errors.pop(experiment_id, None)
        if time.monotonic() - sent_at < (_RETRY_SECONDS if experiment_id in self.errors else _PING_SECONDS):
            return
        try:
            stream = self._studio.serving.load(self._studio.serving.experiment_model(experiment_id), live=True)
        except (InputError, RunError, OSError) as error:
            stream, self.errors[experiment_id] = None, explain_error(error)
        self._pings[experiment_id] = time.monotonic(), stream
