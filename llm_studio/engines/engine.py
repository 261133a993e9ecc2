"""The interface through which every experiment is run."""

from abc import ABC, abstractmethod

from llm_studio.records.progress import Outcome
from llm_studio.records.run_folder import RunFolder


class Engine(ABC):
    """Runs one experiment. The studio sees only the run's folder, so all engines look alike to it."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run

    @abstractmethod
    def train(self) -> Outcome:
        """Keeps the folder's progress, log and results up to date, obeys its stop request, and returns at the end.

        It may be killed at any point and called again, and must then go on from where the run is.
        """
