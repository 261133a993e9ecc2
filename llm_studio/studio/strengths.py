"""A LoRA run at other strengths. Each is an experiment of its own, to chat with, serve and export as any other."""

import builtins
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from llm_studio.errors import InputError
from llm_studio.export.scaled_run import require_scalable, write_scaled_run
from llm_studio.jobs import processes
from llm_studio.jobs.dispatcher import NOT_ENDED
from llm_studio.judges.checks import check_judge, check_rules
from llm_studio.records.record import FrozenStruct
from llm_studio.records.results import Conclusion
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.search import Measure, Score
from llm_studio.records.specs import ResourceRequest, StrengthSpec
from llm_studio.reports.scores import choose_measure, score_run
from llm_studio.settings.answers import JudgeSettings
from llm_studio.store.tables import ACTIVE_STATUSES, ExperimentRow, JobRow, get_row
from llm_studio.studio.descriptions import Experiment
from llm_studio.studio.permissions import require_allowed_endpoint
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.wording import comma_list

DEFAULT_STRENGTHS = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5)
_MAX_AT_ONCE = 12


class StrengthResult(FrozenStruct):
    strength: float
    experiment_id: int
    status: str
    measure: Measure
    score: Score | None = None
    conclusion: Conclusion | None = None
    harms: list[str] = []
    kl: float | None = None


class Strengths(StudioResource):
    def start(self, experiment_id: int, strengths: Sequence[float] = DEFAULT_STRENGTHS) -> builtins.list[Experiment]:
        """Queue the adapter at each strength that has not been tried, and return an experiment for every one given."""
        self.check(experiment_id, strengths)
        source, judge = self._workspace.run(experiment_id), self._judge(experiment_id)
        ids = {result.strength: result.experiment_id for result in self.results(experiment_id)}
        missing = [strength for strength in dict.fromkeys(strengths) if strength not in ids]
        with self._workspace.write_with_folders() as (session, created):
            if (row := get_row(session, ExperimentRow, experiment_id)).job.status in ACTIVE_STATUSES:
                raise InputError(NOT_ENDED)
            for strength in missing:
                ids[strength] = new_id = self._workspace.new_id(session, ExperimentRow)
                (run := self._workspace.run_folder(new_id)).path.mkdir()
                created.append(run.path)
                config = write_scaled_run(source, run, strength, judge, self._workspace.home)
                spec = StrengthSpec(strength=strength, needs=ResourceRequest(config.hardware.device))
                job = self._queue.add(session, self._workspace.new_id(session, JobRow), spec, run.path, new_id)
                self._workspace.add_experiment(session, new_id, config, row.dataset_id, job, source_id=experiment_id)
        if missing:
            self._log(
                f"tried experiment #{experiment_id} at strength {comma_list(missing)}", f"experiment/{experiment_id}"
            )
        self._supervisor.ensure_running()
        return [self._studio.experiments.get(ids[strength]) for strength in strengths]

    def list(self, experiment_id: int) -> builtins.list[dict[str, Any]]:
        """Returns each `strength` that was tried, lowest first, with its `experiment_id`, `score`, `harms` and `kl`."""
        return [result.to_dict() for result in self.results(experiment_id)]

    def check(self, experiment_id: int, strengths: Sequence[float]) -> builtins.list[str]:
        """Refuses what cannot work, and returns what the user must know before it starts."""
        if not 1 <= len(strengths) <= _MAX_AT_ONCE:
            raise InputError(f"Give 1 to {_MAX_AT_ONCE} strengths, such as 0.5.")
        if self._studio.experiments.get(experiment_id).active:
            raise InputError(NOT_ENDED)
        run, judge, home = self._workspace.run(experiment_id), self._judge(experiment_id), self._workspace.home
        for strength in strengths:
            require_scalable(run, strength, processes.build_environment(self._workspace))
        require_allowed_endpoint(judge.url, home)
        return check_judge(judge, self._hub_token(), home) + check_rules(run.latest_rules(), judge)

    def results(self, experiment_id: int) -> builtins.list[StrengthResult]:
        """Returns those that are of the run's present weights, and were asked of its present judge and rules."""
        source, results = self._studio.experiments.get(experiment_id), {}
        criteria = self._judge(experiment_id).id, self._workspace.run(experiment_id).latest_rules()
        for experiment in reversed(self._studio.experiments.select(ExperimentRow.source_id == experiment_id)):
            with suppress(InputError):  # One whose files are missing can be tried again.
                config = RunFolder(experiment.folder).config()
                is_current = source.ended_at and source.ended_at <= experiment.created_at
                if is_current and (config.judge.id, config.rules) == criteria:
                    result = _describe(experiment)
                    results[result.strength] = result
        return [results[strength] for strength in sorted(results)]

    def _judge(self, experiment_id: int) -> JudgeSettings:
        run = self._workspace.run(experiment_id)
        return run.deciding_judge() or next(iter(run.own_judges()), JudgeSettings())


def find_best(results: Sequence[StrengthResult]) -> StrengthResult | None:
    """Returns the best that is not harmed, and of equals the one that is nearest to the start."""
    sound = {result.strength: result.score for result in results if result.score and not result.score.is_harmed}
    best = max(sound, key=lambda strength: sound[strength].for_ranking, default=None)
    return next((result for result in results if result.strength == best), None)


def _describe(experiment: Experiment) -> StrengthResult:
    run = RunFolder(experiment.folder)
    config, strength = run.config(), run.metadata().strength or 1
    result = StrengthResult(
        strength=strength, experiment_id=experiment.id, status=experiment.status, measure=choose_measure(config)
    )
    if experiment.status != "finished" or (report := run.report()) is None:
        return result
    harms = [harm.message for harm in report.harms]
    return result.with_changes(score=score_run(run, config), conclusion=report.conclusion, harms=harms, kl=report.kl)
