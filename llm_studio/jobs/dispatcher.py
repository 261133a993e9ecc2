"""The dispatcher, which queues a job in a folder of its own and waits for one."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.errors import InputError
from llm_studio.jobs.devices import assign_devices, find_eligible_devices
from llm_studio.jobs.queue import list_jobs_in_order
from llm_studio.jobs.supervisor import Supervisor
from llm_studio.records.specs import AnySpec, BaseJobSpec, ResourceRequest
from llm_studio.store.tables import ACTIVE_STATUSES, ExperimentRow, JobRow, get_row
from llm_studio.store.workspace import Workspace

NOT_ENDED = "The experiment has not ended. Let it finish, or stop it."
SpecT = TypeVar("SpecT", bound=BaseJobSpec)


class Dispatcher:
    def __init__(self, workspace: Workspace, supervisor: Supervisor) -> None:
        self.queue, self.supervisor = supervisor.queue, supervisor
        self._workspace = workspace

    def start(
        self, spec: AnySpec, experiment_id: int | None = None, write_inputs: Callable[[Path], None] | None = None
    ) -> JobRow:
        """Queues a job and returns it, or returns the job that is already waiting or running with the same spec.

        A job on an experiment reads its weights, so the experiment must have ended.
        """
        self.queue.record_outcomes()
        with self._workspace.write_with_folders() as (session, new_folders):
            experiment = None if experiment_id is None else get_row(session, ExperimentRow, experiment_id)
            if experiment and experiment.job.status in ACTIVE_STATUSES:
                raise InputError(NOT_ENDED)
            if (job := self._find_duplicate(session, spec, experiment_id)) is None:
                job_id = self._workspace.new_id(session, JobRow)
                (folder := self._workspace.folder(JobRow, job_id)).mkdir()
                new_folders.append(folder)
                if write_inputs:
                    write_inputs(folder)
                job = self.queue.add(session, job_id, spec, folder, experiment_id)
        if new_folders and not spec.preemptible:  # The job that answers chats and requests starts by itself.
            self._workspace.activity.add(f"queued job {job.id}: {spec.title}", f"job/{job.id}")
        self.supervisor.ensure_running()
        return job

    def get(self, job_id: int) -> JobRow:
        self.queue.record_outcomes()
        with self._workspace.read() as session:
            return get_row(session, JobRow, job_id)

    def describe_blocking_job(self, spec: AnySpec) -> str | None:
        """Returns the name of a job that has the spec's device or is next to get it, and will not release it."""
        if spec.needs.is_shared:
            return None
        self.queue.record_outcomes()
        with self._workspace.read() as session:
            jobs = [*list_jobs_in_order(session, "running"), *list_jobs_in_order(session, "queued")]
        all_specs = {job: self._workspace.spec(job) for job in jobs}
        specs = {job: other for job, other in all_specs.items() if not (other.preemptible or other.gives_way)}
        gpus = self.supervisor.gpus() if specs else []
        held = [device for job in jobs if all_specs[job] == spec for device in job.devices]
        request = replace(spec.needs, gpus=[gpu.index for gpu in gpus if gpu.uuid in held])  # It cannot move.
        waiting = [other.needs for job, other in specs.items() if job.status == "queued"]
        busy = [device for job in specs for device in job.devices]
        if len(waiting) in assign_devices([*waiting, request], busy, gpus):
            return None
        eligible = set(find_eligible_devices(request, gpus).devices)
        claimed = {job: job.devices or find_eligible_devices(other.needs, gpus).devices for job, other in specs.items()}
        job = next(job for job, devices in claimed.items() if eligible.intersection(devices))
        return f"{specs[job].activity} (job {job.id})"

    def specs(self, kind: type[SpecT], owner: str | None = None) -> dict[int, SpecT]:
        """Returns the specs of the jobs of one kind, by job id, newest first."""
        query = select(JobRow).where(JobRow.spec["kind"].as_string() == kind.model_fields["kind"].default)
        query = query.where(JobRow.owner == owner) if owner else query
        with self._workspace.read() as session:
            jobs = session.scalars(query.order_by(JobRow.id.desc()))
            return {job.id: kind.model_validate(job.spec, context=self._workspace.home) for job in jobs}

    def active_training(self) -> dict[int, ResourceRequest]:
        """Returns what each running or queued experiment needs of this machine, by its id."""
        with self._workspace.read() as session:
            runs = session.scalars(
                select(ExperimentRow).where(ExperimentRow.job.has(JobRow.status.in_(ACTIVE_STATUSES)))
            )
            return {run.id: self._workspace.spec(run.job).needs for run in runs}

    def requeue(self, job_id: int) -> None:
        """Queues a job that has ended again, to go on from what its folder holds."""
        with self._workspace.write() as session:
            if (job := get_row(session, JobRow, job_id)).status not in ACTIVE_STATUSES:
                self._workspace.job_folder(job).reset()
                self.queue.requeue(session, job)
        self.supervisor.ensure_running()

    def wait(self, job_id: int, timeout: float | None = None) -> JobRow:
        """Returns when the job has ended, or the time is up."""
        started = time.monotonic()
        deadline = math.inf if timeout is None else started + timeout
        while (job := self.get(job_id)).status in ACTIVE_STATUSES and time.monotonic() <= deadline:
            self.supervisor.ensure_running(eager=False)
            time.sleep(min(0.2, 0.03 + (time.monotonic() - started) / 100))  # A short job is noticed soon.
        return job

    def _find_duplicate(self, session: Session, spec: AnySpec, experiment_id: int | None) -> JobRow | None:
        active = select(JobRow).where(JobRow.status.in_(ACTIVE_STATUSES), JobRow.experiment_id == experiment_id)
        stored = spec.model_dump(mode="json", context=self._workspace.home)
        equal = (job for job in session.scalars(active).all() if job.spec == stored)
        return next((job for job in equal if not self._workspace.job_folder(job).stop_requested()), None)
