"""Models and data -> checked evaluations -> queued jobs, each with its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from sqlalchemy import select

from llm_studio.comparing.choices import Choice, choose
from llm_studio.comparing.planning import Data, Planned, held_out_by_all, plan_evaluation
from llm_studio.data.readers.sources import Source, read_table
from llm_studio.data.table import Table
from llm_studio.errors import InputError, MissingError, NotFoundError
from llm_studio.files import fingerprint
from llm_studio.jobs.dispatch import NOT_ENDED, Dispatcher
from llm_studio.records.evaluation_folder import EvaluationFolder, LocalModel
from llm_studio.records.specs import EvaluateSpec, Needs
from llm_studio.settings.config import flattened, with_values
from llm_studio.settings.evaluating import EvaluationConfig
from llm_studio.settings.loading import evaluation_config
from llm_studio.store.tables import JobRow, fetch
from llm_studio.store.workspace import Workspace
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.descriptions import Dataset, Experiment
from llm_studio.studio.experiments import Experiments
from llm_studio.studio.judging import Judging
from llm_studio.studio.submissions import id_of
from llm_studio.studio.uploads import Uploads
from llm_studio.wording import listed


@dataclass(frozen=True)
class Upload:
    id: str


ModelChoice: TypeAlias = Experiment | int | str | Path
DataChoice: TypeAlias = Dataset | int | Upload | Table | Source | None


@dataclass(frozen=True)
class Proposal:
    planned: Planned
    experiment_id: int | None  # It ends and is deleted with this experiment.
    group: Sequence[int] = ()


class EvaluationQueue:
    """In two steps, so that a front end can show the warnings in between. The first stores nothing."""

    def __init__(
        self, workspace: Workspace, dispatcher: Dispatcher, experiments: Experiments, datasets: Datasets
    ) -> None:
        self._workspace, self._dispatcher = workspace, dispatcher
        self._experiments, self._datasets = experiments, datasets

    def plan(
        self, model: ModelChoice, data: DataChoice, against: ModelChoice | None, settings: Mapping[str, Any] | None
    ) -> Proposal:
        config = evaluation_config(settings)
        chosen, other = self._choose(model, config), None if against is None else self._choose(against, config)
        prompts = self._data(data, [chosen, *filter(None, [other])], config)
        return Proposal(plan_evaluation(chosen, other, prompts, config, self._token()), _experiment_id(model))

    def plan_group(self, experiment_ids: Sequence[int], settings: Mapping[str, Any] | None = None) -> list[Proposal]:
        if len(group := sorted(set(experiment_ids))) < 2:
            raise InputError("Choose two experiments or more to compare.")
        as_the_first = {"generation": self._workspace.run(group[0]).config().generation.model_dump()}
        config = evaluation_config(with_values(as_the_first, flattened(settings or {})))
        choices = [self._choose(key, config) for key in group]
        data, start = self._data(None, choices, config), choices[0].start
        assert start is not None
        return [
            Proposal(plan_evaluation(choice, Choice(start), data, config, self._token()), key, group)
            for key, choice in zip(group, choices, strict=True)
        ]

    def add(self, proposal: Proposal) -> int:
        planned, plan = proposal.planned, proposal.planned.plan
        is_local = any(isinstance(each, LocalModel) for each in (plan.start, plan.tuned))
        computes = is_local or plan.config.judge.kind in ("model", "reward_model")
        spec = EvaluateSpec(
            name=plan.title,
            plan_hash=fingerprint(plan.plain()),
            group=list(proposal.group),
            needs=Needs(plan.config.hardware.device if computes else "none"),
        )

        def fill(path: Path) -> None:
            planned.write(EvaluationFolder(path), self._workspace.home)

        return self._dispatcher.start(spec, proposal.experiment_id, fill).id

    def specs(self) -> dict[int, EvaluateSpec]:
        """By id, newest first."""
        query = select(JobRow).where(JobRow.spec["kind"].as_string() == "evaluate").order_by(JobRow.id.desc())
        with self._workspace.read() as session:
            return {job.id: EvaluateSpec.model_validate(job.spec) for job in session.scalars(query)}

    def folder(self, evaluation_id: int) -> EvaluationFolder:
        if (job := self._dispatcher.get(evaluation_id)).spec["kind"] != "evaluate":
            raise NotFoundError(f"There is no evaluation {evaluation_id}: that job is of another kind.")
        if not (folder := EvaluationFolder(self._workspace.job_folder(job).path)).path.is_dir():
            raise MissingError(f"The folder of evaluation {evaluation_id}, {folder.path}, is missing.")
        return folder

    def resume(self, evaluation_id: int) -> None:
        self.folder(evaluation_id)
        with self._workspace.write() as session:
            if (job := fetch(session, JobRow, evaluation_id)).status not in ("stopped", "failed"):
                raise InputError(f"Evaluation {job.id} is {job.status}. Only a stopped or failed one resumes.")
            self._dispatcher.queue.requeue(session, job)
        self._dispatcher.supervisor.ensure_running()

    def judging_of_evaluation(self, evaluation_id: int) -> Judging:
        folder = self.folder(evaluation_id)
        return Judging(self._workspace, self._dispatcher, folder, None, folder.plan().config.hardware.device)

    def judging_of_experiment(self, experiment_id: int) -> Judging:
        run = self._workspace.run(experiment_id)
        return Judging(self._workspace, self._dispatcher, run, experiment_id, run.config().hardware.device)

    def _token(self) -> str | None:
        return self._workspace.secret("hub_token")

    def _choose(self, model: ModelChoice, config: EvaluationConfig) -> Choice:
        if (key := _experiment_id(model)) is None:
            return choose(str(model), self._workspace.home, config.model, self._token())
        if (experiment := self._experiments.get(key)).active:
            raise InputError(NOT_ENDED)
        choice = choose(key, self._workspace.home, config.model, self._token())
        return replace(choice, model=choice.model.with_changes(name=f"#{key} {experiment.name}"))

    def _data(self, data: DataChoice, choices: Sequence[Choice], config: EvaluationConfig) -> Data:
        sheet = config.data.sheet
        if isinstance(data, Upload):
            uploads = Uploads(self._workspace)
            return Data.of(uploads.name(data.id), uploads.table(data.id, sheet), config)
        if isinstance(data, Table):
            return Data.of("the rows that were sent", data, config)
        if not (data is None or isinstance(data, Dataset | int)):
            return Data.of(Data.name_of(data), read_table(data, sheet, self._token()), config)
        if given := config.data.model_dump(exclude_defaults=True):
            raise InputError(f"The data is already read, so leave out {listed(f'data.{key}' for key in given)}.")
        if data is None:
            return held_out_by_all([choice.run for choice in choices if choice.run])
        folder = self._workspace.dataset(id_of(data))
        return Data(self._datasets.get(id_of(data)).title, [*folder.examples(), *(folder.validation() or [])])


def _experiment_id(model: ModelChoice) -> int | None:
    if isinstance(model, Experiment):
        return model.id
    return int(str(model)) if not isinstance(model, Path) and str(model).strip().isdecimal() else None
