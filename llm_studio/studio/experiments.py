"""Finding and managing experiments."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from llm_studio.data.examples import ONLY_PROMPTS
from llm_studio.errors import InputError, MissingFilesError
from llm_studio.export.card import refresh_cards
from llm_studio.judges.votes import current_votes
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.records.specs import ClusterCleanupSpec
from llm_studio.records.votes import Vote
from llm_studio.settings import sweeps
from llm_studio.settings.config import DATASET_KEYS, with_overrides
from llm_studio.settings.loading import ConfigSource, read_config_values
from llm_studio.settings.objectives import OBJECTIVES, comparable_objectives, objectives_for
from llm_studio.settings.sweeps import SweepGrid
from llm_studio.store.names import validate_name
from llm_studio.store.tables import ACTIVE_STATUSES, DatasetRow, ExperimentRow, JobRow, get_row
from llm_studio.studio.descriptions import Dataset, Experiment, describe, get_progress
from llm_studio.studio.resource import StudioResource, get_own_row
from llm_studio.studio.submissions import DatasetChoice, get_dataset_id
from llm_studio.studio.trash import trash_id
from llm_studio.utils.wording import lower_first, pluralize

_MAX_NOTES = 10_000  # Characters.


class Experiments(StudioResource):
    """The experiments. A config is a Config, a dict or a YAML file. With no `dataset`, data.train is imported."""

    def check(
        self, config: ConfigSource, dataset: DatasetChoice = None, grid: SweepGrid | None = None
    ) -> builtins.list[str]:
        """Raise InputError for what cannot work, and return warnings. Nothing is queued or stored."""
        return self._studio.submissions.plan(config, dataset, grid or {}).warnings

    def submit(self, config: ConfigSource, dataset: DatasetChoice = None) -> Experiment:
        return self.sweep(config, {}, dataset)[0]

    def sweep(self, config: ConfigSource, grid: SweepGrid, dataset: DatasetChoice = None) -> builtins.list[Experiment]:
        """Queue an experiment for each combination in `grid`, such as {"objective.beta": [0.1, 0.3]}: all, or none."""
        queued = self._studio.submissions.submit(self._studio.submissions.plan(config, dataset, grid))
        return [self.get(experiment_id) for experiment_id in queued]

    def submit_after_sft(
        self,
        config: ConfigSource,
        dataset: DatasetChoice = None,
        *,
        sft: Mapping[str, Any] | None = None,
        sft_dataset: DatasetChoice = None,
    ) -> Experiment:
        """Queue SFT, and return it. When it has finished, `config` is queued from its weights, on one held-out set.

        SFT learns the chosen answers, or those of `sft_dataset`. `sft` changes its settings.
        """
        return self.get(
            self._studio.submissions.submit(self._studio.stages.plan(config, dataset, {}, sft, sft_dataset))[0]
        )

    def next_stage(self, experiment_id: int) -> builtins.list[Experiment]:
        """Returns what was queued after an SFT stage. That takes a moment once it has finished."""
        return [self.get(each) for each in self._studio.stages.find_next(self.get(experiment_id).id)]

    def try_methods(self, config: ConfigSource, dataset: Dataset | int) -> builtins.list[Experiment]:
        """Queue every objective that suits the dataset, each on its own defaults, on one split."""
        if not (names := comparable_objectives(self._workspace.dataset(get_dataset_id(dataset)).summary()["kind"])):
            raise InputError(ONLY_PROMPTS)
        return self.sweep(*sweeps.sweep_over_objectives(read_config_values(config), {}, names), dataset)

    def get(self, experiment_id: int) -> Experiment:
        self._queue.record_outcomes()
        with self._workspace.read() as session:
            return self._describe(get_row(session, ExperimentRow, experiment_id))

    def list(
        self,
        *,
        search: str = "",
        status: str | None = None,
        owner: str | None = None,
        offset: int = 0,
        limit: int | None = None,
        include_unlisted: bool = False,
    ) -> builtins.list[Experiment]:
        """Returns the experiments, newest first. A search's trials and an adapter's other strengths are unlisted."""
        return self.select(*_filters(search, status, owner, include_unlisted), offset=offset, limit=limit)

    def select(
        self, *conditions: ColumnElement[bool], offset: int = 0, limit: int | None = None
    ) -> builtins.list[Experiment]:
        self._queue.record_outcomes()
        query = select(ExperimentRow).where(*conditions).order_by(ExperimentRow.id.desc())
        with self._workspace.read() as session:
            return [self._describe(row) for row in session.scalars(query.offset(offset).limit(limit))]

    def reward_models(self) -> builtins.list[Experiment]:
        """Returns the finished reward models, newest first. Each one's id can be the `model` of a judge."""
        return [run for run in self.list(status="finished") if not OBJECTIVES[run.objective].generates]

    def count(self, *, search: str = "", status: str | None = None, owner: str | None = None) -> int:
        query = select(func.count(ExperimentRow.id)).where(*_filters(search, status, owner, include_unlisted=False))
        with self._workspace.read() as session:
            return session.scalar(query) or 0

    def wait(self, experiment_id: int, timeout: float | None = None) -> Experiment:
        """Block until the experiment has finished, stopped or failed."""
        self._dispatcher.wait(self.get(experiment_id).job_id, timeout)
        if (experiment := self.get(experiment_id)).active:
            raise TimeoutError(f"Experiment {experiment_id} is still {experiment.status}.")
        return experiment

    def config(self, experiment_id: int) -> dict[str, Any]:
        """Returns the experiment's settings without its data, ready to change and submit with any dataset."""
        run = self._workspace.run(experiment_id)
        values = run.config().model_copy(update={"rules": run.latest_rules()}).model_dump(mode="json")
        data = {key: value for key, value in values["data"].items() if key not in DATASET_KEYS}
        if run.metadata().is_imported:  # Its GPUs and its sharding were another machine's.
            values["hardware"] = run.local_device().model_dump()
        if run.metadata().search_id:
            values["training"]["pause_at"] = None
        return values | {"name": None, "data": data}

    def continuation(self, experiment_id: int) -> dict[str, Any]:
        """Returns settings for DPO that start from this experiment's weights, which are then also the reference."""
        run = self._workspace.run(experiment_id)
        objective = {
            "name": "reward" if run.is_reward_model() else objectives_for(run.metadata().data_kind or "pairs")[0]
        }
        defaults: dict[str, Any] = {"objective": objective, "training.learning_rate": None}
        if run.config().data.train_on == "all_answers" and objective["name"] != "sft":
            defaults["data.train_on"] = "auto"
        return with_overrides(self.config(experiment_id), self.starting_weights(experiment_id) | defaults)

    def starting_weights(self, experiment_id: int) -> dict[str, Any]:
        """Returns the model settings, by dotted key, with which a run starts from this experiment's weights."""
        tuned = self._workspace.run(experiment_id).tuned_model()
        start = {"model.name": tuned.base, "model.adapter": tuned.adapter, "model.revision": tuned.revision}
        return start if tuned.adapter else start | {"model.chat_template": None}  # A whole model's folder has it.

    def stop(self, experiment_id: int) -> None:
        """Stops an experiment, which saves a checkpoint and its adapter first. One that hangs ends within seconds."""

        def stop(session: Session) -> None:
            if (job := get_own_row(session, ExperimentRow, experiment_id).job).status not in ACTIVE_STATUSES:
                raise InputError(f"Experiment {experiment_id} is {job.status}, so there is nothing to stop.")
            self._queue.stop(job)

        self._workspace.write_with_reserve(stop)
        self._log_change("stopped", experiment_id)
        self._supervisor.ensure_running()

    def resume(self, experiment_id: int) -> None:
        """Queues an experiment again. After a power cut it is on record as running, and only the queue is restarted."""
        is_interrupted = self.get(experiment_id).progress.get("interrupted")
        with self._workspace.write() as session:
            row = get_own_row(session, ExperimentRow, experiment_id)
            if not is_interrupted:
                self.requeue(session, row)
        self._log_change("resumed", experiment_id)
        self._supervisor.ensure_running()

    def move(self, experiment_id: int, place: int) -> None:
        """Put a queued experiment at `place` among the queued experiments; 1 is next."""
        with self._workspace.write() as session:
            if (job := get_own_row(session, ExperimentRow, experiment_id).job).status != "queued":
                raise InputError(f"Experiment {experiment_id} is {job.status}. Only a queued one can be moved.")
            self._queue.move(session, job, place)
        self._log_change("moved", experiment_id, f" to place {place} in the queue")

    def rename(self, experiment_id: int, name: str) -> Experiment:
        with self._workspace.write() as session:
            row = get_own_row(session, ExperimentRow, experiment_id)
            row.name = validate_name(name)
            self._workspace.save_entry(row)
        self._log_change("renamed", experiment_id, f" to {row.name}")
        with suppress(OSError, InputError):  # One whose files are missing can be renamed too.
            refresh_cards(self._workspace.run(experiment_id))
        return self.get(experiment_id)

    def set_notes(self, experiment_id: int, notes: str) -> Experiment:
        """Replaces its notes, which stay in the workspace: no export or shared report has them."""
        if len(notes) > _MAX_NOTES:
            raise InputError(f"Notes may have {_MAX_NOTES:,} characters, and these have {len(notes):,}.")
        with self._workspace.write() as session:
            row = get_own_row(session, ExperimentRow, experiment_id)
            row.notes = notes.strip().encode(errors="replace").decode()
            self._workspace.save_entry(row)
        self._log_change("edited the notes of", experiment_id)
        return self.get(experiment_id)

    def delete(self, experiment_id: int) -> None:
        """Moves an experiment to the trash, with its weights, exports, other strengths, evaluations and votes."""

        def delete(session: Session) -> str:
            row = get_own_row(session, ExperimentRow, experiment_id)
            parents = {DatasetRow: row.dataset_id, JobRow: row.search_id, ExperimentRow: row.source_id}
            rows = list_with_strengths(session, ExperimentRow.id == experiment_id)
            title = f"Experiment #{row.id} {row.name}"
            self._studio.trash.add(session, rows, title, needs=[trash_id(*parent) for parent in parents.items()])
            return title

        self._queue.record_outcomes()
        self._log(f"deleted {lower_first(self._workspace.write_with_reserve(delete))}")
        self._studio.chat_sessions.close(experiment_id)
        self._supervisor.ensure_running()  # What it runs on a cluster is cancelled by a job.

    def describe_dependents(self, experiment_id: int) -> builtins.list[str]:
        """Returns what is deleted with an experiment, besides its own weights and results, as in "2 evaluations"."""
        with self._workspace.read() as session:
            jobs = _other_jobs(session, get_row(session, ExperimentRow, experiment_id))
            strengths = list_with_strengths(session, ExperimentRow.id == experiment_id)[1:]
        evaluations = [job for job in jobs if job.spec["kind"] == "evaluate"]
        run = self._workspace.run_folder(experiment_id)
        folders = [run, *(ResultsFolder(self._workspace.job_folder(job).path) for job in evaluations)]
        targets = {
            ("experiment", experiment_id),
            ("votes", experiment_id),
            *(("evaluation", j.id) for j in evaluations),
        }
        counts = {
            "other strength": len(strengths),
            "evaluation": len(evaluations),
            "chat vote": _count_votes(lambda: Vote.read_jsonl(run.votes_file)),
            "blind vote": sum(_count_votes(folder.blind_votes) for folder in folders),
            "shared link": sum((link.subject.kind, link.subject.id) in targets for link in self._studio.links.all()),
        }
        cleanup = ClusterCleanupSpec.for_folder(run)
        remote = [f"its checkpoints on {cleanup.remote.cluster.name}"] if cleanup else []
        aliases = self._studio.aliases.load().aliases.values()
        rollbacks = [f"the rollback of {each.name}" for each in aliases if each.previous_experiment_id == experiment_id]
        return [*(pluralize(count, noun) for noun, count in counts.items() if count), *remote, *rollbacks]

    def _log_change(self, verb: str, experiment_id: int, rest: str = "") -> None:
        self._log(f"{verb} experiment #{experiment_id}{rest}", f"experiment/{experiment_id}")

    def requeue(self, session: Session, row: ExperimentRow) -> None:
        if row.job.status not in ("stopped", "failed"):
            raise InputError(f"Experiment {row.id} is {row.job.status}. Only a stopped or failed one resumes.")
        self._studio.aliases.require_unused(row.id, "resumed")
        (run := self._workspace.existing_run(row.id)).require_config()
        if run.metadata().is_imported:
            raise InputError(
                "An imported run has no checkpoints here. Resume it where it was trained, and import that."
            )
        if problem := self._workspace.dataset_folder(row.dataset_id).describe_missing_file():
            raise MissingFilesError(problem)
        for job in _other_jobs(session, row):
            if job.status in ACTIVE_STATUSES:  # It reads the weights that training will replace.
                self._queue.stop(job, at_once=True, message="It was ended, because training resumed.")
        self._queue.requeue(session, row.job)

    def _describe(self, row: ExperimentRow) -> Experiment:
        report = problem = None
        try:
            run = self._workspace.existing_run(row.id)
            run.require_config()
            report = None if row.job.status in ACTIVE_STATUSES else run.report()
        except InputError as error:
            problem = str(error)
        return describe(
            Experiment,
            row,
            row.job,
            folder=self._workspace.run_folder(row.id).path,
            progress=get_progress(self._workspace, row.job),
            verdict=report.verdict if report else None,
            reward_accuracy=report.reward_accuracy if report else None,
            problem=problem,
            conclusion=report.conclusion if report else None,
        )


