"""Sends one request to the serving job, starting that if need be, and follows its outputs."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from llm_studio.jobs.dispatcher import Dispatcher
from llm_studio.jobs.processes import find_job_processes, kill_processes
from llm_studio.records.chat_folder import ChatFolder
from llm_studio.records.specs import ChatSpec
from llm_studio.serving.protocol import HUNG, LOADING, ErrorType, GenerationRequest, RequestOutput
from llm_studio.store.tables import ACTIVE_STATUSES
from llm_studio.store.workspace import Workspace
from llm_studio.utils.explanations import explain_error
from llm_studio.utils.files import json_line
from llm_studio.utils.single_flight import SingleFlight

_RETRY_SECONDS = 0.1


class _JobStatus(NamedTuple):
    job_id: int | None
    output: RequestOutput  # What a request waits for, or why it fails.
    socket: Path | None = None


@dataclass(eq=False)
class RequestStream:
    """A request in flight, on a thread of its own. `output` is the latest, and `on_output` is called after each."""

    workspace: Workspace
    dispatcher: Dispatcher
    lookups: SingleFlight  # All requests share it, since each would otherwise poll the database.
    spec: ChatSpec
    request: GenerationRequest
    wait_for_device: bool  # If false, it fails as `busy` when other work has the device, or is next to get it.
    on_output: Callable[[], object]

    def __post_init__(self) -> None:
        self._cancelled = threading.Event()
        self.output = RequestOutput(waiting_for=LOADING)
        self.job_id: int | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._cancelled.set()

    def wait(self) -> RequestOutput:
        self._thread.join()
        return self.output

    def _run(self) -> None:
        try:
            since = time.monotonic()
            while not self._attempt(since):
                since = time.monotonic()
                if self._cancelled.wait(_RETRY_SECONDS):
                    break
        except Exception as error:
            self._fail("internal", explain_error(error))
        if not self.output.finished:
            self._fail("internal", "Stopped.")

    def _attempt(self, since: float) -> bool:
        """Returns whether the request has finished or failed. What it knows of the job is no older than `since`."""
        key = (self.spec.model_dump_json(), self.job_id, self.wait_for_device)
        status = self.lookups.call(key, self._look_up_job, since=since)
        self.job_id = status.job_id
        self._update(status.output)
        return status.output.finished or (status.socket is not None and self._send(str(status.socket)))

    def _look_up_job(self) -> _JobStatus:
        """Finds the serving job, and starts it if need be."""
        if not self.wait_for_device and (title := self.dispatcher.describe_blocking_job(self.spec)):
            error = f"The model's device is taken by {title}. Try again when that has ended."
            return _JobStatus(self.job_id, RequestOutput(error_type="busy", error=error))
        job = self.dispatcher.get(self.job_id) if self.job_id else None
        if job is None or job.status == "finished":  # One that has finished fell idle just as the request came.
            job = self.dispatcher.start(self.spec)
        if job.status not in ACTIVE_STATUSES:
            return _JobStatus(job.id, RequestOutput(error_type="internal", error=job.message))
        self.dispatcher.supervisor.ensure_running(eager=False)
        is_blocked = job.status == "queued" and self.dispatcher.describe_blocking_job(self.spec)
        address = ChatFolder(self.workspace.job_folder(job).path).socket() if job.status == "running" else None
        return _JobStatus(job.id, RequestOutput(waiting_for="a free device" if is_blocked else LOADING), address)

    def _send(self, address: str) -> bool:
        """Returns False if the job did not accept the request."""
        was_accepted = False
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
            connection.settimeout(self.spec.hang_seconds)
            try:
                with suppress(ConnectionError, FileNotFoundError, BlockingIOError):
                    connection.connect(address)
                    connection.sendall(json_line(self.request.to_dict()))
                    while (text := lines.readline()).endswith(b"\n"):
                        was_accepted = True
                        self._update(RequestOutput.from_json_line(text))
                        if self.output.finished or self._cancelled.is_set():
                            return True
            except TimeoutError:
                self._kill_silent_job(address)
                return self._fail("internal", HUNG)
        return was_accepted and self._fail(
            "internal", "The model's process ended before it had answered. It was cancelled, or ran out of memory."
        )

    def _kill_silent_job(self, address: str) -> None:
        """Kills the job unless another request has. It leaves no outcome, so the queue starts it again."""
        assert self.job_id is not None
        folder = ChatFolder(self.workspace.job_folder(self.dispatcher.get(self.job_id)).path)
        if str(folder.socket()) == address:
            folder.clear_socket()
            kill_processes(find_job_processes(folder))  # `kill_job` would go on to kill its successor.

    def _fail(self, error_type: ErrorType, error: str) -> bool:
        self._update(RequestOutput(text=self.output.text, error_type=error_type, error=error))
        return True

    def _update(self, output: RequestOutput) -> None:
        self.output = output
        self.on_output()
