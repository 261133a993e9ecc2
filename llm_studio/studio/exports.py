"""Exporting and downloading a trained model. Making a format and pushing are queued jobs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import get_token
from sqlalchemy import select

from llm_studio.errors import InputError, RunError
from llm_studio.export import archive
from llm_studio.export.formats import FORMATS, TRAINED_FORMAT, must_be_made, require_verified_export
from llm_studio.export.hub import NEEDS_TOKEN, PUSH_RESULT_FILE, PushResult
from llm_studio.jobs import processes
from llm_studio.jobs.dispatcher import NOT_ENDED
from llm_studio.records.progress import PHASES
from llm_studio.records.specs import AnySpec, ExportSpec, PushSpec, ResourceRequest
from llm_studio.records.verification import load_verification
from llm_studio.store.tables import ACTIVE_STATUSES, ExperimentRow, JobRow, get_row
from llm_studio.studio.descriptions import Job
from llm_studio.studio.resource import StudioResource


class Exports(StudioResource):
    """The exports. A `format` is `adapter` (the whole model, if all weights were trained), `merged`, or a GGUF one."""

    def status(self, experiment_id: int) -> dict[str, Any]:
        """Returns each format's verification, and the state of the latest `merge`, `make_FORMAT` and `push` job."""
        run, jobs = self._workspace.run(experiment_id), self.latest_jobs(experiment_id)
        status = {TRAINED_FORMAT: _verification(run.weights_folder())}
        for format in FORMATS.values():
            job, folder = jobs.get(format.job), format.folder(run)
            was_freed = job and job.status == "finished" and not folder.is_dir()
            status |= {format.name: _verification(folder), format.job: _state(job) if job and not was_freed else None}
        push = jobs.get("push")
        return status | {"push": _state(push) | {"private": self.is_private(push.id)} if push else None}

    def make(self, experiment_id: int, format: str, *, wait: bool = False) -> int:
        """Queue the making of a format from the trained weights. Returns the job's id."""
        run = self._workspace.run(experiment_id)
        if format not in FORMATS:
            raise InputError(f"The format '{format}' cannot be made. Choose from: {', '.join(FORMATS)}.")
        FORMATS[format].require_possible(run, self._workspace.home)
        spec = ExportSpec(run=str(run.path), format=format, needs=ResourceRequest("cpu"))
        return self._start(spec, experiment_id, wait)

    def merge(self, experiment_id: int, *, wait: bool = False) -> int:
        """Make the `merged` format."""
        return self.make(experiment_id, "merged", wait=wait)

    def push(
        self, experiment_id: int, repository: str, format: str = "adapter", *, private: bool = True, wait: bool = False
    ) -> int:
        """Queue an upload to the Hugging Face Hub. Returns the job's id."""
        if not re.fullmatch(r"([A-Za-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]{0,95}", repository, re.ASCII):
            raise InputError("A repository is named OWNER/NAME, in letters, digits, dots, dashes and underscores.")
        if not (self._hub_token() or get_token()):
            raise InputError(NEEDS_TOKEN)
        spec = PushSpec(folder=str(self._folder(experiment_id, format)), repository=repository, private=private)
        return self._start(spec, experiment_id, wait)

    def stream(self, experiment_id: int, format: str = "adapter") -> Iterator[bytes]:
        """Yields the chunks of a zip."""
        return archive.zip_stream(archive.list_files(self._folder(experiment_id, format)))

    def save(self, experiment_id: int, path: str | Path, format: str = "adapter") -> Path:
        """Write a zip if `path` ends in .zip, and otherwise a folder. Makes the format first if need be."""
        archive.check_target(target := Path(path).expanduser())
        if must_be_made(self._workspace.run(experiment_id), format):
            self.make(experiment_id, format, wait=True)
        return archive.save_export(self._folder(experiment_id, format), target)

    def latest_jobs(self, experiment_id: int) -> dict[str, Job]:
        """Returns the latest jobs by their name in the status. Those from before training ended had other weights."""
        if (ended := self._training_job(experiment_id).ended_at) is None:
            return {}
        query = select(JobRow).where(JobRow.experiment_id == experiment_id, JobRow.created_at >= ended)
        latest = {}
        with self._workspace.read() as session:
            for row in session.scalars(query.order_by(JobRow.id)):
                spec = self._workspace.spec(row)
                latest[FORMATS[spec.format].job if isinstance(spec, ExportSpec) else spec.kind] = row
        return {name: self._studio.jobs.describe(row) for name, row in latest.items()}

    def is_private(self, push_id: int) -> bool | None:
        """Returns the repository's real visibility, once the push has finished."""
        folder = self._workspace.job_folder(self._dispatcher.get(push_id))
        pushed = PushResult.read(folder.path / PUSH_RESULT_FILE)
        return pushed.is_private if pushed else None

    def _folder(self, experiment_id: int, format: str) -> Path:
        if self._training_job(experiment_id).status in ACTIVE_STATUSES:
            raise InputError(NOT_ENDED)
        archive.refresh_exports(run := self._workspace.run(experiment_id), processes.build_environment(self._workspace))
        return require_verified_export(run, format)

    def _start(self, spec: AnySpec, experiment_id: int, wait: bool) -> int:
        job = self._dispatcher.start(spec, experiment_id)
        if wait and (job := self._dispatcher.wait(job.id)).status != "finished":
            raise RunError(job.message)
        return job.id

    def _training_job(self, experiment_id: int) -> JobRow:
        self._queue.record_outcomes()
        with self._workspace.read() as session:
            return get_row(session, ExperimentRow, experiment_id).job


def _state(job: Job) -> dict[str, str | int | None]:
    message = job.message or PHASES.get(job.progress.get("phase", ""), "")
    return {"status": job.status, "message": message, "job_id": job.id}


def _verification(folder: Path | None) -> dict[str, Any] | None:
    result = load_verification(folder) if folder else None
    return result.to_dict() if result else None
