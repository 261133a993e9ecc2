"""Aliases: names at the endpoint, each of which points to an experiment."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal, Self

from llm_studio.errors import NotFoundError
from llm_studio.models.hardware import Machine
from llm_studio.records.record import FrozenStruct, WorkspaceRecord
from llm_studio.records.users import FIRST_ADMIN, current_user
from llm_studio.settings.aliases import AliasSettings

MoveAction = Literal["promote", "rollback"]
LIVE_KV_CACHE_BYTES = 2**30
_LIVE_OVERHEAD_BYTES = 2**30  # The process, or its CUDA context.


class AliasMove(FrozenStruct):
    action: MoveAction
    experiment_id: int
    time: datetime
    user: str = FIRST_ADMIN
    overruled: list[str] = []  # The warnings to which the user said yes.


class ModelMemory(FrozenStruct):
    base: str  # A hash that is equal for models that share their weights.
    size: int
    on_gpu: bool


class Alias(FrozenStruct):
    name: str
    settings: AliasSettings
    history: list[AliasMove]  # Oldest first.
    memory: ModelMemory | None = None  # That of its model, while it is live.

    @property
    def owner(self) -> str:
        return self.history[0].user

    @property
    def experiment_id(self) -> int:
        return self.history[-1].experiment_id

    @property
    def previous_experiment_id(self) -> int | None:
        """Returns where a rollback leads. Each undoes one promotion, so a second goes further back."""
        promoted: list[int] = []
        for move in self.history:
            promoted = [*promoted, move.experiment_id] if move.action == "promote" else promoted[:-1]
        return promoted[-2] if promoted[1:] else None

    def moved(self, action: MoveAction, experiment_id: int, overruled: Sequence[str] = ()) -> Self:
        now, user = datetime.now(UTC), current_user().name
        move = AliasMove(action=action, experiment_id=experiment_id, time=now, user=user, overruled=list(overruled))
        return self.with_changes(history=[*self.history, move])


class SavedAliases(WorkspaceRecord):
    file_name = "aliases.json"

    aliases: dict[str, Alias] = {}

    def get(self, name: str) -> Alias:
        if name not in self.aliases:
            raise NotFoundError(f"There is no alias '{name[:64]}'.")
        return self.aliases[name]

    def pointing_to(self, experiment_id: int) -> list[Alias]:
        return [alias for alias in self.aliases.values() if alias.experiment_id == experiment_id]

    def live_memory(self, *more: ModelMemory, on_gpu: bool) -> int:
        """Returns the bytes that the live aliases, and any `more` models, keep on a GPU, or else on the host."""
        models = [*(alias.memory for alias in self.aliases.values() if alias.memory), *more]
        weights = sum({model.base: model.size for model in models if model.on_gpu == on_gpu}.values())
        return weights and weights + LIVE_KV_CACHE_BYTES + _LIVE_OVERHEAD_BYTES

    def reserve_memory(self, machine: Machine) -> Machine:
        if not machine.is_local:
            return machine
        return replace(
            machine, reserved_on_gpu=self.live_memory(on_gpu=True), reserved_on_host=self.live_memory(on_gpu=False)
        )
