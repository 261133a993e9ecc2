"""The next run to suggest, for one whose answers did not improve, that was harmed, or had too few held-out examples."""

from typing import NamedTuple

from pydantic import JsonValue

from llm_studio.data.split import MIN_PROMPTS, fraction_for_a_conclusion
from llm_studio.records.results import Report
from llm_studio.settings.config import Config
from llm_studio.utils.wording import format_exact


class NextRun(NamedTuple):
    why: str
    action: str
    changes: dict[str, JsonValue]  # To the run's settings, by dotted key.


def suggest_next_run(report: Report, config: Config) -> NextRun | None:
    objective = config.objective
    if report.harms and all(harm.kind == "rule" for harm in report.harms):
        return None  # The data taught that, and no setting mends it.
    if not objective.has_nll_loss and [harm.kind for harm in report.harms] == ["stock"]:
        return _suggest_nll_objective(report, objective.label, "That can end in mode collapse.")
    if report.conclusion == "harmed":
        rate = float(f"{config.learning_rate / 5:.2g}")
        why = "Most harms come from steps that are too large, or too many of them."
        return NextRun(why, f"Train again at a learning rate of {format_exact(rate)}", {"training.learning_rate": rate})
    if report.conclusion == "too_few_examples":
        return _hold_out_more(report, config)
    if report.conclusion != "learnt" or report.answers is None:
        return None
    if objective.has_nll_loss:
        why = "The chosen answers became more likely, but not yet likely enough to be what the model writes."
        steps, epochs = config.training.max_steps, config.training.epochs
        key, length = ("training.max_steps", steps) if steps else ("training.epochs", epochs)
        return NextRun(why, "Train again, three times as long", {key: 3 * length})
    return _suggest_nll_objective(
        report, objective.label, "If the model never wrote such answers, what it writes hardly gains."
    )


def _hold_out_more(report: Report, config: Config) -> NextRun | None:
    """Returns None if a larger validation fraction would not help, or too little would be left to train on."""
    if config.data.validation or config.data.validation_sheet or not 0 < report.prompts < MIN_PROMPTS:
        return None
    if not (fraction := fraction_for_a_conclusion(report.prompts, config.data.validation_fraction)):
        return None
    why = "There is enough data to hold out more of it."
    return NextRun(why, f"Train again with {fraction:.0%} held out", {"data.validation_fraction": fraction})


def _suggest_nll_objective(report: Report, objective: str, effect: str) -> NextRun:
    name = "cpo" if report.kind == "pairs" else "sft"
    why = (
        f"{objective} can score well by making the worse answers less likely. {effect} "
        f"{name.upper()} imitates the better answers directly."
    )
    return NextRun(
        why, f"Train again with {name.upper()}", {"objective": {"name": name}, "training.learning_rate": None}
    )
