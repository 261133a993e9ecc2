"""The votes of an experiment's blind comparisons. They lie in its folder, so that they outlive the database."""

from collections import Counter
from datetime import datetime
from typing import Literal

import pandas as pd

from llm_studio.data.examples import Message
from llm_studio.errors import InputError
from llm_studio.records.record import Value
from llm_studio.store.names import MAX_NAME
from llm_studio.store.tables import now
from llm_studio.store.workspace import Workspace
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.descriptions import Dataset
from llm_studio.studio.experiments import Experiments


class Vote(Value):
    prompt: list[Message]
    answers: dict[str, str]  # Of `start` and `tuned`.
    winner: Literal["start", "tuned", "tie"]
    at: datetime


class Votes:
    def __init__(self, workspace: Workspace, experiments: Experiments, datasets: Datasets) -> None:
        self._workspace, self._experiments, self._datasets = workspace, experiments, datasets

    def add(self, experiment_id: int, prompt: list[Message], answers: dict[str, str], winner: str) -> None:
        path = self._workspace.run(experiment_id).votes_file
        vote = Vote(prompt=prompt, answers=answers, winner=winner, at=now())
        with self._workspace.write():  # Its lock keeps two tabs from losing each other's vote.
            Vote.write_all(path, [*Vote.read_all(path), vote])

    def tally(self, experiment_id: int) -> Counter[str]:
        return Counter(vote.winner for vote in self._votes(experiment_id))

    def as_dataset(self, experiment_id: int) -> Dataset:
        winners = {"start": "A", "tuned": "B", "tie": "tie"}
        rows = [
            {
                "prompt": vote.prompt,
                "answer_a": [{"role": "assistant", "content": vote.answers["start"]}],
                "answer_b": [{"role": "assistant", "content": vote.answers["tuned"]}],
                "winner": winners[vote.winner],
            }
            for vote in self._votes(experiment_id)
        ]
        if not rows:
            raise InputError("There are no votes yet. Turn on the blind mode, and vote on some answers.")
        name = f"Votes on {self._experiments.get(experiment_id).name}"[:MAX_NAME]
        return self._datasets.add(pd.DataFrame(rows), name)

    def _votes(self, experiment_id: int) -> list[Vote]:
        return Vote.read_all(self._workspace.run(experiment_id).votes_file)
