"""The endpoints that a workspace knows by name. Their keys are kept apart, with the other secrets."""

from pathlib import Path
from typing import Self

from llm_studio.records.record import FrozenStruct, Record

ENDPOINTS_FILE = "endpoints.json"


class SavedEndpoint(FrozenStruct):
    name: str
    url: str
    models: list[str] = []  # As it listed them when it was last tested.


class SavedEndpoints(Record):
    endpoints: list[SavedEndpoint] = []

    @classmethod
    def load(cls, home: Path) -> Self:
        return cls.read(home / ENDPOINTS_FILE) or cls()

    def find(self, name: str) -> SavedEndpoint | None:
        return next((each for each in self.endpoints if each.name.casefold() == name.strip().casefold()), None)
