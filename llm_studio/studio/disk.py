"""The workspace's use of the disk, and freeing what can be made again."""

import shutil
from pathlib import Path

from huggingface_hub import constants
from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.export.formats import FORMATS
from llm_studio.store.tables import ACTIVE_STATUSES, ExperimentRow, JobRow
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.folders import find_leftovers, folder_size, remove_folder

_NEARLY_FULL = 100 * 2**20
_UPLOAD_IN_USE_SECONDS = 3600


class Disk(StudioResource):
    def use(self) -> dict[str, int]:
        """Returns the sizes in bytes. `spare` is the part of the workspace that `free` deletes."""
        home = self._workspace.home
        self._queue.record_outcomes()
        with self._workspace.read() as session:
            spare = self._reclaimable(session)
        trash = folder_size(self._workspace.trash)
        return {
            "datasets": folder_size(home / "datasets"),
            "experiments": folder_size(home / "experiments"),
            "traffic": sum(file.stat().st_size for file in home.glob("traffic.db")),
            "models": folder_size(Path(constants.HF_HUB_CACHE)),
            "trash": trash,
            "spare": trash + sum(map(folder_size, spare)),
            "free": shutil.disk_usage(home).free,
        }

    def free(self) -> int:
        """Deletes the trash, finished runs' checkpoints and made formats, caches and old uploads. Returns the size."""
        size = self._studio.trash.empty()
        self._queue.record_outcomes()
        with self._workspace.write() as session:  # So that no job begins on what is being removed.
            spare = self._reclaimable(session)
            size += sum(map(folder_size, spare))
            for folder in spare:
                remove_folder(folder)
        self._workspace.database.reserve_space()
        self._log("freed the disk, and emptied the trash")
        return size

    def _reclaimable(self, session: Session) -> list[Path]:
        """Returns what `free` deletes. Only a finished run that has its weights loses its checkpoints."""
        home = self._workspace.home
        is_full = shutil.disk_usage(home).free < _NEARLY_FULL
        folders = self._workspace.abandoned_uploads(0 if is_full else _UPLOAD_IN_USE_SECONDS)
        folders += self._workspace.caches()
        for name in ("datasets", "experiments", "jobs"):
            folders += find_leftovers(home / name)
        in_use = set(session.scalars(select(JobRow.experiment_id).where(JobRow.status.in_(ACTIVE_STATUSES))))
        for experiment in session.scalars(select(ExperimentRow)):
            run = self._workspace.run_folder(experiment.id)
            folders += find_leftovers(run.path)
            if experiment.job.status == "finished" and run.weights_folder():
                folders.append(run.checkpoints)
                if experiment.id not in in_use:
                    folders += [format.folder(run) for format in FORMATS.values()]
        return folders
