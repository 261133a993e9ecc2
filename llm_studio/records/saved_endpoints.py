"""The endpoints that a workspace knows by name. Their keys are kept apart, with the other secrets."""

from llm_studio.records.record import FrozenStruct, WorkspaceRecord


class SavedEndpoint(FrozenStruct):
    name: str
    url: str
    models: list[str] = []  # As it listed them when it was last tested.


class SavedEndpoints(WorkspaceRecord):
    file_name = "endpoints.json"

    endpoints: list[SavedEndpoint] = []

    def find(self, name: str) -> SavedEndpoint | None:
        return next((each for each in self.endpoints if each.name.casefold() == name.strip().casefold()), None)
