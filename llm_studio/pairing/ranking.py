"""Applies a judge's verdicts and the rules to a prompt's candidate pairs, and picks the best against the worst."""

from collections import defaultdict

from llm_studio.judges.verdicts import Judgements, PairwiseVerdict, pairwise_verdict
from llm_studio.pairing.candidates import PromptCandidates
from llm_studio.records.pairs import SPARE, CandidatePair
from llm_studio.records.pairs_folder import PairsPlan
from llm_studio.records.votes import TIE
from llm_studio.rules.checker import RuleChecker
from llm_studio.settings.rules import Rule

RuleChecks = dict[str, dict[str, bool | None]]  # By side, and then by the rule's name.


def rank_pairs(
    candidates: PromptCandidates, plan: PairsPlan, judgements: Judgements, checker: RuleChecker
) -> list[CandidatePair]:
    """Returns the pairs of a fully judged prompt, each with its winner or the reason to discard it."""
    config, pairs = plan.config, candidates.pairs
    if config.judge.kind != "none":
        pairs = [
            _with_verdict(pair.with_changes(judge=config.judge.title), pairwise_verdict(comparison, judgements))
            for pair, comparison in zip(pairs, candidates.comparisons(), strict=True)
        ]
    scores = _judge_scores(pairs)
    if config.rules:
        checks = {
            side: {rule.name: checker.passes(rule, answer) for rule in config.rules}
            for side, answer in candidates.answers().items()
        }
        pairs = [_with_rules(pair, checks, plan) for pair in pairs]
        for side, passes in checks.items():  # The judge's margins only break ties between equal counts of rules.
            scores[side] += len(pairs) * sum(map(bool, passes.values()))
    if plan.method != "candidates" or config.pairs.every_pair:
        return pairs
    best = _best_against_worst(pairs, scores)
    return [_discarded(pair, SPARE) if pair.winner and pair is not best else pair for pair in pairs]


def _with_rules(pair: CandidatePair, checks: RuleChecks, plan: PairsPlan) -> CandidatePair:
    """The answer that breaks fewer rules wins. Between equals, the judge's verdict stands."""
    required = [rule for rule in plan.config.rules if rule.required]
    barred = [side for side in pair.answers if not all(checks[side][rule.name] for rule in required)]
    pair, (first, second) = pair.with_changes(barred=barred), pair.answers
    better = _keeps_more_rules(first, second, checks, plan.config.rules)
    if plan.method != "candidates":  # The first side is meant to be chosen, and the rules can only veto it.
        if first in barred:
            return _discarded(pair, "breaks_rule")
        return _discarded(pair, "overruled") if better == second else pair
    if better and better != pair.winner:
        pair = pair.with_changes(winner=better, discard_reason=None, is_by_rules=True)
    elif not (better or pair.judge):
        pair = _discarded(pair, TIE)
    return _discarded(pair, "breaks_rule") if pair.winner in barred or pair.is_wholly_barred else pair


def _keeps_more_rules(first: str, second: str, checks: RuleChecks, rules: list[Rule]) -> str | None:
    """Compares by the required rules, and then by the others. One that is unchecked on either side does not count."""
    for is_required in (True, False):
        results = [
            (checks[first][rule.name], checks[second][rule.name]) for rule in rules if rule.required == is_required
        ]
        if lead := results.count((True, False)) - results.count((False, True)):
            return first if lead > 0 else second
    return None


def _with_verdict(pair: CandidatePair, verdict: PairwiseVerdict) -> CandidatePair:
    """Sets the winner if the judge agrees in both orders, which is stricter than the mean that a win rate takes."""
    pair = pair.with_changes(preference=verdict.preference)
    if verdict.outcome is None:
        return _discarded(pair, "unreadable")
    if verdict.flips_with_order:
        return _discarded(pair, "flipped")
    if verdict.outcome == 0.5:
        return _discarded(pair, TIE)
    first, second = pair.answers
    winner = first if verdict.outcome == 1 else second
    return pair.with_changes(winner=winner) if pair.winner in (None, winner) else _discarded(pair, "overruled")


def _discarded(pair: CandidatePair, reason: str) -> CandidatePair:
    return pair.with_changes(winner=None, discard_reason=reason)


def _judge_scores(pairs: list[CandidatePair]) -> dict[str, float]:
    """Scores each answer by the sum of its margins."""
    scores: dict[str, float] = defaultdict(float)
    for pair in pairs:
        first, second = pair.answers
        margin = 0.0 if pair.preference is None else pair.preference - 0.5
        scores[first] += margin
        scores[second] -= margin
    return scores


def _best_against_worst(pairs: list[CandidatePair], scores: dict[str, float]) -> CandidatePair | None:
    """Returns the decided pair whose scores differ most."""

    def gap(pair: CandidatePair) -> float:
        return sum(scores[side] if side == pair.winner else -scores[side] for side in pair.answers)

    return max((pair for pair in pairs if pair.winner), key=gap, default=None)
