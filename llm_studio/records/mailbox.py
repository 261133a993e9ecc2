"""The folder through which the studio and a chat process talk: a file for each request, and one for its reply."""

import time
import uuid
from collections.abc import Iterator
from typing import Any

from llm_studio.records.job_folder import JobFolder
from llm_studio.records.record import Record


class ChatRequest(Record):
    conversations: dict[str, list[dict[str, Any]]]  # By the name of the model that is to go on with each.
    max_tokens: int


class ChatReply(Record):
    texts: dict[str, str] = {}
    done: bool = False
    error: str | None = None


class Mailbox(JobFolder):
    def ask(self, request: ChatRequest) -> str:
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        request.write(self.path / f"{name}.request", durable=False)
        return name

    def unanswered(self) -> Iterator[tuple[str, ChatRequest]]:
        for path in sorted(self.path.glob("*.request")):
            if not self.reply(path.stem).done and (request := ChatRequest.read(path)):
                yield path.stem, request

    def write_reply(self, name: str, reply: ChatReply) -> None:
        reply.write(self.path / f"{name}.reply", durable=False)

    def reply(self, name: str) -> ChatReply:
        return ChatReply.read(self.path / f"{name}.reply") or ChatReply()

    def cancel(self, name: str) -> None:
        (self.path / f"{name}.cancel").touch()

    def is_cancelled(self, name: str) -> bool:
        return (self.path / f"{name}.cancel").exists()

    def discard(self, name: str) -> None:
        for suffix in ("request", "reply", "cancel"):
            (self.path / f"{name}.{suffix}").unlink(missing_ok=True)
