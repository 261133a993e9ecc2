"""Chatting with an experiment's starting and tuned model, the votes of blind comparisons, and a judge's."""

from collections import Counter
from typing import Any

import pandas as pd
from sqlalchemy import select

from llm_studio.data.examples import Message
from llm_studio.errors import InputError
from llm_studio.evaluation.judge import Comparison
from llm_studio.jobs.supervisor import Supervisor
from llm_studio.records.mailbox import Mailbox
from llm_studio.store.tables import ExperimentRow, VoteRow
from llm_studio.store.workspace import fetch
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.experiments import Experiments
from llm_studio.studio.records import MAX_NAME, Dataset
from llm_studio.studio.results import Results

IDLE_SECONDS = 90
MAX_ANSWER_TOKENS = 256


class Chats:
    def __init__(self, experiments: Experiments, datasets: Datasets, results: Results, supervisor: Supervisor) -> None:
        self._experiments, self._datasets, self._results, self._supervisor = experiments, datasets, results, supervisor
        self._workspace, self._queue = supervisor.workspace, supervisor.queue
        self.idle_seconds: float = IDLE_SECONDS

    def ask(
        self, experiment_id: int, conversations: dict[str, list[Message]], max_tokens: int = MAX_ANSWER_TOKENS
    ) -> str:
        """Have `start` and `tuned` each go on with its conversation, in the order given. Returns a ticket."""
        self._open(experiment_id)
        return self._mailbox(experiment_id).ask({"conversations": conversations, "max_tokens": max_tokens})

    def poll(self, experiment_id: int, ticket: str) -> dict[str, Any]:
        """The `texts` so far, whether they are `done`, any `error`, and what is being `waited_for`."""
        mailbox = self._mailbox(experiment_id)
        reply, task = mailbox.answer(ticket), self._queue.task(experiment_id, "chat")
        if not reply["done"] and (task is None or task.status == "failed"):
            reply |= {"done": True, "error": task.message if task else "The chat ended, because training resumed."}
        if reply["done"] or (mailbox.is_cancelled(ticket) and mailbox.progress().get("phase") != "ready"):
            mailbox.discard(ticket)
            return reply | {"done": True, "waited_for": None}
        if task and task.status == "finished":  # It fell idle just as the request came.
            self._open(experiment_id)
        loading = "the model to load" if mailbox.progress().get("phase") != "ready" else None
        return reply | {"waited_for": "a free device" if task and task.status == "queued" else loading}

    def cancel(self, experiment_id: int, ticket: str) -> None:
        if (mailbox := self._mailbox(experiment_id)).path.is_dir():
            mailbox.cancel(ticket)

    def vote(self, experiment_id: int, prompt: list[Message], answers: dict[str, str], winner: str) -> None:
        with self._workspace.write() as session:
            fetch(session, ExperimentRow, experiment_id)
            texts = {"start_answer": answers["start"], "tuned_answer": answers["tuned"]}
            session.add(VoteRow(experiment_id=experiment_id, prompt=prompt, winner=winner, **texts))

    def tally(self, experiment_id: int) -> Counter[str]:
        return Counter(vote.winner for vote in self._votes(experiment_id))

    def votes_as_dataset(self, experiment_id: int) -> Dataset:
        winners = {"start": "A", "tuned": "B", "tie": "tie"}
        rows = [
            {
                "prompt": vote.prompt,
                "answer_a": [{"role": "assistant", "content": vote.start_answer}],
                "answer_b": [{"role": "assistant", "content": vote.tuned_answer}],
                "winner": winners[vote.winner],
            }
            for vote in self._votes(experiment_id)
        ]
        if not rows:
            raise InputError("There are no votes yet. Turn on the blind mode, and vote on some answers.")
        return self._datasets.add(
            pd.DataFrame(rows), f"Votes on {self._experiments.get(experiment_id).name}"[:MAX_NAME]
        )

    def comparisons(self, experiment_id: int) -> list[Comparison]:
        """The sample answers of the starting model beside those of the step that was reported on."""
        samples, report = self._results.samples(experiment_id), self._results.report(experiment_id) or {}
        pairs = zip(samples.get(0, []), samples.get(report.get("step", -1), []), strict=False)
        return [Comparison(before["prompt"], before["text"], after["text"]) for before, after in pairs]

    def _votes(self, experiment_id: int) -> list[VoteRow]:
        with self._workspace.read() as session:
            return list(
                session.scalars(select(VoteRow).where(VoteRow.experiment_id == experiment_id).order_by(VoteRow.id))
            )

    def _open(self, experiment_id: int) -> None:
        run = self._experiments._run(experiment_id)
        run.require_weights()
        self._queue.add_task(experiment_id, "chat", {"run": str(run.path), "idle_seconds": self.idle_seconds})
        self._supervisor.ensure_running()

    def _mailbox(self, experiment_id: int) -> Mailbox:
        return Mailbox(self._workspace.task_folder(experiment_id, "chat").path)
