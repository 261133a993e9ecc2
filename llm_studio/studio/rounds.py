"""Experiments that go on from one another, each on pairs of its own answers, and how they fare by round."""

from contextlib import suppress

from sqlalchemy import ColumnElement, select

from llm_studio.errors import InputError
from llm_studio.records.facts import RunFacts
from llm_studio.records.record import Value
from llm_studio.records.results import Conclusion
from llm_studio.records.specs import RoundMark
from llm_studio.store.tables import ExperimentRow
from llm_studio.store.workspace import Workspace
from llm_studio.studio.evaluation_queue import EvaluationQueue
from llm_studio.studio.pairs_queue import PairsQueue


class Round(Value):
    """The figures are against the first round's starting model, by the last round's judge. They come last."""

    round: int
    experiment_id: int
    evaluation_id: int | None = None
    judge: str | None = None
    win_rate: float | None = None
    win_rate_interval: tuple[float, float] | None = None
    length_controlled_win_rate: float | None = None
    conclusion: Conclusion | None = None


class Rounds:
    def __init__(self, workspace: Workspace, pairs: PairsQueue, evaluations: EvaluationQueue) -> None:
        self._workspace, self._pairs, self._evaluations = workspace, pairs, evaluations

    def of(self, experiment_id: int) -> list[Round]:
        """Where several went on from it, those that led to the latest."""
        later = self._facts(ExperimentRow.id > experiment_id)
        last = max(
            (key for key, facts in later.items() if experiment_id in facts.earlier_rounds), default=experiment_id
        )
        rounds = self._pairs.rounds_up_to(last)
        return self.up_to(last if experiment_id in rounds else experiment_id)

    def up_to(self, experiment_id: int) -> list[Round]:
        rounds, judge = self._pairs.rounds_up_to(experiment_id), self._workspace.run(experiment_id).config().judge
        marks = {spec.round: key for key, spec in reversed(self._evaluations.specs().items())}
        evaluations = {key: marks.get(RoundMark(experiment=key, first=rounds[0], judge=judge.id)) for key in rounds}
        return [self._round(number, key, evaluations[key], judge.id) for number, key in enumerate(rounds, 1)]

    def trained_after(self, pairs_id: int) -> int | None:
        candidates = self._facts(ExperimentRow.dataset_id.in_(self._pairs.folder(pairs_id).datasets()))
        return next((key for key, facts in candidates.items() if facts.pairs_job == pairs_id), None)

    def _round(self, number: int, experiment_id: int, evaluation_id: int | None, judge_id: str) -> Round:
        found = Round(round=number, experiment_id=experiment_id, evaluation_id=evaluation_id)
        report = self._evaluations.folder(evaluation_id).report() if evaluation_id else None
        if not report or not (rate := next((each for each in report.win_rates if each.judge_id == judge_id), None)):
            return found
        figures = rate.model_dump(include=set(Round.model_fields))
        return found.with_changes(**figures, conclusion=report.conclusion)

    def _facts(self, condition: ColumnElement[bool]) -> dict[int, RunFacts]:
        with self._workspace.read() as session:
            keys = session.scalars(select(ExperimentRow.id).where(condition)).all()
        facts = {}
        for key in keys:
            with suppress(InputError):  # A damaged run is no round.
                facts[key] = self._workspace.run_folder(key).facts()
        return facts
