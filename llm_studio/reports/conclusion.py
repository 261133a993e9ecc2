"""Draws the conclusion from the answers, judgements and votes in a folder. It writes nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import TypeVar

from llm_studio.data.split import MIN_PROMPTS
from llm_studio.errors import MissingFilesError
from llm_studio.judges.verdicts import read_judgements
from llm_studio.records.answers import AnswerPair, CheckResults, JudgedAnswerPair
from llm_studio.records.results import (
    CHRF_JUDGE,
    AnswerMetrics,
    AnswersReport,
    AnyReport,
    BeforeAfter,
    Conclusion,
    ModelNames,
    Report,
    TaskComparison,
    WinRate,
)
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.reports.breakdowns import baseline_result, group_results
from llm_studio.reports.cautions import judge_cautions, truncation_cautions
from llm_studio.reports.deciding_judge import deciding_result
from llm_studio.reports.harms import find_harms, new_defects, smoke_test_metrics
from llm_studio.reports.scorecard import Scorecard, build_scorecard, rule_harms
from llm_studio.reports.sentences import summary_text
from llm_studio.reports.win_rates import (
    OUTCOMES,
    JudgeResult,
    PromptOutcome,
    chrf_result,
    judge_result,
    votes_result,
    with_missing_as_losses,
)
from llm_studio.settings.answers import JudgeSettings

R = TypeVar("R", Report, AnswersReport)
_UNJUDGED = JudgeResult(WinRate(judge=None), {})


def classify(report: AnyReport) -> Conclusion:
    """Returns the first conclusion that applies."""
    answers = report.answers
    if report.harms:
        return "harmed"
    if report.verdict == "too_few_examples" or (not report.verdict and answers and answers.prompts < MIN_PROMPTS):
        return "too_few_examples"
    if (metrics := report.reward_model) and report.verdict == "better":
        return "better" if metrics.length_is_wanted or metrics.length_controlled_interval[0] > 0.5 else "learnt"
    verdict = answers.verdict if answers and answers.judge_id != CHRF_JUDGE else None
    if verdict == "worse" or (verdict == "better" and not report.is_blocked_by_rules):
        return verdict
    is_closer = any(rate.judge_id == CHRF_JUDGE and rate.verdict == "better" for rate in report.win_rates)
    if is_closer and not (report.smoke_test and report.smoke_test.is_gibberish):
        return "closer"
    if report.verdict == "better":
        return "learnt"
    return report.verdict or "no_evidence"


def with_conclusion(report: R) -> R:
    report = report.with_changes(conclusion=classify(report))
    return report.with_changes(summary=summary_text(report))


def draw_conclusion(folder: ResultsFolder, report: AnyReport) -> tuple[AnyReport, list[JudgedAnswerPair]]:
    """Returns `report` with what the folder's answers show, and each pair of answers with its outcome."""
    pairs, checks, length_is_wanted = folder.generations(), folder.checks(), folder.length_is_wanted()
    if not (pairs and checks):
        raise MissingFilesError(f"The answers are missing from {folder.path}. Restore them, or evaluate again.")
    by_judges, unfinished = [], []
    for judge in folder.judges():
        judgements = read_judgements(folder.judgements_file(judge.id))
        if result := judge_result(pairs, judge, judgements, length_is_wanted=length_is_wanted):
            rate = result.win_rate.with_changes(made_labels_as=_part_in_labels(judge, pairs, checks))
            by_judges.append(_with_missing_as_losses(result._replace(win_rate=rate), checks))
        else:
            unfinished.append(f"{judge.title} has not finished judging, so it does not count yet.")
    others = votes_result(pairs, folder.blind_votes(), length_is_wanted=length_is_wanted), chrf_result(pairs)
    by_votes, by_chrf = (result and _with_missing_as_losses(result, checks) for result in others)
    deciding = deciding_result(by_votes, by_judges, folder.picked_judge()) or by_chrf or _UNJUDGED
    win_rates = [result.win_rate for result in (by_votes, *by_judges, by_chrf) if result]
    about_judges = [*judge_cautions(deciding, win_rates, pairs, length_is_wanted=length_is_wanted), *unfinished]
    subjects = dict.fromkeys(truncation_cautions(pairs, checks), "length") | dict.fromkeys(about_judges, "win_rate")
    kinds = {side: [getattr(prompt, side) for prompt in checks.unanswered] for side in ("start", "tuned")}
    metrics = AnswerMetrics(
        **dict(deciding.win_rate),
        prompts=len(pairs),
        changed=sum(pair.start != pair.tuned for pair in pairs),
        characters=BeforeAfter(before=fmean(len(p.start) for p in pairs), after=fmean(len(p.tuned) for p in pairs)),
        length_is_wanted=length_is_wanted,
    )
    scorecard = build_scorecard(folder, pairs)
    report = report.with_changes(
        answers=metrics,
        win_rates=win_rates,
        harms=[*find_harms(pairs, checks), *rule_harms(scorecard.results, len(pairs), checks.start.name)],
        rules=scorecard.results,
        groups=group_results(pairs, deciding, scorecard),
        baseline=baseline_result(folder, pairs, checks, deciding.win_rate),
        smoke_test=smoke_test_metrics(pairs, checks),
        unanswered={side: Counter(filter(None, kinds[side])) for side in kinds if any(kinds[side])},
        tasks=[TaskComparison(before=a, after=b) for a, b in zip(checks.start.tasks, checks.tuned.tasks, strict=True)],
        cautions=[*checks.cautions, *subjects],
        caution_subjects=subjects,
        names=ModelNames(start=checks.start.name, tuned=checks.tuned.name),
    )
    return with_conclusion(report), list(_with_outcomes(pairs, deciding, checks, scorecard))  # type: ignore[type-var]


def _part_in_labels(judge: JudgeSettings, pairs: Sequence[AnswerPair], checks: CheckResults) -> str | None:
    """Held-out pairs that the judge labelled stand in for the training data of weights whose history is unknown."""
    sources = checks.label_sources
    if judge.made_labels or judge.title in sources.judges or any(pair.labelled_by == judge.title for pair in pairs):
        return "judge"
    return "teacher" if judge.title in sources.teachers else None


def _with_missing_as_losses(result: JudgeResult, checks: CheckResults) -> JudgeResult:
    return result._replace(win_rate=with_missing_as_losses(result.win_rate, len(checks.unanswered)))


def _with_outcomes(
    pairs: Sequence[AnswerPair], deciding: JudgeResult, checks: CheckResults, scorecard: Scorecard
) -> Iterator[JudgedAnswerPair]:
    winners: dict[float | None, str] = {value: winner for winner, value in OUTCOMES.items()}
    for pair, harms, rules in zip(pairs, new_defects(pairs, checks), scorecard.outcomes, strict=True):
        value, reason = deciding.outcomes.get(pair.key, PromptOutcome(0.5 if pair.start == pair.tuned else None))
        yield JudgedAnswerPair(
            **dict(pair), outcome=winners.get(value), reason=reason, harms=sorted(harms), rules=rules
        )
