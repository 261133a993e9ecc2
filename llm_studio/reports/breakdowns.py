"""The results for each value of `evaluation.group_by`, and against the starting model with a system prompt."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from llm_studio.judges.verdicts import read_judgements
from llm_studio.records.answers import AnswerPair, CheckResults
from llm_studio.records.results import BaselineResult, GroupResult, WinRate
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.reports.scorecard import Scorecard, with_rates
from llm_studio.reports.win_rates import JudgeResult, against_baseline, chrf_result, judge_result, win_rate_on


def group_results(pairs: Sequence[AnswerPair], deciding: JudgeResult, scorecard: Scorecard) -> list[GroupResult]:
    """Returns the largest group first. Prompts with a blank cell are a group of their own."""
    members = defaultdict(list)
    for index, pair in enumerate(pairs):
        members[pair.group].append(index)
    if members.keys() <= {None}:
        return []
    return [
        GroupResult(
            value=value,
            prompts=len(indices),
            win_rate=win_rate_on([pairs[index] for index in indices], deciding),
            rules=[
                with_rates(rule, [scorecard.outcomes[index][rule.name] for index in indices])
                for rule in scorecard.results
            ],
        )
        for value, indices in sorted(members.items(), key=lambda item: (-len(item[1]), item[0] or ""))
    ]


def baseline_result(
    folder: ResultsFolder, pairs: Sequence[AnswerPair], checks: CheckResults, deciding: WinRate
) -> BaselineResult | None:
    """Compares by the deciding judge. People vote only against the plain start, so chrF stands in for them."""
    if not (rivals := against_baseline(pairs)):
        return None
    result = None
    if judge := next((judge for judge in folder.judges() if judge.id == deciding.judge_id), None):
        judgements = read_judgements(folder.judgements_file(judge.id))
        result = judge_result(rivals, judge, judgements, length_is_wanted=folder.length_is_wanted())
    if result is None or result.win_rate.failure:
        result = chrf_result(rivals)
    return BaselineResult(
        prompts=len(rivals),
        win_rate=result.win_rate if result else None,
        characters=fmean(len(pair.start) for pair in rivals),
        tokens_saved=checks.baseline_tokens,
    )
