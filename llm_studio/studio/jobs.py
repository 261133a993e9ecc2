"""The list of jobs, of every kind."""

import builtins

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.errors import InputError, MissingFilesError
from llm_studio.jobs.queue import list_jobs_in_order
from llm_studio.store.tables import ACTIVE_STATUSES, DatasetRow, ExperimentRow, JobRow, get_row
from llm_studio.studio.descriptions import Job, describe, get_progress
from llm_studio.studio.experiments import list_with_strengths
from llm_studio.studio.permissions import require_owner
from llm_studio.studio.resource import StudioResource, get_own_row
from llm_studio.studio.trash import trash_id
from llm_studio.utils.wording import lower_first


class Jobs(StudioResource):
    def list(self, *, ended: int = 0) -> builtins.list[Job]:
        """Returns running jobs; then queued ones, in the order in which they will run; then the last `ended` to end."""
        self._queue.record_outcomes()
        latest = select(JobRow).where(JobRow.status.not_in(ACTIVE_STATUSES)).order_by(JobRow.ended_at.desc())
        with self._workspace.read() as session:
            running, waiting = list_jobs_in_order(session, "running"), list_jobs_in_order(session, "queued")
            done = session.scalars(latest.limit(max(0, ended))).all()
        queued = (self.describe(job, place) for place, job in enumerate(waiting, 1))
        return [*map(self.describe, running), *queued, *map(self.describe, done)]

    def get(self, job_id: int) -> Job:
        self._queue.record_outcomes()
        with self._workspace.read() as session:
            job = get_row(session, JobRow, job_id)
            place = list_jobs_in_order(session, "queued").index(job) + 1 if job.status == "queued" else None
        return self.describe(job, place)

    def log(self, job_id: int) -> str:
        """Returns the end of a job's log."""
        folder = self._workspace.job_folder(self._dispatcher.get(job_id))
        if not folder.path.is_dir():
            raise MissingFilesError(f"The folder of job {job_id}, {folder.path}, is missing.")
        return folder.log_tail()

    def wait(self, job_id: int, timeout: float | None = None) -> Job:
        """Block until the job has finished, stopped or failed."""
        if (job := self._dispatcher.wait(job_id, timeout)).status in ACTIVE_STATUSES:
            raise TimeoutError(f"Job {job_id} is still {job.status}.")
        return self.describe(job)

    def cancel(self, job_id: int, *, now: bool = False) -> None:
        """Cancels a job. Training saves a checkpoint and its weights first, unless `now`. Most others end at once."""

        def cancel(session: Session) -> None:
            if (job := get_own_row(session, JobRow, job_id)).status not in ACTIVE_STATUSES:
                raise InputError(f"Job {job_id} is {job.status}, so there is nothing to cancel.")
            self._queue.stop(job, at_once=now)

        self._workspace.write_with_reserve(cancel)
        self._log(f"stopped job {job_id}", f"job/{job_id}")
        self._supervisor.ensure_running()

    def resume(self, job_id: int) -> None:
        """Queues a stopped or failed job again, to go on from what its folder holds."""
        require_owner((job := self._dispatcher.get(job_id)).owner, f"Job {job_id}")
        if job.status not in ("stopped", "failed"):
            raise InputError(f"Job {job.id} is {job.status}. Only a stopped or failed one resumes.")
        self._dispatcher.requeue(job_id)
        self._log(f"resumed job {job_id}", f"job/{job_id}")

    def delete(self, job_id: int) -> None:
        """Ends the job, and moves it to the trash: a search with its trials. What it has exported stays."""

        def delete(session: Session) -> str:
            job = get_own_row(session, JobRow, job_id)
            if run_id := session.scalar(select(ExperimentRow.id).where(ExperimentRow.job_id == job_id)):
                raise InputError(f"Job {job_id} is the training of experiment {run_id}. Delete the experiment instead.")
            trials = list_with_strengths(session, ExperimentRow.search_id == job_id)
            title = f"Job {job_id}: {self._workspace.spec(job).title}"
            needs = {trash_id(ExperimentRow, job.experiment_id), *(trash_id(DatasetRow, t.dataset_id) for t in trials)}
            self._queue.stop_awaited_job(session, job)
            self._studio.trash.add(session, [job, *trials], title, needs=sorted(needs))
            return title

        self._log(f"deleted {lower_first(self._workspace.write_with_reserve(delete))}")
        self._supervisor.ensure_running()

    def describe(self, job: JobRow, place: int | None = None) -> Job:
        spec, progress = self._workspace.spec(job), get_progress(self._workspace, job)
        return describe(Job, job, kind=spec.kind, title=spec.title, place=place, progress=progress)
