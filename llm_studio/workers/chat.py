"""Serves the requests that reach its socket, and exits when it has been idle, which frees the device."""

import time
from contextlib import suppress

from llm_studio.records.chat_folder import ChatFolder
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import IDLE, Outcome, Progress
from llm_studio.records.specs import ChatSpec
from llm_studio.serving.protocol import LOADING, RequestOutput
from llm_studio.serving.request_queue import PendingRequest, RequestQueue, listen

_FIRST_REQUEST_SECONDS = 3  # It must not be preempted before the request that it was started for has come.


def run(spec: ChatSpec, folder: JobFolder) -> Outcome:
    def wait_for_request() -> PendingRequest | None:
        _report(folder, IDLE)
        pending = _wait_while_idle(queue, folder, spec.idle_seconds)
        _report(folder, "answering")
        return pending

    _report(folder, "loading_model")
    with listen(ChatFolder(folder.path), spec.hang_seconds) as queue:
        if first := queue.peek(_FIRST_REQUEST_SECONDS):
            first.update(RequestOutput(waiting_for=LOADING))
            _report(folder, "answering")
        models = None
        while pending := queue.peek() or wait_for_request():
            from llm_studio.serving.model_cache import ModelCache  # These import torch.
            from llm_studio.serving.scheduler import serve_next_model

            models = models or ModelCache(spec.idle_seconds if spec.needs.is_shared else None)
            serve_next_model(pending, queue, models, wait_for_request)
            models.evict_unused(each.request.model for each in queue.waiting.copy())
    was_preempted = folder.stop_requested()
    return Outcome(
        status="finished", message="It gave its device to other work." if was_preempted else "It was no longer used."
    )


def _report(folder: JobFolder, phase: str) -> None:
    with suppress(OSError):  # A full disk must not end the answering.
        folder.write_progress(Progress(phase=phase))


def _wait_while_idle(queue: RequestQueue, folder: JobFolder, seconds: float) -> PendingRequest | None:
    if queue.is_closed:
        return None
    deadline = time.monotonic() + seconds
    while not (pending := queue.peek(0.1)):
        if (folder.stop_requested() or time.monotonic() > deadline) and queue.close_if_idle():
            return None
    return pending
