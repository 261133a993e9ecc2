"""The base class of Studio's groups of methods, such as `studio.datasets` and `studio.jobs`."""

from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from llm_studio.jobs.dispatcher import Dispatcher
from llm_studio.store.dataset_store import DatasetStore
from llm_studio.store.tables import R, get_row
from llm_studio.store.workspace import Workspace
from llm_studio.studio.permissions import require_owner

if TYPE_CHECKING:
    from llm_studio.studio import Studio


def get_own_row(session: Session, table: type[R], row_id: int) -> R:
    """Returns a row that the current user is about to change, or refuses."""
    row = get_row(session, table, row_id)
    require_owner(row.owner, f"{table.noun.capitalize()} {row_id}")
    return row


class StudioResource:
    """A group of Studio's methods. It reaches the other groups as a user does, through the studio."""

    def __init__(self, studio: "Studio", workspace: Workspace, dispatcher: Dispatcher) -> None:
        self._studio, self._workspace, self._store = studio, workspace, DatasetStore(workspace)
        self._dispatcher, self._queue, self._supervisor = dispatcher, dispatcher.queue, dispatcher.supervisor

    def _log(self, action: str, page: str | None = None) -> None:
        self._workspace.activity.add(action, page)

    def _hub_token(self) -> str | None:
        return self._workspace.secret("hub_token")
