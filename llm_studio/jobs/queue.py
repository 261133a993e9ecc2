"""The job queue, kept in the jobs table. A status changes only here, in a write transaction, for any kind of job."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, object_session

from llm_studio.errors import DiskFullError, InputError
from llm_studio.jobs import processes
from llm_studio.jobs.announcements import plan_announcement
from llm_studio.jobs.devices import assign_devices, choose_to_preempt, find_eligible_devices
from llm_studio.models.hardware import Gpu
from llm_studio.records.aliases import SavedAliases
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import IDLE
from llm_studio.records.specs import AnySpec, ClusterCleanupSpec
from llm_studio.records.users import current_user
from llm_studio.store.layout import next_position
from llm_studio.store.recovery import find_finished_jobs, restore_status_from_folder
from llm_studio.store.tables import ACTIVE_STATUSES, ExperimentRow, JobRow, utc_now
from llm_studio.store.workspace import Workspace
from llm_studio.utils.explanations import explain_error

MAX_RESTARTS = 3
_MAX_CONSIDERED = 200  # The waiting jobs that one scheduling pass looks at.


def list_jobs_in_order(session: Session, status: str, limit: int | None = None) -> list[JobRow]:
    """Returns the jobs that have a status, in the order in which they run."""
    query = select(JobRow).where(JobRow.status == status).order_by(JobRow.priority.desc(), JobRow.position)
    return list(session.scalars(query.limit(limit)))


class JobQueue:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def add(self, session: Session, job_id: int, spec: AnySpec, folder: Path, experiment_id: int | None) -> JobRow:
        job = self._workspace.new_job(session, job_id, spec, folder, experiment_id)
        self._workspace.save_entry(job)
        return job

    def requeue(self, session: Session, job: JobRow) -> None:
        job.position = next_position(session)
        job.status, job.message, job.restarts, job.ended_at = "queued", "", 0, None

    def move(self, session: Session, job: JobRow, rank: int) -> None:
        """Moves a job to a rank among the waiting jobs of its priority, where 1 is first."""
        waiting = [row for row in list_jobs_in_order(session, "queued") if row.priority == job.priority]
        positions = [row.position for row in waiting]
        waiting.remove(job)
        waiting.insert(max(0, rank - 1), job)
        for row, position in zip(waiting, positions, strict=True):
            row.position = position

    def stop(self, job: JobRow, *, at_once: bool = False, message: str | None = None) -> None:
        """Asks a job to stop if it is on a cluster, or has work to save and not `at_once`. Any other is ended here."""
        spec, folder = self._workspace.spec(job), self._workspace.job_folder(job)
        was_running = job.status == "running"
        if self._stop_elsewhere(job, at_once=at_once):
            return
        if was_running and not at_once and folder.is_alive() and spec.saves_on_stop(folder):
            folder.request_stop()
            return
        if was_running:
            processes.kill_job(folder)
            spec.remove_partial_files(folder)
            if self._stop_elsewhere(job, at_once=at_once):  # It was submitted just before the kill.
                return
        if was_running and (outcome := folder.outcome()):
            self._end(job, outcome.status, outcome.message)
        else:
            self._end(job, "stopped", message or spec.stopped_message(folder))

    def _stop_elsewhere(self, job: JobRow, *, at_once: bool) -> bool:
        """Leaves the request for a worker, which alone can pass it on, and returns whether the job is such a one."""
        folder = self._workspace.job_folder(job)
        if not self._workspace.spec(job).runs_elsewhere(folder):
            return False
        if job.status == "queued":
            folder.reset()
            job.status = "running"
        folder.request_stop(at_once=at_once)
        return True

    def stop_awaited_job(self, session: Session, job: JobRow) -> None:
        awaited_id = self._workspace.spec(job).awaited_job(self._workspace.job_folder(job))
        if awaited_id and (awaited := session.get(JobRow, awaited_id)) and awaited.status in ACTIVE_STATUSES:
            self.stop(awaited)

    def end_for_deletion(self, session: Session, job: JobRow) -> None:
        """Kills a job's processes, and has a job of its own cancel what it runs on a cluster."""
        spec, folder = self._workspace.spec(job), self._workspace.job_folder(job)
        if job.status == "running" or folder.is_alive():
            processes.kill_job(folder)
            spec.remove_partial_files(folder)
        if spec.runs_elsewhere(folder):
            folder.request_stop()  # For the worker that follows it, if it is restored.
            self.clean_up_cluster(session, folder, keeps_files=True)
        elif job.status in ACTIVE_STATUSES:
            job.status, job.message, job.ended_at = "stopped", spec.stopped_message(folder), utc_now()

    def clean_up_cluster(self, session: Session, folder: JobFolder, *, keeps_files: bool = False) -> None:
        if cleanup := ClusterCleanupSpec.for_folder(folder, keeps_files=keeps_files):
            self._add_in_new_folder(session, cleanup, current_user().name)

    def has_work(self) -> bool:
        with self._workspace.read() as session:
            return session.scalar(select(JobRow.id).where(JobRow.status.in_(ACTIVE_STATUSES)).limit(1)) is not None

    def list_running(self) -> list[JobFolder]:
        with self._workspace.read() as session:
            return [self._workspace.job_folder(job) for job in list_jobs_in_order(session, "running")]

    def list_stopping(self) -> list[JobFolder]:
        """Returns the jobs that were asked to stop, but for those on a cluster, which may wait long for the network."""
        with self._workspace.read() as session:
            jobs = {self._workspace.job_folder(job): job for job in list_jobs_in_order(session, "running")}
        stopping = (folder for folder in jobs if folder.stop_requested())
        return [folder for folder in stopping if not self._workspace.spec(jobs[folder]).runs_elsewhere(folder)]

    def advance(self, gpus: Sequence[Gpu]) -> None:
        """Records the jobs that have ended, and starts those that can. Only the elected supervisor calls this."""
        # The devices are on record before a process exists, so a crash in between cannot hand them out twice.
        for job_id in self._workspace.write_with_reserve(partial(self._schedule, gpus)):
            self._workspace.write_with_reserve(partial(self._launch, job_id))

    def record_outcomes(self) -> None:
        """Records the outcomes of the jobs that have ended, for a reader that may be the only process awake."""

        def record(session: Session) -> None:
            for job in list_jobs_in_order(session, "running"):
                if self._workspace.job_folder(job).has_ended():
                    self._handle_exit(job)

        if any(folder.has_ended() for folder in self.list_running()):
            with suppress(DiskFullError):  # The reader must still be able to look.
                self._workspace.write_with_reserve(record)

    def _schedule(self, gpus: Sequence[Gpu], session: Session) -> list[int]:
        """Assigns devices to waiting jobs, and returns the ids of those to launch."""
        to_find_again = []
        for job in list_jobs_in_order(session, "running"):
            if (folder := self._workspace.job_folder(job)).is_alive():
                continue
            if self._workspace.spec(job).runs_elsewhere(folder) and folder.outcome() is None:
                to_find_again.append(job.id)  # Only its worker has ended, so this is no restart.
            else:
                self._handle_exit(job)
        for job in find_finished_jobs(self._workspace, list_jobs_in_order(session, "queued", _MAX_CONSIDERED)):
            restore_status_from_folder(self._workspace, job)
        running = list_jobs_in_order(session, "running")
        waiting = list_jobs_in_order(session, "queued", _MAX_CONSIDERED)
        requests = [self._workspace.spec(job).needs for job in waiting]
        live = [job for job in running if self._workspace.spec(job).needs.is_shared]
        running = [job for job in running if job not in live]
        memory = SavedAliases.load(self._workspace.home).live_memory(on_gpu=True) if live and waiting else 0
        reserved = {device: memory for job in live for device in job.devices}
        assigned = assign_devices(requests, [device for job in running for device in job.devices], gpus, reserved)
        awaited_devices: set[str] = set()
        for index, job in enumerate(waiting):
            if index not in assigned:
                if not self._workspace.spec(job).gives_way:
                    awaited_devices.update(find_eligible_devices(requests[index], gpus).devices)
            elif (devices := assigned[index]) is None:
                self._end(job, "failed", "This machine does not have the GPUs that the job asks for.")
            else:
                self._workspace.job_folder(job).reset()
                job.status, job.devices, job.started_at = "running", devices, job.started_at or utc_now()
        for job in running:
            folder, is_blocking = self._workspace.job_folder(job), awaited_devices.intersection(job.devices)
            if is_blocking and self._workspace.spec(job).preemptible and folder.progress().phase == IDLE:
                folder.request_stop()
        if awaited_devices:
            self._preempt_trials([*running, *waiting], gpus)
        return [*to_find_again, *(job.id for job in waiting if job.status == "running")]

    def _preempt_trials(self, jobs: Sequence[JobRow], gpus: Sequence[Gpu]) -> None:
        """Asks trials to save and stop, where that lets other work start. One that is stopping is the first choice."""
        specs, folder = {job: self._workspace.spec(job) for job in jobs}, self._workspace.job_folder
        trials = [job for job in jobs if specs[job].gives_way and job.devices]
        trials.sort(key=lambda job: (folder(job).stop_requested(), job.id))
        others = [job for job in jobs if not (specs[job].gives_way or specs[job].needs.is_shared)]
        waiting = [specs[job].needs for job in others if job.status == "queued"]
        busy = [device for job in others for device in job.devices]
        for index in choose_to_preempt(waiting, busy, [job.devices for job in trials], gpus):
            if not folder(trials[index]).stop_requested():
                folder(trials[index]).preempt()

    def _launch(self, job_id: int, session: Session) -> None:
        job = session.get(JobRow, job_id)
        if job is None or job.status != "running":  # It was deleted or stopped in the meantime.
            return
        folder = self._workspace.job_folder(job)
        if not folder.path.is_dir():
            self._handle_exit(job)
            return
        try:
            self._workspace.save_entry(job)
            processes.start_worker(self._workspace, folder, job.devices)
        except (OSError, InputError) as error:
            if not folder.is_alive():
                self._end(job, "failed", f"The job could not start. {explain_error(error)}")

    def _handle_exit(self, job: JobRow) -> None:
        """Ends or restarts a job whose lock is free. With an outcome it has ended, and with none it was interrupted."""
        spec, folder = self._workspace.spec(job), self._workspace.job_folder(job)
        if outcome := folder.outcome():
            if folder.is_preempted() and outcome.status == "stopped" and not outcome.is_paused:
                job.status, job.devices = "queued", []
            else:
                self._end(job, outcome.status, outcome.message)
            return
        processes.kill_job(folder)  # Its lock may have been deleted under it.
        spec.remove_partial_files(folder)
        if not folder.path.is_dir():
            self._end(job, "failed", f"Its folder, {folder.path}, is missing.")
        elif folder.stop_requested() and not folder.is_preempted():
            self._end(job, "stopped", spec.stopped_message(folder))
        elif job.restarts < MAX_RESTARTS:
            job.status, job.devices, job.restarts = "queued", [], job.restarts + 1
        else:
            self._end(job, "failed", _explain_repeated_exits(folder))

    def _end(self, job: JobRow, status: str, message: str) -> None:
        """Ends a job. What follows it is queued in the same transaction, so that no crash can lose it."""
        job.status, job.message, job.devices, job.ended_at = status, message, [], utc_now()
        spec, session = self._workspace.spec(job), object_session(job)
        assert session is not None
        if status == "finished" and (follow_up := spec.follow_up(job.id)):
            self._add_in_new_folder(session, follow_up, job.owner)
        for trial in session.scalars(select(ExperimentRow).where(ExperimentRow.search_id == job.id)).all():
            if trial.job.status in ACTIVE_STATUSES:
                self.stop(trial.job)
        self.stop_awaited_job(session, job)
        if announcement := plan_announcement(self._workspace, session, job):
            with suppress(OSError):  # On a full disk the job must still end.
                self._add_in_new_folder(session, announcement, job.owner)

    def _add_in_new_folder(self, session: Session, spec: AnySpec, owner: str) -> None:
        job_id = self._workspace.new_id(session, JobRow)
        (folder := self._workspace.folder(JobRow, job_id)).mkdir()
        job = self._workspace.new_job(session, job_id, spec, folder, None)
        job.owner = owner
        self._workspace.save_entry(job)


def _explain_repeated_exits(folder: JobFolder) -> str:
    if error := folder.disconnection():
        return (
            f"Its processes lost contact {MAX_RESTARTS + 1} times. Either the system killed one for lack of "
            f"memory, or they cannot reach one another: try hardware.processes 1. The last error: {error}"
        )
    return (
        f"Its process ended without a word {MAX_RESTARTS + 1} times. That usually means that the system ran "
        "out of memory and killed it: try a smaller model or a lower data.max_length. The log may say more."
    )
