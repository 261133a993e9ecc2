"""First come, first served: requests join the running batch until the next one is for another model."""

from collections.abc import Callable

import torch

from llm_studio.errors import InputError, UnsupportedParameterError
from llm_studio.inference.chat_prompts import ChatPrompts, PromptTooLongError
from llm_studio.inference.engine import GenerationEngine, SequenceFilter
from llm_studio.inference.reply import ChatReply, truncate_at_stop
from llm_studio.inference.sequence import SequenceState
from llm_studio.records.job_log import log
from llm_studio.serving.model_cache import ModelCache
from llm_studio.serving.protocol import LOADING, ErrorType, FinishReason, RequestOutput, ServedModel
from llm_studio.serving.request_queue import PendingRequest, RequestQueue
from llm_studio.utils.explanations import explain_error


def serve_next_model(
    first: PendingRequest,
    queue: RequestQueue,
    models: ModelCache,
    wait_for_request: Callable[[], PendingRequest | None] = lambda: None,
) -> None:
    """Serves `first`, which is at the head of the queue, and the requests for the same model that follow it."""
    model, head = first.request.model, first
    try:
        if model not in models:
            first.update(RequestOutput(waiting_for=LOADING))
            log.info("Loading %s", model.ref.adapter or model.ref.base)
        chat, name = models.get(model)
    except Exception as error:
        _fail(queue.waiting.popleft(), error, "internal")
        return
    scheduler = None
    try:
        with chat.using(name) as engine, engine.kept_ready():
            scheduler = _Scheduler(model, queue, models, engine, chat.prompts[name])
            while scheduler.can_serve(head):
                scheduler.serve()
                if models.has_unused() or (following := queue.peek() or wait_for_request()) is None:
                    return
                head = following
    except Exception as error:
        for pending in scheduler.running if scheduler else ():
            _fail(pending, error, "internal")
        if queue.peek() is head:  # It must not be retried for ever.
            _fail(queue.waiting.popleft(), error, "internal")
        if isinstance(error, torch.AcceleratorError):  # Only a new process can use the device again.
            raise


class _Scheduler:
    def __init__(
        self,
        model: ServedModel,
        queue: RequestQueue,
        models: ModelCache,
        engine: GenerationEngine,
        prompts: ChatPrompts,
    ) -> None:
        self._model, self._queue, self._models, self._engine, self._prompts = model, queue, models, engine, prompts
        self.running: dict[PendingRequest, ChatReply] = {}
        self._deferred: dict[PendingRequest, ChatReply] = {}  # Tokenized, but too long for the running batch.

    def can_serve(self, pending: PendingRequest) -> bool:
        request = pending.request
        return request.model == self._model or (not request.messages and request.model in self._models)

    def serve(self) -> None:
        try:
            self._engine.serve(self._next_sequence, self._stream_outputs)
            self._models.hold_memory()
        finally:
            self._queue.watchdog.pause()

    def _next_sequence(self, fits: SequenceFilter) -> SequenceState | None:
        while (pending := self._queue.peek()) and self.can_serve(pending):
            self._models.mark_used((request := pending.request).model)
            if not request.messages:
                self._queue.waiting.popleft().update(RequestOutput(finish_reason="stop"))
                continue
            self._prepare_step()
            try:
                reply = self._deferred.pop(pending, None) or self._prompts.new_reply(
                    self._engine,
                    request.messages,
                    request.params,
                    request.options,
                    truncate_history=request.truncate_history,
                )
            except Exception as error:  # An error in one request must not end the others.
                _fail(self._queue.waiting.popleft(), error)
                continue
            if not fits(reply.seq):
                self._deferred = {pending: reply}
                return None
            self.running[self._queue.waiting.popleft()] = reply
            self._prepare_step()
            return reply.seq
        return None

    def _prepare_step(self) -> None:
        if self._models.thread_limit:
            self._models.thread_limit.update()
        unread = (reply.seq for reply in self.running.values() if not reply.seq.output_ids)
        self._queue.watchdog.expect_step(prompt_tokens=sum(len(seq.prompt) for seq in unread))

    def _stream_outputs(self) -> bool:
        for pending, reply in list(self.running.items()):
            try:
                pending.update(_read_output(pending, reply))
            except Exception as error:  # A client's schema can make its validator raise anything.
                reply.seq.aborted = True
                _fail(pending, error)
            if reply.seq.finished:
                log.info("%s after %d tokens", "Cancelled" if pending.aborted else "Ended", len(reply.seq.output_ids))
                del self.running[pending]
        self._prepare_step()
        return True


def _read_output(pending: PendingRequest, reply: ChatReply) -> RequestOutput:
    if (seq := reply.seq).error:
        raise seq.error
    text, is_stable, calls = reply.read()
    text, hit_stop = truncate_at_stop(text, pending.request.stop, is_final=seq.finished)
    text, seq.aborted = text.rstrip(), hit_stop or pending.aborted
    usage = RequestOutput(prompt_tokens=len(seq.prompt), completion_tokens=len(seq.output_ids))
    if not seq.finished:
        has_grown = is_stable and text.startswith(pending.output.text)
        return usage.with_changes(text=text if has_grown else pending.output.text)
    reason: FinishReason = "tool_calls" if calls else "stop" if hit_stop or seq.reached_eos else "length"
    return usage.with_changes(text=text, tool_calls=calls, finish_reason=reason)


def _fail(pending: PendingRequest, error: Exception, error_type: ErrorType | None = None) -> None:
    param = error.param if isinstance(error, UnsupportedParameterError) else None
    if error_type is None and isinstance(error, InputError):
        error_type = "unsupported" if param else "too_long" if isinstance(error, PromptTooLongError) else "input"
    output = RequestOutput(text=pending.output.text, error=explain_error(error), error_param=param)
    pending.update(output.with_changes(error_type=error_type or "internal"))
    # An error in a request may quote it, and nothing of a request is kept unasked.
    log.info("Could not answer: %s", output.error if error_type == "internal" else type(error).__name__)
