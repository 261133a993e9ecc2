"""How answers and rules are labelled and ordered, on the pages and in the HTML report."""

import re
from collections.abc import Sequence

from llm_studio.records.answers import JudgedAnswerPair
from llm_studio.records.results import CHRF_JUDGE, AnyReport
from llm_studio.records.rules import RuleResult

GROUPS = ("harm", "start", "tuned", "tie", "unjudged")
BASELINE_HEADING = "With the system prompt"
BLANK_GROUP = "(blank)"
HARM_LABELS = {"loops": "Repetition", "empty": "Empty", "never_ends": "No EOS", "stock": "Mode collapse"}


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
