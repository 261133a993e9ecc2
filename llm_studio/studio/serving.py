"""The client of the serving job. It goes through the queue, so only live aliases share a device with other work."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from llm_studio.errors import ONLY_SCORES, InputError
from llm_studio.inference.params import SamplingParams
from llm_studio.jobs.devices import find_eligible_devices
from llm_studio.jobs.dispatcher import NOT_ENDED, Dispatcher
from llm_studio.models.model_config import fetch_model_config, is_classifier
from llm_studio.models.ref import ModelRef
from llm_studio.records.specs import ChatSpec, ResourceRequest
from llm_studio.serving.protocol import GenerationRequest, ServedModel
from llm_studio.settings.loading import load_model_settings
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.store.workspace import Workspace
from llm_studio.studio.descriptions import Experiment
from llm_studio.studio.request_stream import RequestStream
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.single_flight import SingleFlight

if TYPE_CHECKING:
    from llm_studio.studio import Studio


class ServingClient(StudioResource):
    idle_seconds: float = 300
    live_idle_seconds: float = 60  # A server asks for its live models more often than that.
    hang_seconds: float = 60

    def __init__(self, studio: "Studio", workspace: Workspace, dispatcher: Dispatcher) -> None:
        super().__init__(studio, workspace, dispatcher)
        self._lookups = SingleFlight()

    def experiments(self) -> list[Experiment]:
        """Returns the experiments that have weights to serve, newest first."""
        ended = (run for run in self._studio.experiments.list(include_unlisted=True) if not (run.active or run.problem))
        generative = (run for run in ended if OBJECTIVES[run.objective].generates)
        return [run for run in generative if self._workspace.run_folder(run.id).weights_folder()]

    def experiment_model(self, experiment_id: int, *, start: bool = False) -> ServedModel:
        """Returns the experiment's tuned model, or its starting model."""
        if self._studio.experiments.get(experiment_id).active:
            raise InputError(NOT_ENDED)
        run = self._workspace.run(experiment_id)
        run.require_generative()
        weights, hardware = run.require_weights(), run.local_device()
        return ServedModel(
            ref=run.starting_model() if start else run.tuned_model(),
            device=hardware.device,
            precision=hardware.precision,
            saved_at=max((file.stat().st_mtime_ns for file in weights.glob("*.safetensors")), default=0),
        )

    def named_model(self, name: str) -> ServedModel:
        model = ModelRef.from_settings(load_model_settings({"name": name}))
        if is_classifier(fetch_model_config(model, self._hub_token())[0]):
            raise InputError(ONLY_SCORES.format(f"'{name}'"))
        return ServedModel(ref=model)

    def generate(
        self,
        request: GenerationRequest,
        *,
        wait_for_device: bool = True,
        live: bool = False,
        on_output: Callable[[], object] = lambda: None,
    ) -> RequestStream:
        """Starts generating. One job serves every model that wants the same kind of device, and one the `live` ones."""
        needs = replace(self._resources(request.model.device), is_shared=live)
        idle_seconds = self.live_idle_seconds if live else self.idle_seconds
        spec = ChatSpec(needs=needs, idle_seconds=idle_seconds, hang_seconds=self.hang_seconds)
        return RequestStream(
            self._workspace, self._dispatcher, self._lookups, spec, request, wait_for_device, on_output
        )

    def load(self, model: ServedModel, *, live: bool) -> RequestStream:
        return self.generate(
            GenerationRequest(model=model, messages=[], params=SamplingParams(max_tokens=1)), live=live
        )

    def require_answering(self, model: ServedModel, *, live: bool) -> None:
        """Loads the model and has it write a token. If other work has its device, no client is answered anyway."""
        messages = [{"role": "user", "content": "Hello"}]
        request = GenerationRequest(model=model, messages=messages, params=SamplingParams(max_tokens=1))
        if (output := self.generate(request, wait_for_device=False, live=live).wait()).error_type not in (None, "busy"):
            raise InputError(f"The model does not answer, so the alias stays as it was. {output.error}")

    def _resources(self, device: str) -> ResourceRequest:
        """Returns the default request for the default device, or its second job would wait for the first."""
        gpus = self._supervisor.gpus() if device != "auto" else []
        own, usual = (find_eligible_devices(needs, gpus) for needs in (ResourceRequest(device), ResourceRequest()))
        return ResourceRequest() if own == usual else ResourceRequest(device)
