"""The queue of requests, and the socket server that fills it. A thread each keeps a slow client from blocking."""

import math
import os
import socketserver
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from llm_studio.records.chat_folder import SOCKET, ChatFolder
from llm_studio.records.job_log import log
from llm_studio.serving.protocol import HEARTBEAT_SECONDS, HUNG, GenerationRequest, RequestOutput
from llm_studio.serving.watchdog import StepWatchdog
from llm_studio.utils.files import json_line


class PendingRequest:
    def __init__(self, request: GenerationRequest) -> None:
        self.request, self.output = request, RequestOutput(waiting_for="earlier requests")
        self.changed = threading.Event()
        self.aborted = False

    def update(self, output: RequestOutput) -> None:
        self.output = output
        self.changed.set()


class RequestQueue:
    def __init__(self, hang_seconds: float = math.inf) -> None:
        self.watchdog = StepWatchdog(hang_seconds)
        self.connected: set[PendingRequest] = set()
        self.waiting: deque[PendingRequest] = deque()  # Only the scheduler takes from it.
        self._arrival = threading.Condition()
        self.is_closed = False

    def put(self, pending: PendingRequest) -> bool:
        with self._arrival:
            if not self.is_closed:
                self.waiting.append(pending)
                self._arrival.notify()
            return not self.is_closed

    def peek(self, timeout: float = 0) -> PendingRequest | None:
        """Returns the first request that is not aborted, and leaves it in `waiting`."""
        with self._arrival:
            self._arrival.wait_for(lambda: self.waiting, timeout)
            while self.waiting and self.waiting[0].aborted:
                self.waiting.popleft()
            return self.waiting[0] if self.waiting else None

    def close_if_idle(self) -> bool:
        """Closes the queue if it is empty. A later request gets no reply at all, and so is sent again."""
        with self._arrival:
            self.is_closed = not self.waiting
            return self.is_closed


@contextmanager
def listen(folder: ChatFolder, hang_seconds: float) -> Iterator[RequestQueue]:
    queue = RequestQueue(hang_seconds)

    def exit_as_hung() -> None:
        """A thread cannot be ended. The job leaves no outcome, so the queue starts it again."""
        log.info(HUNG)
        folder.clear_socket()
        for pending in list(queue.connected):
            pending.update(RequestOutput(text=pending.output.text, error_type="internal", error=HUNG))
        time.sleep(HEARTBEAT_SECONDS)
        os._exit(1)

    queue.watchdog.start(exit_as_hung)

    class RequestHandler(socketserver.StreamRequestHandler):
        timeout = 30

        def handle(self) -> None:
            with suppress(OSError, ValueError):  # The client has disconnected.
                if queue.put(pending := PendingRequest(GenerationRequest.from_json_line(self.rfile.readline()))):
                    queue.connected.add(pending)
                    try:
                        self._stream(pending)
                    finally:
                        pending.aborted = True
                        queue.connected.discard(pending)

        def _stream(self, pending: PendingRequest) -> None:
            while True:
                pending.changed.clear()
                self.wfile.write(json_line((output := pending.output).to_dict()))
                if output.finished:
                    return
                pending.changed.wait(HEARTBEAT_SECONDS)

    class SocketServer(socketserver.ThreadingUnixStreamServer):
        request_queue_size, daemon_threads = 256, True

    # Not in the job's folder, since a socket's path may have only about 100 bytes. No other user can enter this one.
    with tempfile.TemporaryDirectory() as private, SocketServer(str(Path(private, SOCKET)), RequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        folder.publish(Path(private, SOCKET))
        try:
            yield queue
        finally:
            server.shutdown()
            folder.clear_socket()
