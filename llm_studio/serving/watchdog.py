"""Notices a generation that has hung: its process still sends heartbeats, but no step ends."""

import threading
import time
from collections.abc import Callable

_SECONDS_PER_PROMPT_TOKEN = 0.1  # A large model on a CPU reads a long prompt for minutes.


class StepWatchdog:
    def __init__(self, hang_seconds: float) -> None:
        self._hang_seconds = hang_seconds
        self._deadline: float | None = None

    def expect_step(self, prompt_tokens: int) -> None:
        self._deadline = time.monotonic() + self._hang_seconds + _SECONDS_PER_PROMPT_TOKEN * prompt_tokens

    def pause(self) -> None:
        """Nothing is expected while the process is idle, or loads a model, which may be a long download."""
        self._deadline = None

    def start(self, on_hang: Callable[[], None]) -> None:
        def watch() -> None:
            while (deadline := self._deadline) is None or time.monotonic() < deadline:
                time.sleep(0.5)
            on_hang()

        threading.Thread(target=watch, daemon=True).start()
