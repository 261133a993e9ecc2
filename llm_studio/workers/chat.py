"""Answers the requests in its mailbox, until none has come for a while. Ending gives the device back."""

import time
from functools import partial
from typing import TYPE_CHECKING

from llm_studio.explanations import explain
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.job_log import log
from llm_studio.records.mailbox import ChatReply, ChatRequest, Mailbox
from llm_studio.records.progress import IDLE, Outcome, Progress
from llm_studio.records.specs import ChatSpec

if TYPE_CHECKING:
    from llm_studio.generation.chat import Chat


def run(spec: ChatSpec, folder: JobFolder) -> Outcome:
    mailbox = Mailbox(folder.path)
    mailbox.write_progress(Progress(phase="loading_model"))
    from llm_studio.generation.chat import Chat

    chat = Chat(spec.models, spec.needs.device, spec.precision)
    log.info("Loaded: %s", ", ".join(spec.models))
    while True:
        for name, request in mailbox.unanswered():
            mailbox.write_progress(Progress(phase="answering"))
            _reply(chat, mailbox, name, request)
        mailbox.write_progress(Progress(phase=IDLE))
        deadline = time.monotonic() + spec.idle_seconds
        while not any(mailbox.unanswered()):
            if mailbox.stop_requested():
                return Outcome(status="finished", message="It gave its device to other work.")
            if time.monotonic() > deadline:
                return Outcome(status="finished", message="It was no longer used.")
            time.sleep(0.05)


def _reply(chat: "Chat", mailbox: Mailbox, name: str, request: ChatRequest) -> None:
    texts = dict.fromkeys(request.conversations, "")

    def show(model: str, text: str) -> bool:
        texts[model] = text
        mailbox.write_reply(name, ChatReply(texts=texts))
        return not mailbox.is_cancelled(name)

    try:
        for model, messages in request.conversations.items():
            if not mailbox.is_cancelled(name):
                texts[model] = chat.answer(model, messages, request.max_tokens, partial(show, model))
        mailbox.write_reply(name, ChatReply(texts=texts, done=True))
        log.info("Answered a message")
    except Exception as error:
        mailbox.write_reply(name, ChatReply(texts=texts, done=True, error=explain(error)))
        log.info("Could not answer a message: %s", explain(error))
