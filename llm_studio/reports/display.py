"""How answers, rules and harms are labelled and ordered, on the pages and in the HTML report."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from llm_studio.records.answers import JudgedAnswerPair
from llm_studio.records.results import CHRF_JUDGE, AnyReport
from llm_studio.records.rules import RuleResult

GROUPS = ("harm", "start", "tuned", "tie", "unjudged")
BASELINE_HEADING = "With the system prompt"
BLANK_GROUP = "(blank)"
HARM_LABELS = {"loops": "Repetition", "empty": "Empty", "never_ends": "No EOS", "stock": "Mode collapse"}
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
            checks.append(HarmCheck(name, "not_run") if detail is None else HarmCheck(name, "passed", detail))
    return checks


def group_labels(report: AnyReport) -> dict[str, str]:
    by_chrf = report.answers is not None and report.answers.judge_id == CHRF_JUDGE
    lost, won = ("Lower chrF", "Higher chrF") if by_chrf else ("Lost", "Won")
    return dict(zip(GROUPS, ("New defect", lost, won, "Tie", "Not judged"), strict=True))


def groups_of(line: JudgedAnswerPair) -> list[str]:
    outcome = line.outcome or "unjudged"
    return ["harm", outcome] if line.harms else [outcome]


def worst_first(lines: Sequence[JudgedAnswerPair]) -> list[JudgedAnswerPair]:
    return sorted(lines, key=lambda line: (not line.harms, not broken_rules(line), GROUPS.index(groups_of(line)[0])))


def broken_rules(line: JudgedAnswerPair) -> list[str]:
    return [name for name, outcome in line.rules.items() if outcome.tuned is False]


def win_rate_heading(report: AnyReport) -> str:
    return "chrF win rate" if report.answers and report.answers.judge_id == CHRF_JUDGE else "Win rate"


def rule_notes(rule: RuleResult, prompts: int) -> list[str]:
    """Returns what a reader must know to trust a rule's rates."""
    notes = [f"Checked on {rule.checked:,} of {prompts:,} prompts." if 0 < rule.checked < prompts else "", rule.problem]
    if rule.judge:
        notes.append(f"Checked by {rule.judge}.")
    if rule.labelled:
        notes.append(f"The check agrees with {rule.agreed:,} of your {rule.labelled:,} labels, and yours count.")
    return [note for note in notes if note]


def rule_status(rule: RuleResult) -> tuple[str, str]:
    """Returns a few words on a rule's result, and their tone."""
    if rule.required and rule.tuned_failures:
        return "Broken", "harm"
    if rule.blocks or not rule.checked:
        return "Not checked", "no_evidence"
    if rule.change:
        return ("Improved", "better") if rule.change == "rose" else ("Worse", "harm")
    return ("No clear change", "tie") if rule.tuned_failures or rule.unchecked else ("Kept", "better")


def heading_for(name: str) -> str:
    """Returns a column heading for a model's name: 'the tuned model' becomes 'Tuned model'."""
    return re.sub(r"^the (.)", lambda match: match[1].upper(), name)