def _other_jobs(session: Session, row: ExperimentRow) -> Sequence[JobRow]:
    return session.scalars(select(JobRow).where(JobRow.experiment_id == row.id, JobRow.id != row.job_id)).all()


def _count_votes(read: Callable[[], builtins.list[Vote]]) -> int:
    with suppress(InputError, OSError):  # A damaged experiment must still be deletable.
        return sum(map(len, current_votes(read()).values()))
    return 0


def list_with_strengths(session: Session, condition: ColumnElement[bool]) -> list[ExperimentRow]:
    """Returns the experiments that meet the condition, and after them their other strengths."""
    rows = session.scalars(select(ExperimentRow).where(condition)).all()
    return [*rows, *session.scalars(select(ExperimentRow).where(ExperimentRow.source_id.in_([r.id for r in rows])))]


def _filters(search: str, status: str | None, owner: str | None, include_unlisted: bool) -> list[ColumnElement[bool]]:
    in_name, in_notes = (each.icontains(search, autoescape=True) for each in (ExperimentRow.name, ExperimentRow.notes))
    conditions: list[ColumnElement[bool]] = [in_name | in_notes]
    conditions += [ExperimentRow.job.has(JobRow.status == status)] if status else []
    conditions += [ExperimentRow.owner == owner] if owner else []
    return conditions + (
        [] if include_unlisted else [ExperimentRow.search_id.is_(None), ExperimentRow.source_id.is_(None)]
    )
