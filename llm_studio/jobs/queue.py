"""The queue is the experiments and tasks tables. A job's status changes only here, in a write transaction."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from llm_studio.errors import InputError
from llm_studio.explanations import explain
from llm_studio.files import write_json
from llm_studio.jobs import processes
from llm_studio.jobs.slots import Needs, assign, usable_by
from llm_studio.models.hardware import Gpu
from llm_studio.records.mailbox import Mailbox
from llm_studio.store.tables import ACTIVE, ExperimentRow, Job, TaskRow, now
from llm_studio.store.workspace import Workspace, fetch

MAX_RESTARTS = 3


class Queue:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def has_work(self) -> bool:
        with self.workspace.read() as session:
            return bool(_jobs(session, "running") or _jobs(session, "queued", 1))

    def advance(self, gpus: Sequence[Gpu]) -> None:
        """Settle the jobs that have ended, and start those that can. Only the elected supervisor calls this."""
        with self.workspace.write() as session:
            for job in _jobs(session, "running"):
                if not self.workspace.job_folder(job).alive():
                    self._settle(job)
            busy = [device for job in _jobs(session, "running") for device in job.devices]
            waiting = _jobs(session, "queued", 200)
            assigned = assign([Needs(**job.needs) for job in waiting], busy, gpus)
            for place, devices in assigned.items():
                job = waiting[place]
                if devices is None:
                    _end(job, "failed", "This machine does not have the GPUs that the experiment asks for.")
                else:
                    self.workspace.job_folder(job).reset()
                    job.status, job.devices, job.started_at = "running", devices, job.started_at or now()
            blocked = (Needs(**job.needs) for place, job in enumerate(waiting) if place not in assigned)
            self._dismiss_idle_chats(session, {device for needs in blocked for device in usable_by(needs, gpus)[0]})
        # The devices are on record before a process exists, so a crash in between cannot hand them out twice.
        for place in assigned:
            self._launch(waiting[place])

    def settle_ended(self) -> None:
        """Take note of outcomes, for a reader that may be the only process awake."""

        def ended(session: Session) -> list[Job]:
            folders = ((job, self.workspace.job_folder(job)) for job in _jobs(session, "running"))
            return [job for job, folder in folders if folder.outcome() and not folder.alive()]

        with self.workspace.read() as session:
            if not ended(session):
                return
        with self.workspace.write() as session:
            for job in ended(session):
                self._settle(job)

    def stop(self, experiment_id: int) -> None:
        with self.workspace.write() as session:
            job, folder = fetch(session, ExperimentRow, experiment_id), self.workspace.run_folder(experiment_id)
            if job.status not in ACTIVE:
                raise InputError(f"Experiment {experiment_id} is {job.status}, so there is nothing to stop.")
            if job.status == "running" and folder.progress().get("phase", "loading") != "loading":
                folder.request_stop()
            else:  # It has nothing to save, and a download would not hear the request.
                processes.kill(folder)
                _end(job, "stopped", folder.early_stop_message())

    def resume(self, experiment_id: int) -> None:
        with self.workspace.write() as session:
            job = fetch(session, ExperimentRow, experiment_id)
            if job.status not in ("stopped", "failed"):
                raise InputError(f"Experiment {experiment_id} is {job.status}. Only a stopped or failed one resumes.")
            self._end_tasks(session, experiment_id)  # They read the weights that training will replace.
            job.position = next_position(session)
            _requeue(job)

    def move(self, experiment_id: int, place: int) -> None:
        with self.workspace.write() as session:
            job = fetch(session, ExperimentRow, experiment_id)
            waiting = [row for row in _jobs(session, "queued") if isinstance(row, ExperimentRow)]
            if job not in waiting:
                raise InputError(f"Experiment {experiment_id} is {job.status}. Only a queued one can be moved.")
            positions = [row.position for row in waiting]
            waiting.remove(job)
            waiting.insert(max(0, place - 1), job)
            for row, position in zip(waiting, positions, strict=True):
                row.position = position

    def remove(self, experiment_id: int) -> None:
        with self.workspace.write() as session:
            job = fetch(session, ExperimentRow, experiment_id)
            processes.kill(self.workspace.run_folder(experiment_id))
            self._end_tasks(session, experiment_id)
            session.delete(job)

    def add_task(self, experiment_id: int, kind: str, request: dict[str, Any]) -> bool:
        """False when such a task is already queued or running."""
        with self.workspace.write() as session:
            experiment = fetch(session, ExperimentRow, experiment_id)
            if experiment.status in ACTIVE:
                raise InputError("The experiment has not ended. Let it finish, or stop it.")
            if (task := _task(session, experiment_id, kind)) and task.status in ACTIVE:
                return False
            folder = self.workspace.task_folder(experiment_id, kind)
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.reset()
            write_json(folder.path / "task.json", request)
            needs = Needs("none" if kind == "push" else experiment.needs["device"]).record()
            session.add(task := task or TaskRow(experiment_id=experiment_id, kind=kind, needs=needs))
            _requeue(task)
            return True

    def task(self, experiment_id: int, kind: str) -> TaskRow | None:
        self.settle_ended()
        with self.workspace.read() as session:
            return _task(session, experiment_id, kind)

    def _dismiss_idle_chats(self, session: Session, wanted: set[str]) -> None:
        """A chat keeps its model loaded between messages, but not while other work waits for its device."""
        for task in session.scalars(select(TaskRow).where(TaskRow.kind == "chat", TaskRow.status == "running")):
            mailbox = Mailbox(self.workspace.job_folder(task).path)
            is_ready = mailbox.progress().get("phase") == "ready"
            if wanted.intersection(task.devices) and is_ready and not any(mailbox.unanswered()):
                mailbox.request_stop()

    def _end_tasks(self, session: Session, experiment_id: int) -> None:
        for task in session.scalars(select(TaskRow).where(TaskRow.experiment_id == experiment_id)):
            processes.kill(self.workspace.job_folder(task))
            session.delete(task)
        session.flush()

    def _launch(self, planned: Job) -> None:
        with self.workspace.write() as session:
            job = session.get(type(planned), planned.id)
            if job is None or job.status != "running":  # It was deleted or stopped in the meantime.
                return
            folder = self.workspace.job_folder(job)
            try:
                processes.start(self.workspace, job.kind if isinstance(job, TaskRow) else "train", folder, job.devices)
            except (OSError, InputError) as error:
                if not folder.alive():
                    _end(job, "failed", f"The job could not start. {explain(error)}")

    def _settle(self, job: Job) -> None:
        """For a job whose lock is free: an outcome means that it ended, and none that it was interrupted."""
        folder = self.workspace.job_folder(job)
        if outcome := folder.outcome():
            _end(job, outcome["status"], outcome["message"])
        elif folder.stop_requested():
            _end(job, "stopped", folder.early_stop_message())
        elif job.restarts < MAX_RESTARTS:
            job.status, job.devices, job.restarts = "queued", [], job.restarts + 1
        elif error := folder.disconnection():
            message = (
                f"Its processes lost contact {MAX_RESTARTS + 1} times. Either the system killed one for lack of "
                f"memory, or they cannot reach one another: try hardware.processes 1. The last error: {error}"
            )
            _end(job, "failed", message)
        else:
            message = (
                f"Its process ended without a word {MAX_RESTARTS + 1} times. That usually means that the system ran "
                "out of memory and killed it: try a smaller model or a shorter longest example. The log may say more."
            )
            _end(job, "failed", message)
        if isinstance(job, ExperimentRow):
            report = self.workspace.run_folder(job.id).report() or {}
            job.verdict, job.reward_accuracy = report.get("verdict"), report.get("reward_accuracy")


def next_position(session: Session) -> int:
    return (session.scalar(select(func.max(ExperimentRow.position))) or 0) + 1


def _jobs(session: Session, status: str, limit: int | None = None) -> list[Job]:
    """Tasks come first: they are short, and someone is waiting for them."""
    tasks = select(TaskRow).where(TaskRow.status == status).order_by(TaskRow.id).limit(limit)
    experiments = (
        select(ExperimentRow).where(ExperimentRow.status == status).order_by(ExperimentRow.position).limit(limit)
    )
    return [*session.scalars(tasks), *session.scalars(experiments)]


def _task(session: Session, experiment_id: int, kind: str) -> TaskRow | None:
    return session.scalar(select(TaskRow).where(TaskRow.experiment_id == experiment_id, TaskRow.kind == kind))


def _requeue(job: Job) -> None:
    job.status, job.message, job.restarts, job.ended_at = "queued", "", 0, None


def _end(job: Job, status: str, message: str) -> None:
    job.status, job.message, job.devices, job.ended_at = status, message, [], now()
