"""Chatting through the queue, so that a chat never shares a device with other work."""

from collections.abc import Callable
from typing import NamedTuple

from llm_studio.data.examples import Message
from llm_studio.jobs.dispatch import Dispatcher
from llm_studio.models.description import describe_model
from llm_studio.models.ref import ModelRef
from llm_studio.records.mailbox import ChatRequest, Mailbox
from llm_studio.records.progress import IDLE
from llm_studio.records.specs import ChatSpec, Needs
from llm_studio.store.tables import ACTIVE
from llm_studio.store.workspace import Workspace

IDLE_SECONDS = 90
MAX_ANSWER_TOKENS = 256


class TurnState(NamedTuple):
    texts: dict[str, str]  # So far, by model.
    done: bool
    error: str | None = None
    waiting_for: str | None = None


class Turn:
    """One message on its way to a chat job and back."""

    def __init__(
        self,
        workspace: Workspace,
        dispatcher: Dispatcher,
        spec: ChatSpec,
        experiment_id: int | None,
        request: ChatRequest,
    ) -> None:
        self._workspace, self._dispatcher = workspace, dispatcher
        self._spec, self._experiment_id, self._request = spec, experiment_id, request
        self._send()

    def poll(self) -> TurnState:
        job = self._dispatcher.get(self.job_id)  # Before the reply, which a job writes before it ends.
        reply = self._mailbox.reply(self._name)
        is_ready = job.status == "running" and self._mailbox.progress().phase in (IDLE, "answering")
        if reply.done or (self._mailbox.is_cancelled(self._name) and not is_ready):
            self._mailbox.discard(self._name)
            return TurnState(reply.texts, True, reply.error)
        if job.status == "finished":  # It fell idle just as the request came.
            self._mailbox.discard(self._name)
            self._send()
        elif job.status not in ACTIVE:
            return TurnState(reply.texts, True, job.message)
        self._dispatcher.supervisor.ensure_running(eager=False)
        if is_ready:
            return TurnState(reply.texts, False)
        return TurnState(reply.texts, False, None, "the model to load" if job.status == "running" else "a free device")

    def cancel(self) -> None:
        if self._mailbox.path.is_dir():
            self._mailbox.cancel(self._name)

    def _send(self) -> None:
        job = self._dispatcher.start(self._spec, self._experiment_id)
        self.job_id, self._mailbox = job.id, Mailbox(self._workspace.job_folder(job).path)
        self._name = self._mailbox.ask(self._request)


class Chats:
    def __init__(self, workspace: Workspace, dispatcher: Dispatcher) -> None:
        self._workspace, self._dispatcher = workspace, dispatcher
        self.idle_seconds: float = IDLE_SECONDS

    def ask(
        self, experiment_id: int, conversations: dict[str, list[Message]], max_tokens: int = MAX_ANSWER_TOKENS
    ) -> Turn:
        """Have `start` and `tuned` each go on with its conversation, in the order given."""
        run = self._workspace.run(experiment_id)
        tuned, hardware = run.tuned_model(), run.config().hardware
        spec = ChatSpec(
            models={"start": run.starting_model(), "tuned": tuned},
            needs=Needs(hardware.device),
            precision=hardware.precision,
            idle_seconds=self.idle_seconds,
        )
        request = ChatRequest(conversations=conversations, max_tokens=max_tokens)
        return Turn(self._workspace, self._dispatcher, spec, experiment_id, request)

    def with_model(self, model: ModelRef) -> Callable[[list[Message], int], Turn]:
        """A way to ask any model, with no experiment. Its answers come under the name `model`."""
        describe_model(model, self._workspace.secret("hub_token"))
        spec = ChatSpec(models={"model": model}, idle_seconds=self.idle_seconds)

        def ask(conversation: list[Message], max_tokens: int) -> Turn:
            request = ChatRequest(conversations={"model": conversation}, max_tokens=max_tokens)
            return Turn(self._workspace, self._dispatcher, spec, None, request)

        return ask
