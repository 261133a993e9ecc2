"""A judge's judgements of a prompt's matchups -> their winners."""

from collections import defaultdict
from collections.abc import Mapping

from llm_studio.pairing.sifting import Sifted, comparison_of
from llm_studio.records.answers import Comparison, Judgement
from llm_studio.records.pairs import SPARE, TIE, Matchup
from llm_studio.records.pairs_folder import PairsPlan

_ROUNDING = 0.002  # Preferences this near a half are ties.


def to_judge(sifted: Sifted) -> list[Comparison]:
    """Each matchup, in both orders."""
    comparisons = (comparison_of(sifted.prompt, matchup) for matchup in sifted.matchups)
    return [each for comparison in comparisons for each in (comparison, comparison.swapped())]


def ranked(sifted: Sifted, plan: PairsPlan, judgements: Mapping[str, Judgement]) -> list[Matchup]:
    """For a prompt whose matchups have all been judged."""
    matchups = []
    for matchup in sifted.matchups:
        comparison = comparison_of(sifted.prompt, matchup)
        forward, backward = (judgements[each.key].preference for each in (comparison, comparison.swapped()))
        matchups.append(_judged(matchup.with_changes(judge=plan.config.judge.title), forward, backward))
    if plan.method != "candidates" or plan.config.pairs.every_pair:
        return matchups
    widest = _best_against_worst(matchups)
    return [e.with_changes(winner=None, aside=SPARE) if e.winner and e is not widest else e for e in matchups]


def _judged(matchup: Matchup, forward: float | None, backward: float | None) -> Matchup:
    """`backward` is the preference for the second side, when that was shown first."""
    if forward is None or backward is None:
        return matchup.with_changes(winner=None, aside="unreadable")
    first, second = matchup.answers
    shares = (forward, 1 - backward)
    verdicts = {TIE if abs(share - 0.5) < _ROUNDING else first if share > 0.5 else second for share in shares}
    matchup = matchup.with_changes(lean=sum(shares) / 2)
    if len(verdicts) > 1:
        return matchup.with_changes(winner=None, aside="flipped")
    if (verdict := verdicts.pop()) == TIE:
        return matchup.with_changes(winner=None, aside=TIE)
    if matchup.winner not in (None, verdict):
        return matchup.with_changes(winner=None, aside="overruled")
    return matchup.with_changes(winner=verdict)


def _best_against_worst(matchups: list[Matchup]) -> Matchup | None:
    """An answer stands as high as its leads over the others add up to. The pair must have been decided itself."""
    standing: dict[str, float] = defaultdict(float)
    for matchup in matchups:
        first, second = matchup.answers
        lead = 0.0 if matchup.lean is None else matchup.lean - 0.5
        standing[first] += lead
        standing[second] -= lead

    def gap(matchup: Matchup) -> float:
        return sum(standing[side] if side == matchup.winner else -standing[side] for side in matchup.answers)

    return max((each for each in matchups if each.winner), key=gap, default=None)
