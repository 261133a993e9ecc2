"""The recovery of rows from folders that the database does not list, as after it was lost or restored from a backup."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.errors import InputError, MissingFilesError
from llm_studio.records.specs import JOB_FILE, JobEntry, ResourceRequest, TrainSpec
from llm_studio.store.layout import ENTRY_FILE, DatasetEntry, ExperimentEntry, WorkspaceLayout
from llm_studio.store.tables import BaseRow, DatasetRow, ExperimentRow, JobRow, utc_now
from llm_studio.utils.wording import comma_list, pluralize

_QUEUE_LOST = "It was stopped, or still waiting, when the database was lost."


def find_unlisted_ids(layout: WorkspaceLayout, session: Session, table: type[BaseRow]) -> list[int]:
    return sorted(layout.folder_ids(table) - set(session.scalars(select(table.id))))


def find_finished_jobs(layout: WorkspaceLayout, jobs: Iterable[JobRow]) -> list[JobRow]:
    """Returns the jobs whose folders say that they finished. A backup would rerun them, replacing results."""
    outcomes = ((job, layout.job_folder(job).outcome()) for job in jobs)
    return [job for job, outcome in outcomes if outcome and outcome.status == "finished"]


def needs_recovery(layout: WorkspaceLayout, session: Session) -> bool:
    has_unlisted = any(find_unlisted_ids(layout, session, table) for table in RESTORERS)
    return has_unlisted or bool(find_finished_jobs(layout, _list_unfinished_jobs(session)))


def recover(layout: WorkspaceLayout, session: Session, *, was_lost: bool) -> str | None:
    """Restores the missing rows, and returns a notice for the user if there is anything to report."""
    restored, unreadable = [], []
    for table, restore in RESTORERS.items():
        count = 0
        for row_id in find_unlisted_ids(layout, session, table):
            try:
                with session.begin_nested():
                    restore(layout, session, row_id)
                count += 1
            except InputError:
                unreadable.append(layout.folder(table, row_id).relative_to(layout.home))
        if count:
            restored.append(pluralize(count, table.noun))
    for job in find_finished_jobs(layout, _list_unfinished_jobs(session)):
        restore_status_from_folder(layout, job)
    sentences = []
    if restored:
        sentences.append(
            f"The database did not list all that is in this workspace, so the lists were rebuilt from its folders: "
            f"{comma_list(restored)}. Any of these that were waiting are now stopped, and can be resumed."
        )
    if unreadable and (restored or was_lost):
        sentences.append(f"These folders could not be read, and were left as they are: {comma_list(unreadable)}.")
    return " ".join(sentences) or None


def restore_status_from_folder(layout: WorkspaceLayout, job: JobRow) -> None:
    """Sets the status of a job that is not running to what its folder says."""
    folder = layout.job_folder(job)
    if outcome := folder.outcome():
        job.status, job.message, job.ended_at = outcome.status, outcome.message, _modified_at(folder.outcome_file)
    else:
        job.status, job.message, job.ended_at = "stopped", _QUEUE_LOST, utc_now()


def _list_unfinished_jobs(session: Session) -> Sequence[JobRow]:
    return session.scalars(select(JobRow).where(JobRow.status.in_(("queued", "stopped", "failed")))).all()


def _restore_dataset(layout: WorkspaceLayout, session: Session, dataset_id: int) -> None:
    folder = layout.dataset_folder(dataset_id)
    if (entry := DatasetEntry.read(folder.path / ENTRY_FILE)) is None:
        summary = folder.summary()
        entry = DatasetEntry(
            name=f"Dataset {dataset_id}",
            version=1,
            parent_id=None,
            change="",
            content_hash="",
            kind=summary["kind"],
            rows=summary["rows"],
            examples=summary["examples"],
            findings=len(summary["findings"]),
            created_at=_modified_at(folder.train_file()),
        )
    row = DatasetRow(id=dataset_id, **entry.model_dump(exclude={"format"}))
    if row.parent_id and session.get(DatasetRow, row.parent_id) is None:
        row.parent_id = None
    session.add(row)


def _restore_experiment(layout: WorkspaceLayout, session: Session, experiment_id: int) -> None:
    run = layout.run_folder(experiment_id)
    if (entry := ExperimentEntry.read(run.path / ENTRY_FILE)) is None:
        config = run.config()
        dataset = Path(config.data.train).parent
        is_stored = dataset.parent == layout.home / DatasetRow.__tablename__ and dataset.name.isdecimal()
        entry = ExperimentEntry(
            name=config.name or f"Experiment {experiment_id}",
            model=config.model.name,
            objective=config.objective.name,
            dataset_id=int(dataset.name) if is_stored else 0,
            search_id=run.metadata().search_id,
            created_at=_modified_at(run.config_file),
        )
    job_entry = JobEntry.read(run.path / JOB_FILE, layout.home) or JobEntry(
        id=0,
        spec=TrainSpec(needs=ResourceRequest.from_hardware(run.config().hardware), is_trial=bool(entry.search_id)),
        experiment_id=experiment_id,
        created_at=entry.created_at,
        owner=entry.owner,
        devices=[],
    )
    job_id = job_entry.id
    if not job_id or session.get(JobRow, job_id) is not None:
        job_id = layout.new_id(session, JobRow)
    job = _add_job_row(layout, session, job_entry.with_changes(id=job_id, experiment_id=experiment_id), run.path)
    session.add(ExperimentRow(id=experiment_id, job=job, **entry.model_dump(exclude={"format"})))


def _restore_job(layout: WorkspaceLayout, session: Session, job_id: int) -> None:
    folder = layout.folder(JobRow, job_id)
    if (entry := JobEntry.read(folder / JOB_FILE, layout.home)) is None:
        raise MissingFilesError(f"{folder / JOB_FILE} is missing.")
    _add_job_row(layout, session, entry.with_changes(id=job_id), folder)


def _add_job_row(layout: WorkspaceLayout, session: Session, entry: JobEntry, path: Path) -> JobRow:
    job = layout.new_job(session, entry.id, entry.spec, path, entry.experiment_id)
    folder, job.created_at, job.owner = layout.job_folder(job), entry.created_at, entry.owner
    if folder.is_alive() or (entry.spec.runs_elsewhere(folder) and folder.outcome() is None):
        job.status, job.devices, job.started_at = "running", entry.devices, utc_now()
    else:
        restore_status_from_folder(layout, job)
    return job


def _modified_at(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).replace(tzinfo=None)


# Jobs come before experiments, whose own jobs take any ids that are left.
RESTORERS: dict[type[BaseRow], Callable[[WorkspaceLayout, Session, int], None]] = {
    DatasetRow: _restore_dataset,
    JobRow: _restore_job,
    ExperimentRow: _restore_experiment,
}
