"""The folder through which the studio and a chat process talk: a file for each request, and one for its reply."""

import time
import uuid
from collections.abc import Iterator
from typing import Any

from llm_studio.files import read_json, write_json
from llm_studio.records.job_folder import JobFolder


class Mailbox(JobFolder):
    def ask(self, request: dict[str, Any]) -> str:
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        write_json(self.path / f"{name}.request", request, durable=False)
        return name

    def unanswered(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for path in sorted(self.path.glob("*.request")):
            if not self.answer(path.stem)["done"] and (request := read_json(path)):
                yield path.stem, request

    def reply(self, name: str, texts: dict[str, str], *, done: bool, error: str | None = None) -> None:
        write_json(self.path / f"{name}.reply", {"texts": texts, "done": done, "error": error}, durable=False)

    def answer(self, name: str) -> dict[str, Any]:
        return read_json(self.path / f"{name}.reply") or {"texts": {}, "done": False, "error": None}

    def cancel(self, name: str) -> None:
        (self.path / f"{name}.cancel").touch()

    def is_cancelled(self, name: str) -> bool:
        return (self.path / f"{name}.cancel").exists()

    def discard(self, name: str) -> None:
        for suffix in ("request", "reply", "cancel"):
            (self.path / f"{name}.{suffix}").unlink(missing_ok=True)
