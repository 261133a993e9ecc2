"""What a result's plots show, on the pages and in the HTML report."""

from typing import Literal, NamedTuple

from llm_studio.records.results import CHRF_JUDGE, AnyReport, Report, WinRate
from llm_studio.records.rules import Interval
from llm_studio.records.votes import YOU
from llm_studio.reports import display

_CHANCE = 0.5
CHECK_SYMBOLS = {"passed": ("✓", "better"), "failed": ("✕", "harm"), "not_run": ("–", "tie")}  # With their tones.
_HARM_CHECKS = {
    "loops": "Repetition",
    "empty": "Empty answers",
    "never_ends": "Answers with no EOS",
    "stock": "Mode collapse",
    "no_answer": "Unanswered prompts",
    "neutral_text": "Loss on neutral text",
    "smoke_test": "Smoke test",
    "rule": "Required rules",
}


class IntervalRow(NamedTuple):
    label: str
    value: float | None
    interval: Interval | None
    caption: str = ""

    @property
    def tone(self) -> str:
        low, high = self.interval or (0, 1)
        return "better" if low > _CHANCE else "worse" if high < _CHANCE else "tie"


class Outcome(NamedTuple):
    label: str
    prompts: int
    tone: str


class HarmCheck(NamedTuple):
    name: str
    state: Literal["passed", "failed", "not_run"]
    detail: str = ""


def harm_checks(report: AnyReport) -> list[HarmCheck]:
    """Returns each kind of harm that is looked for. One that could not be looked for never counts as passed."""
    smoke, checks = report.smoke_test, []
    details: dict[str, str | None] = {"neutral_text": None, "smoke_test": None}
    if smoke:
        details["neutral_text"] = f"{smoke.neutral_loss.before:.2f} → {smoke.neutral_loss.after:.2f} nats per token"
        details["smoke_test"] = f"{smoke.right.before:.0f} → {smoke.right.after:.0f} of {smoke.tasks} right"
    if report.chrf_win_rate is None:  # Mode collapse is told from a fitting answer by the chosen one.
        details["stock"] = None
    for kind, name in _HARM_CHECKS.items():
        if messages := [harm.message for harm in report.harms if harm.kind == kind]:
            checks.append(HarmCheck(name, "failed", " ".join(messages)))
        elif kind != "rule":  # A rule that is no harm may still be broken, as the scorecard shows.
            detail = details.get(kind, "")
            checks.append(
                HarmCheck(name, "not_run", "Could not be checked")
                if detail is None
                else HarmCheck(name, "passed", detail)
            )
    return checks


def interval_rows(report: AnyReport) -> list[IntervalRow]:
    """Returns each rate whose value by chance is 50%."""
    rows = [row for rate in report.win_rates for row in _win_rate_rows(rate, report)]
    if report.baseline and (rate := report.baseline.win_rate):
        rows.append(IntervalRow("Against the system prompt", rate.win_rate, rate.win_rate_interval, judged_by(rate)))
    if isinstance(report, Report):
        accuracy = report.reward_accuracy, report.reward_accuracy_interval
        rows.append(IntervalRow("Reward accuracy", *accuracy, f"On {report.examples:,} held-out examples"))
    if metrics := report.reward_model:
        accuracy = metrics.length_controlled_accuracy, metrics.length_controlled_interval
        rows.append(IntervalRow("Length-controlled accuracy", *accuracy))
    return rows


def outcomes(report: AnyReport) -> list[Outcome]:
    """Returns the prompts won, tied and lost by the primary judge, or nothing if none was judged."""
    if not ((rate := report.answers) and rate.judged):
        return []
    labels = display.group_labels(report)
    won, lost = Outcome(labels["tuned"], rate.wins, "better"), Outcome(labels["start"], rate.losses, "worse")
    return [won, Outcome("Tied", rate.ties, "tie"), lost]


def mean_lengths(report: AnyReport) -> dict[str, float]:
    """Returns each model's mean answer length in characters, with the tuned model last."""
    if report.answers is None:
        return {}
    start, tuned = map(display.heading_for, (report.names.start, report.names.tuned))
    baseline = {display.BASELINE_HEADING: report.baseline.characters} if report.baseline else {}
    return {start: report.answers.characters.before, **baseline, tuned: report.answers.characters.after}


def judged_by(rate: WinRate) -> str:
    return {CHRF_JUDGE: "By chrF", YOU: "By blind votes"}.get(str(rate.judge_id), f"Judged by {rate.judge}")


def _win_rate_rows(rate: WinRate, report: AnyReport) -> list[IntervalRow]:
    if rate.judge_id == CHRF_JUDGE:
        return [IntervalRow("chrF win rate", rate.win_rate, rate.win_rate_interval, "Overlap with the chosen answer")]
    rows = [IntervalRow("Win rate", rate.win_rate, rate.win_rate_interval, judged_by(rate))]
    if report.answers and report.answers.judge_id == rate.judge_id and not report.answers.length_is_wanted:
        controlled = rate.length_controlled_win_rate, rate.length_controlled_interval
        rows.append(IntervalRow("Length-controlled win rate", *controlled, "By the same judge"))
    return rows
