"""Asking a model through the queue, so that a chat or the endpoint never shares a device with other work."""

from collections.abc import Callable

from llm_studio.errors import InputError
from llm_studio.jobs.dispatch import NOT_ENDED, Dispatcher
from llm_studio.jobs.slots import usable_by
from llm_studio.models.description import describe_model
from llm_studio.models.ref import ModelRef
from llm_studio.records.specs import ChatSpec, Needs
from llm_studio.serving.messages import AskedModel, Request
from llm_studio.store.workspace import Workspace
from llm_studio.studio.descriptions import Experiment
from llm_studio.studio.experiments import Experiments
from llm_studio.studio.turns import Turn

IDLE_SECONDS = 300


class Chats:
    def __init__(self, workspace: Workspace, dispatcher: Dispatcher, experiments: Experiments) -> None:
        self._workspace, self._dispatcher, self._experiments = workspace, dispatcher, experiments
        self.idle_seconds: float = IDLE_SECONDS

    def experiments(self) -> list[Experiment]:
        """Those that can answer, newest first."""
        ended = (each for each in self._experiments.list() if not (each.active or each.problem))
        return [each for each in ended if self._workspace.run_folder(each.id).weights()]

    def model_of(self, experiment_id: int, *, start: bool = False) -> AskedModel:
        """Its tuned model, or the one that it started from."""
        if self._experiments.get(experiment_id).active:
            raise InputError(NOT_ENDED)
        run = self._workspace.run(experiment_id)
        weights, hardware = run.require_weights(), run.config().hardware
        return AskedModel(
            ref=run.starting_model() if start else run.tuned_model(),
            device=hardware.device,
            precision=hardware.precision,
            saved_at=max((file.stat().st_mtime_ns for file in weights.glob("*.safetensors")), default=0),
        )

    def any_model(self, model: ModelRef) -> AskedModel:
        describe_model(model, self._workspace.secret("hub_token"))
        return AskedModel(ref=model)

    def ask(self, request: Request, *, may_wait: bool = True, heard: Callable[[], object] = lambda: None) -> Turn:
        """One job answers for every model that wants the same kind of device."""
        spec = ChatSpec(needs=self._needs(request.model.device), idle_seconds=self.idle_seconds)
        return Turn(self._workspace, self._dispatcher, spec, request, may_wait=may_wait, heard=heard)

    def _needs(self, device: str) -> Needs:
        """The usual device must not get a second job under another name, which would wait for the first."""
        gpus = self._dispatcher.supervisor.gpus() if device != "auto" else []
        own, usual = (usable_by(needs, gpus) for needs in (Needs(device), Needs()))
        return Needs() if own == usual else Needs(device)
