"""The engine that trains on this machine."""

from llm_studio.engines.engine import Engine
from llm_studio.records.progress import Outcome
from llm_studio.training.launch import launch


class LocalEngine(Engine):
    def train(self) -> Outcome:
        return launch(self.run.config(), self.run, {})
