"""The trash. An item's folder holds the deleted folders under their paths in the workspace, and an item.json."""

import builtins
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.errors import InputError, NotFoundError
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.trash import JobState, TrashItem
from llm_studio.records.users import current_user
from llm_studio.store.recovery import RESTORERS
from llm_studio.store.tables import BaseRow, DatasetRow, ExperimentRow, JobRow
from llm_studio.studio.permissions import may_change, require_owner
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.folders import find_leftovers, folder_size, remove_folder
from llm_studio.utils.wording import lower_first

_ITEM_FILE = "item.json"


def trash_id(table: type[BaseRow], row_id: int | None) -> str:
    return f"{table.noun}-{row_id}"


class Trash(StudioResource):
    def list(self) -> builtins.list[dict[str, Any]]:
        """Returns each item's `id`, `title`, `owner`, `deleted_by`, `deleted_at` and `expires_at`, newest first."""
        names = {"id", "title", "owner", "deleted_by", "deleted_at"}
        return [item.model_dump(include=names) | {"expires_at": item.expires_at} for item in self.load()]

    def restore(self, item_id: str) -> None:
        """Brings an item back with its ids. A job that was running or waiting is then stopped, and can be resumed."""
        with self._workspace.write() as session:
            item = self._get_own(item_id)
            if needed := next((other for other in self.load() if other.id in item.needs), None):
                remedy = "Restore that first" if may_change(needed.owner) else f"Ask {needed.owner} to restore it first"
                raise InputError(f"{needed.title} is in the trash too. {remedy}.")
            if item.rule_set:
                self._studio.rule_sets.restore(item.rule_set)
            self._restore_folders(session, item)
        remove_folder(self._workspace.trash / item.id)
        self._log(f"restored {lower_first(item.title)}")
        self._supervisor.ensure_running()

    def delete(self, item_id: str) -> None:
        """Deletes an item for good."""
        item = self._get_own(item_id)
        if other := next((each for each in self.load() if item.id in each.needs), None):
            raise InputError(
                f"{other.title} is in the trash too, and cannot come back without this. Delete that first."
            )
        self._purge([self._workspace.trash / item.id])
        self._log(f"deleted {lower_first(item.title)} for good")

    def empty(self) -> int:
        """Deletes all for good, and returns its size."""
        size = folder_size(self._workspace.trash)
        self._purge([*self._workspace.trash.glob("[!.]*"), *find_leftovers(self._workspace.trash)])
        return size

    def delete_expired(self) -> None:
        self._purge(self._workspace.trash / item.id for item in self.load() if item.expires_at <= datetime.now(UTC))

    def load(self) -> builtins.list[TrashItem]:
        items = []
        for path in self._workspace.trash.glob(f"[!.]*/{_ITEM_FILE}"):
            with suppress(InputError):  # A damaged one goes when the trash is emptied.
                items.append(TrashItem.read(path))
        return sorted(filter(None, items), key=lambda item: item.deleted_at, reverse=True)

    def add(self, session: Session, rows: Sequence[BaseRow], title: str, **fields: Any) -> None:
        """Moves rows to the trash as one item, named after the first, and ends their jobs. It can be repeated."""
        experiments = [row for row in rows if isinstance(row, ExperimentRow)]
        for experiment in experiments:
            require_owner(experiment.owner, f"Experiment {experiment.id}, which would go with it,")
            self._studio.aliases.require_unused(experiment.id, "deleted")
        query = select(JobRow).where(JobRow.experiment_id.in_([experiment.id for experiment in experiments]))
        jobs = [*(row for row in rows if isinstance(row, JobRow)), *session.scalars(query)]
        for job in jobs:
            if job.spec["kind"] == "evaluate":
                require_owner(job.owner, f"Evaluation {job.id}, which would go with it,")
        for job in jobs:
            self._queue.end_for_deletion(session, job)
        states = {job.id: JobState.model_validate(job, from_attributes=True) for job in jobs}
        folders = {self._workspace.entry_file(row).parent for row in (*rows, *jobs)}
        if existing := [folder for folder in folders if folder.is_dir()]:
            item = self.add_item(trash_id(type(rows[0]), rows[0].id), title, rows[0].owner, jobs=states, **fields)
            for folder in existing:
                (target := item / folder.relative_to(self._workspace.home)).parent.mkdir(exist_ok=True)
                folder.rename(target)
        for row in dict.fromkeys([*rows, *jobs]):
            session.delete(row)

    def add_item(self, item_id: str, title: str, owner: str, **fields: Any) -> Path:
        item = TrashItem(
            id=item_id, title=title, owner=owner, deleted_by=current_user().name, deleted_at=datetime.now(UTC), **fields
        )
        (folder := self._workspace.trash / item_id).mkdir(parents=True, exist_ok=True)
        item.write(folder / _ITEM_FILE)
        return folder

    def _get_own(self, item_id: str) -> TrashItem:
        if (item := next((each for each in self.load() if each.id == item_id), None)) is None:
            raise NotFoundError(f"The trash has no item '{item_id[:40]}'. It may have expired.")
        require_owner(item.owner, item.title)
        return item

    def _restore_folders(self, session: Session, item: TrashItem) -> None:
        """Rebuilds the rows as after a lost database. If that fails, the folders stay in the trash."""
        moved: dict[Path, Path] = {}
        try:
            for table, restore in RESTORERS.items():
                for source in sorted((self._workspace.trash / item.id / table.__tablename__).glob("*")):
                    moved[source] = source.rename(self._workspace.folder(table, row_id := int(source.name)))
                    if session.get(table, row_id) is None:  # A crash may have left the row.
                        restore(self._workspace, session, row_id)
            ended = [job_id for job_id, state in item.jobs.items() if state.ended_at]  # Others are on a cluster.
            for job in session.scalars(select(JobRow).where(JobRow.id.in_(ended))).all():
                for name, value in item.jobs[job.id]:
                    setattr(job, name, value)
            for child in session.scalars(select(DatasetRow).where(DatasetRow.id.in_(item.later_versions))).all():
                child.parent_id = int(item.id.rpartition("-")[2])
                self._workspace.save_entry(child)
            session.flush()
        except BaseException:
            for source, target in moved.items():
                target.rename(source)
            raise

    def _purge(self, folders: Iterable[Path]) -> None:
        def purge(item: Path, session: Session) -> None:
            for folder in item.glob("*/*/"):
                self._queue.clean_up_cluster(session, JobFolder(folder))
            for folder in item.glob(f"{ExperimentRow.__tablename__}/*"):
                self._studio.chat_sessions.delete(int(folder.name))
            remove_folder(item)

        for item in builtins.list(folders):
            self._workspace.write_with_reserve(partial(purge, item))
            self._supervisor.ensure_running()
