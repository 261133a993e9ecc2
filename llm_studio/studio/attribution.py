"""The training examples that probably taught a run a habit, or to break a rule, and the run without them."""

from typing import Literal

from llm_studio.data.run_history import iter_training_examples
from llm_studio.errors import InputError, NotFoundError
from llm_studio.reports.habits import find_sources
from llm_studio.rules.examples import ExampleMatcher, ExampleMatches
from llm_studio.studio.descriptions import Experiment
from llm_studio.studio.resource import StudioResource

Behaviour = Literal["habit", "rule"]


class Attribution(StudioResource):
    """`kind` is `habit`, with its phrase as the `name`, or `rule`. Both are as in the run's report."""

    def rows(self, experiment_id: int, kind: Behaviour, name: str) -> dict[str, object]:
        """Returns the examples' `keys` and `rows`, with first those in which only the preferred answer has it."""
        found = self.find(experiment_id, kind, name)
        return {"keys": found.keys, "rows": found.rows, "unchecked": found.unchecked}

    def rerun(self, experiment_id: int, kind: Behaviour, name: str, *, flip: bool = False) -> Experiment:
        """Queue the run again, on a new version without those examples. `flip` flips those that a flip mends."""
        if not (found := self.find(experiment_id, kind, name)).keys:
            raise InputError("No training example is known to have taught that.")
        experiments, (drop, flipped) = self._studio.experiments, found.edits(flip=flip)
        dataset = self._studio.datasets.edit(experiments.get(experiment_id).dataset_id, drop=drop, flip=flipped)
        return experiments.submit(experiments.config(experiment_id), dataset.id)

    def find(self, experiment_id: int, kind: Behaviour, name: str) -> ExampleMatches:
        run = self._workspace.run(experiment_id)
        rules, report = run.latest_rules(), run.report()
        habits = [each for each in (report.habits if report else []) if kind == "habit" and each.phrase == name]
        named = [rule for rule in rules if kind == "rule" and rule.name == name]
        if not (habits or named):
            raise NotFoundError(f"Experiment {experiment_id} has no {kind} '{name[:100]}'.")
        if (examples := iter_training_examples(run)) is None:
            raise InputError(f"The data of experiment {experiment_id} is gone or has changed. Restore it.")
        checker = self._studio.rule_checks.checker(rules)
        if habits:
            return find_sources(habits, examples, rules, checker)[0]
        matcher = ExampleMatcher(rules, checker)
        (found,) = matcher.find(examples, [matcher.breaks(named[0])])
        if checker.is_stopped(named[0]):
            raise InputError(f"The rule “{name}” could not be checked. {checker.problems[name]}")
        return found
