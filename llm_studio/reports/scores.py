"""One number for a model's answers that means the same for every objective and beta, to choose among runs by."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from llm_studio.records.answers import JudgedAnswerPair
from llm_studio.records.results import AnyReport, WinRate
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.records.search import Measure, Score
from llm_studio.reports.chrf import chrf
from llm_studio.settings.config import Config


class PairedScores(NamedTuple):
    """The two models' scores on each prompt, from 0 to 1."""

    start: list[float]
    tuned: list[float]


def choose_measure(config: Config) -> Measure:
    if config.judge.kind != "none":
        return "win_rate"
    return "pass_rate" if any(not rule.ask for rule in config.rules) else "chrf"


def score_run(folder: ResultsFolder, config: Config) -> Score | None:
    """Returns None if the answers, or the judge's verdicts, are missing. The config gives the measure."""
    if not ((report := folder.report()) and report.answers):
        return None
    if choose_measure(config) != "win_rate":
        value = fmean(scores) if (scores := score_prompts(folder.answers(), config).tuned) else None
    elif (rate := find_win_rate(report, config)) and not report.answers.length_is_wanted:
        value = min(rate.win_rate or 0, rate.length_controlled_win_rate or 0)  # Else a search would find mere length.
    else:
        value = rate.win_rate if rate else None
    if value is None:
        return None
    return Score(value=value, is_harmed=bool(report.harms), breaks_rules=report.is_blocked_by_rules)


def find_win_rate(report: AnyReport, config: Config) -> WinRate | None:
    rates = (rate for rate in report.win_rates if rate.judge_id == config.judge.id and rate.win_rate is not None)
    return next(rates, None)


def score_prompts(answers: Sequence[JudgedAnswerPair], config: Config) -> PairedScores:
    """Returns the share of the rules that each answer passes, or its chrF against the chosen answer."""

    def score(answer: JudgedAnswerPair, side: str) -> float:
        if not names:
            return chrf(getattr(answer, side), answer.chosen or "") / 100
        return fmean(name in answer.rules and getattr(answer.rules[name], side) is True for name in names)

    names = [rule.name for rule in config.rules if not rule.ask]
    scored = [answer for answer in answers if names or answer.chosen is not None]
    return PairedScores(*([score(answer, side) for answer in scored] for side in ("start", "tuned")))
