"""The endpoint's traffic: keeping it, feedback on it, and reading and deleting it.

A `model` is the name that clients use: an alias, or experiment-N for requests that asked to be stored.
"""

import builtins
import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pandas as pd

from llm_studio.errors import InputError, NotFoundError
from llm_studio.jobs.dispatcher import Dispatcher
from llm_studio.records.traffic import Conversation, FeedbackKind, TrafficFilter
from llm_studio.records.users import FIRST_ADMIN
from llm_studio.settings.aliases import AliasSettings
from llm_studio.store.traffic import MEASUREMENTS, MIN_FREE_BYTES, TrafficStore
from llm_studio.store.workspace import Workspace
from llm_studio.studio.permissions import require_owner
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.explanations import explain_error
from llm_studio.utils.wording import pluralize

if TYPE_CHECKING:
    from llm_studio.studio import Studio

log = logging.getLogger(__name__)
_FLUSH_SECONDS = 10
_MAX_BACKLOG = 256  # Past that, as when the file is locked, conversations are not kept.
_NOT_KEPT = "No kept conversation has that id. It is kept only with keep_traffic on its alias, or with store: true."
_NO_ROOM = f"Nothing is being kept, since the disk has under {MIN_FREE_BYTES // 2**20} MiB free."


class Traffic(StudioResource):
    def __init__(self, studio: "Studio", workspace: Workspace, dispatcher: Dispatcher) -> None:
        super().__init__(studio, workspace, dispatcher)
        self._traffic = TrafficStore(workspace.home)
        self._writer, self._backlog = ThreadPoolExecutor(1), threading.Semaphore(_MAX_BACKLOG)
        self._last_write: Future[None] | None = None
        self._last_error: str | None = None

    @property
    def store(self) -> TrafficStore:
        """The store, once it has all that this process has kept so far."""
        if last_write := self._last_write:
            wait([last_write], _FLUSH_SECONDS)
        return self._traffic

    def conversations(
        self,
        model: str,
        *,
        feedback: FeedbackKind | None = None,
        experiment_id: int | None = None,
        user: str | None = None,
        search: str | None = None,
        offset: int = 0,
        limit: int = 100,
    ) -> dict[str, Any]:
        """Returns the `total` that match, and a page of `conversations`, newest first."""
        if offset < 0 or limit < 0:
            raise InputError("The offset and the limit cannot be negative.")
        where = self.kept(model, feedback=feedback, experiment_id=experiment_id, user=user, search=search)
        page = self.store.find(where, offset, limit)
        return {"total": self.store.count(where), "conversations": [each.to_dict() for each in page]}

    def stats(self, model: str) -> dict[str, builtins.list[dict[str, Any]]]:
        """Returns the kept requests' figures `by_day`, in this machine's time zone, and `by_experiment`."""
        frame = pd.DataFrame(map(tuple, self.store.measurements(self.kept(model))), columns=MEASUREMENTS, dtype=float)
        frame["seconds"] = frame["seconds"].where(frame["index"] == 0)  # A request of several choices counts once.
        quarter_hours = frame["time"] // 900 * 900  # No time zone divides one.
        days = {start: datetime.fromtimestamp(start).date().isoformat() for start in quarter_hours.unique()}
        frame = frame.assign(day=quarter_hours.map(days), experiment_id=frame["experiment_id"].astype(int))
        return {
            "by_day": _summarize(frame, ["day", "experiment_id"]),
            "by_experiment": _summarize(frame, ["experiment_id"]),
        }

    def feedback(
        self, completion_id: str, *, good: bool | None = None, better_answer: str | None = None, index: int = 0
    ) -> dict[str, Any]:
        """Gives a kept answer a thumb, a better answer or both. What is left out stays as it was."""
        return self.give_feedback(TrafficFilter(id=completion_id, index=index), good, better_answer).to_dict()

    def delete(self, model: str, completion_id: str) -> None:
        self.require_owner(model)
        if not self.store.delete(TrafficFilter(model=model, id=completion_id)):
            raise NotFoundError(_NOT_KEPT)
        self._log(f"deleted a conversation of {model}", f"alias/{model}/conversations")

    def delete_user(self, user: str) -> int:
        """Deletes a user's conversations with every model, and returns their number. Datasets keep what they took."""
        count = self.store.delete(TrafficFilter(user=user))
        self._log(f"deleted the {pluralize(count, 'conversation')} of one end user")  # Their id must not outlive them.
        return count

    def require_owner(self, model: str) -> None:
        """Refuses a change to another user's traffic. That which is stored under no alias is the first admin's."""
        alias = self._studio.aliases.load().aliases.get(model)
        require_owner(alias.owner if alias else FIRST_ADMIN, f"The traffic of {model}")

    def give_feedback(self, where: TrafficFilter, good: bool | None, better_answer: str | None) -> Conversation:
        if good is None and better_answer is None:
            raise InputError("Give good, better_answer or both.")
        if better_answer is not None and not better_answer.strip():
            raise InputError("The better answer is empty. Write one, or leave it out.")
        given = {name: value for name, value in (("good", good), ("better_answer", better_answer)) if value is not None}
        conversation = self.get(where)
        self.store.set_feedback(where, given)
        return conversation.with_changes(**given)

    def clear_feedback(self, where: TrafficFilter, *names: str) -> None:
        self.store.set_feedback(where, dict.fromkeys(names))

    def keep(self, conversation: Conversation, settings: AliasSettings) -> None:
        """Stores a conversation in the background, so that nothing keeps its answer from the client."""
        if self._backlog.acquire(blocking=False):
            self._last_write = self._writer.submit(self._write, conversation, settings)

    def describe_problem(self) -> str | None:
        return self._last_error if self.store.has_room() else _NO_ROOM

    def kept(self, model: str, **conditions: Any) -> TrafficFilter:
        """Returns a filter of a model's conversations, without those that have expired and are yet to be deleted."""
        if model not in self._studio.aliases.load().aliases and model not in self.store.sizes():
            raise NotFoundError(f"There is no alias '{model[:64]}', and nothing was stored under that name.")
        return TrafficFilter(model=model, since=self.settings(model).oldest_kept_time(), **conditions)

    def settings(self, model: str) -> AliasSettings:
        alias = self._studio.aliases.load().aliases.get(model)
        return alias.settings if alias else AliasSettings()

    def exceeds(self, model: str, settings: AliasSettings) -> bool:
        """Says whether these limits would delete any of the model's conversations."""
        recent = (kept := self.kept(model)).with_changes(since=settings.oldest_kept_time())
        is_too_large = self.store.sizes().get(model, 0) > settings.max_bytes
        return is_too_large or self.store.count(recent) < self.store.count(kept)

    def delete_expired(self) -> None:
        for model in self.store.sizes():
            settings = self.settings(model)
            self.store.trim(model, settings.oldest_kept_time(), settings.max_bytes)

    def get(self, where: TrafficFilter) -> Conversation:
        found = next(self.store.find(where), None)
        if found is None or found.time.timestamp() < self.settings(found.model).oldest_kept_time():
            raise NotFoundError(_NOT_KEPT)
        return found

    def _write(self, conversation: Conversation, settings: AliasSettings) -> None:
        try:
            if self._traffic.has_room():
                self._traffic.add(conversation, settings.max_bytes)
                self._last_error = None
        except Exception as error:  # No caller is waiting to be told.
            if (message := f"A conversation could not be kept. {explain_error(error)}") != self._last_error:
                log.warning(message)
            self._last_error = message
        finally:
            self._backlog.release()


def _summarize(frame: pd.DataFrame, keys: list[str]) -> list[dict[str, Any]]:
    if frame.empty:
        return []
    groups = frame.groupby(keys)
    figures = {
        "requests": groups["seconds"].count(),
        "median_seconds": groups["seconds"].median(),
        "p95_seconds": groups["seconds"].quantile(0.95),
        "thumbs": groups["good"].count(),
        "good": groups["good"].sum().astype(int),
        "corrected": groups["is_corrected"].sum().astype(int),
    }
    return pd.DataFrame(figures).fillna(0).reset_index().to_dict("records")
