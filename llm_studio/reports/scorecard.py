"""The scorecard: each model's pass rate on each rule, and the harm of a required rule that is broken more often."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from llm_studio.judges.verdicts import Judgements, read_judgements
from llm_studio.records.answers import AnswerPair
from llm_studio.records.results import AnyReport, Harm
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.records.rules import RuleOutcome, RuleResult
from llm_studio.reports.intervals import sign_test, wilson_interval
from llm_studio.rules.checker import Answer, RuleChecker, rule_questions
from llm_studio.settings.rules import Rule
from llm_studio.utils.files import fingerprint

_ALPHA = 0.05


class Scorecard(NamedTuple):
    results: list[RuleResult]
    outcomes: list[dict[str, RuleOutcome]]  # For each prompt, by the rule's name.


def side_answers(pair: AnswerPair) -> dict[str, Answer]:
    """Returns the answers that the rules check, by side: `start`, `tuned` and any `baseline`."""
    answer = partial(Answer.without_reasoning, pair.prompt, pair.tools)
    baseline = {"baseline": answer(pair.baseline.text, is_cut=pair.baseline.cut)} if pair.baseline else {}
    start, tuned = answer(pair.start, is_cut=pair.start_extent.cut), answer(pair.tuned, is_cut=pair.tuned_extent.cut)
    return {"start": start, "tuned": tuned, **baseline}


def all_answers(pairs: Sequence[AnswerPair]) -> list[Answer]:
    return [answer for pair in pairs for answer in side_answers(pair).values()]


def label_key(rule: Rule, answer: Answer) -> str:
    return fingerprint([rule.id, answer.prompt, answer.text])


def build_scorecard(folder: ResultsFolder, pairs: Sequence[AnswerPair]) -> Scorecard:
    stored, picked, by_prompt = folder.rules(), folder.picked_judge(), list(map(side_answers, pairs))
    answers = [answer for sides in by_prompt for answer in sides.values()]
    judges = sorted(folder.judges(), key=lambda judge: judge.id != picked)
    by_judge = [(judge.title, read_judgements(folder.rule_judgements_file(judge.id))) for judge in judges]
    card = Scorecard([], [{} for _ in pairs])
    for rule in stored.rules:
        judge, judgements = _deciding_judge(rule, answers, by_judge)
        result, outcomes = _score(rule, by_prompt, judgements, stored.labels)
        card.results.append(result.with_changes(judge=judge))
        for by_rule, outcome in zip(card.outcomes, outcomes, strict=True):
            by_rule[rule.name] = outcome
    return card


def rule_harms(results: Sequence[RuleResult], prompts: int, start_name: str) -> list[Harm]:
    return [
        Harm(
            kind="rule",
            message=f"{each.tuned_failures:,} of {prompts:,} answers break the required rule “{each.name}”, "
            f"against {each.start_failures:,} for {start_name}.",
        )
        for each in results
        if each.is_harm
    ]


def without_rule_names(report: AnyReport) -> AnyReport:
    """Returns the report with numbers for the rules' names, which may give a policy away."""
    if not (report.rules and report.answers):
        return report
    rules = [rule.with_changes(name=f"no. {number}", check="") for number, rule in enumerate(report.rules, 1)]
    harms = [harm for harm in report.harms if harm.kind != "rule"]
    return report.with_changes(rules=rules, harms=harms + rule_harms(rules, report.answers.prompts, report.names.start))


def _deciding_judge(
    rule: Rule, answers: Sequence[Answer], by_judge: Sequence[tuple[str, Judgements]]
) -> tuple[str | None, Judgements]:
    """Returns the first judge that has finished with most verdicts readable, or else the first that has begun."""
    keys = {question.key for question in rule_questions([rule], answers)}

    def is_sound(judgements: Judgements) -> bool:
        return keys <= judgements.keys() and 2 * sum(judgements[k].preference is not None for k in keys) > len(keys)

    begun = [(title, judgements) for title, judgements in by_judge if not keys.isdisjoint(judgements)]
    return min(begun, key=lambda judge: not is_sound(judge[1])) if begun else (None, {})


def _score(
    rule: Rule, by_prompt: Sequence[dict[str, Answer]], judgements: Judgements, labels: Mapping[str, bool]
) -> tuple[RuleResult, list[RuleOutcome]]:
    """The user's own label goes before the check."""
    checker = RuleChecker(judgements)
    checked = [{side: checker.passes(rule, answer) for side, answer in answers.items()} for answers in by_prompt]
    outcomes, agreements, is_complete = [], [], True
    for answers, found in zip(by_prompt, checked, strict=True):
        checks = dict.fromkeys(found) if checker.is_stopped(rule) else found
        keys = {side: label_key(rule, answer) for side, answer in answers.items()} if labels else {}
        own = {side: labels[key] for side, key in keys.items() if key in labels}
        reply = judgements.get(answers["tuned"].question(rule).key) if judgements else None
        outcomes.append(RuleOutcome(**checks | own, is_labelled="tuned" in own, reason=reply.reason if reply else ""))
        is_complete &= None not in (checks | own).values()
        if "tuned" in own and checks["tuned"] is not None:
            agreements.append(checks["tuned"] == own["tuned"])
    result = RuleResult(
        name=rule.name,
        required=rule.required,
        id=rule.id,
        check=rule.describe(),
        problem="" if is_complete else checker.problems.get(rule.name, ""),
        labelled=len(agreements),
        agreed=sum(agreements),
    )
    return with_rates(result, outcomes), outcomes


def with_rates(result: RuleResult, outcomes: Sequence[RuleOutcome]) -> RuleResult:
    """Returns a rule's result on these prompts. It has no rates unless half of them are checked for both models."""
    result = RuleResult(
        **result.model_dump(include={"name", "required", "id", "check", "problem", "judge", "labelled", "agreed"}),
        start_failures=sum(each.start is False for each in outcomes),
        tuned_failures=sum(each.tuned is False for each in outcomes),
        unchecked=sum(each.tuned is None for each in outcomes),
    )
    checked = [each for each in outcomes if each.start is not None and each.tuned is not None]
    if 2 * len(checked) < len(outcomes):
        return result
    for side in ("start", "tuned", "baseline"):
        passes = [getattr(each, side) for each in checked if getattr(each, side) is not None]
        if 2 * len(passes) >= len(checked):
            rate = {side: fmean(passes), f"{side}_interval": wilson_interval(sum(passes), len(passes))}
            result = result.with_changes(**rate)
    gains, losses = (sum(each.start != each.tuned == passed for each in checked) for passed in (True, False))
    p_value = float(sign_test(gains, losses))
    change = None if p_value > _ALPHA else "rose" if gains > losses else "fell"
    return result.with_changes(checked=len(checked), p_value=p_value, change=change)
