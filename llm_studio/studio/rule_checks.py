"""Rules checked before training: on a few sample answers, and on a dataset's chosen ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from llm_studio.data import dataset_queries
from llm_studio.data.examples import Example
from llm_studio.errors import InputError
from llm_studio.judges.checks import check_judge
from llm_studio.judges.verdicts import Judgements, read_judgements
from llm_studio.records.answers import Judgement, RuleQuestion
from llm_studio.records.rule_check_folder import RuleCheckFolder
from llm_studio.records.specs import ResourceRequest, RuleCheckSpec
from llm_studio.rules.checker import Answer, RuleChecker, rule_questions
from llm_studio.rules.examples import ExampleMatcher, ExampleMatches, example_answers
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.loading import RulesSource, load_judge_settings, load_rules
from llm_studio.settings.rules import Rule
from llm_studio.store.tables import JobRow
from llm_studio.studio.descriptions import Dataset, Job
from llm_studio.studio.permissions import require_allowed_endpoint
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import fingerprint
from llm_studio.utils.wording import pluralize


class RuleAudit(NamedTuple):
    rule: Rule
    matches: ExampleMatches  # The examples whose chosen answer breaks it.
    problem: str  # Why some could not be checked.


class PlannedQuestions(NamedTuple):
    judge: JudgeSettings
    questions: list[RuleQuestion]

    @property
    def warnings(self) -> list[str]:
        sent = f"the rules' questions with each prompt and answer, in up to {pluralize(len(self.questions), 'request')}"
        return [] if self.judge.is_local else [f"{self.judge.model} at {self.judge.url} will be sent {sent}."]


class RuleChecks(StudioResource):
    """A rule that asks an LLM is unchecked until `ask` has ended. A verdict then holds wherever its answer stands."""

    def try_on(self, rules: RulesSource, answers: Sequence[str], prompt: str = "") -> list[dict[str, Any]]:
        """Returns each rule's `name`, whether each answer `passes` (None: not checked), and any `problem`."""
        loaded = load_rules(rules)
        checker, results = self.checker(loaded), []
        for rule in loaded:
            passes = [checker.passes(rule, answer) for answer in _sample_answers(answers, prompt)]
            results.append({"name": rule.name, "passes": passes, "problem": checker.problems.get(rule.name, "")})
        return results

    def audit(self, dataset_id: int, rules: RulesSource) -> list[dict[str, Any]]:
        """Returns for each rule the `keys` and `rows` of the examples whose chosen answer breaks it."""
        return [
            {
                "name": rule.name,
                "keys": found.keys,
                "rows": found.rows,
                "unchecked": found.unchecked,
                "problem": problem,
            }
            for rule, found, problem in self.audit_dataset(dataset_id, load_rules(rules))
        ]

    def fix(self, dataset_id: int, rules: RulesSource, name: str, *, flip: bool = False) -> Dataset:
        """Makes a new version without the examples that break the named rule. `flip` flips those that a flip mends."""
        audits = {each.rule.name: each.matches for each in self.audit_dataset(dataset_id, load_rules(rules))}
        if not (name in audits and audits[name].keys):
            raise InputError(f"No chosen answer is known to break a rule named '{name[:100]}'.")
        drop, flipped = audits[name].edits(flip=flip)
        return self._studio.datasets.edit(dataset_id, drop=drop, flip=flipped)

    def ask(self, judge: Mapping[str, Any], rules: RulesSource, answers: int | Sequence[str], prompt: str = "") -> Job:
        """Queue an LLM to answer the rules' questions, about the dataset with this id or about some answers."""
        return self._studio.jobs.get(self.submit(self.plan(judge, rules, answers, prompt)))

    def plan(
        self, judge: Mapping[str, Any], rules: RulesSource, answers: int | Sequence[str], prompt: str = ""
    ) -> PlannedQuestions:
        if not (settings := load_judge_settings(judge)).is_llm:
            raise InputError("Only an LLM can answer a rule's question. Give a judge of the kind endpoint or model.")
        require_allowed_endpoint(settings.url, self._workspace.home)
        check_judge(settings, self._hub_token())
        if isinstance(answers, int):  # A rejected answer is checked too, since a flip would choose it.
            checked = [side for example in self._examples(answers) for side in example_answers(example) if side]
        else:
            checked = _sample_answers(answers, prompt)
        known = {key for key, each in self.judgements(settings).items() if each.preference is not None}
        questions = {each.key: each for each in rule_questions(load_rules(rules), checked) if each.key not in known}
        if not questions:
            raise InputError("There is nothing new to ask: it takes a rule with a question, and an unchecked answer.")
        return PlannedQuestions(settings, list(questions.values()))

    def submit(self, planned: PlannedQuestions) -> int:
        judge, questions = planned
        needs = ResourceRequest.for_models([], judge, "auto")
        spec = RuleCheckSpec(judge=judge, questions_hash=fingerprint([each.key for each in questions]), needs=needs)

        def write_questions(path: Path) -> None:
            RuleQuestion.write_jsonl(RuleCheckFolder(path).questions_file, questions)

        return self._dispatcher.start(spec, None, write_questions).id

    def audit_dataset(self, dataset_id: int, rules: Sequence[Rule]) -> list[RuleAudit]:
        matcher = ExampleMatcher(rules, checker := self.checker(rules))
        found = matcher.find(self._examples(dataset_id), list(map(matcher.breaks, rules)))
        audits = []
        for rule, each in zip(rules, found, strict=True):
            is_stopped = checker.is_stopped(rule)
            matches = ExampleMatches(unchecked=self._studio.datasets.get(dataset_id).examples) if is_stopped else each
            audits.append(RuleAudit(rule, matches, checker.problems[rule.name] if matches.unchecked else ""))
        return audits

    def checker(self, rules: Sequence[Rule]) -> RuleChecker:
        return RuleChecker(self.judgements() if any(rule.ask for rule in rules) else None)

    def judgements(self, judge: JudgeSettings | None = None) -> Judgements:
        """Returns the latest verdict on each question, by one judge or by any."""
        merged: dict[str, Judgement] = {}
        for job_id, spec in reversed(self._dispatcher.specs(RuleCheckSpec).items()):
            if judge is None or judge.id == spec.judge.id:
                path = RuleCheckFolder(self._workspace.folder(JobRow, job_id)).judgements_file
                merged |= {
                    k: new for k, new in read_judgements(path).items() if new.preference is not None or k not in merged
                }
        return merged

    def last_judge(self) -> JudgeSettings | None:
        return next((spec.judge for spec in self._dispatcher.specs(RuleCheckSpec).values()), None)

    def _examples(self, dataset_id: int) -> Iterator[Example]:
        return (entry.example for entry in dataset_queries.iter_examples(self._workspace.dataset(dataset_id)))


def _sample_answers(texts: Iterable[str], prompt: str) -> list[Answer]:
    answer = partial(Answer.without_reasoning, [{"role": "user", "content": prompt}] if prompt else [], [])
    return list(map(answer, texts))
