"""An experiment's curves, and advice on them."""

from typing import Any

from ..parts.charts import line_chart
from ..parts.experiment_page import ExperimentPage
from ..parts.html import (
    card,
    joined,
    notice,
)
from ..parts.page import Cards


class ChartsPage(ExperimentPage):
    tab = "charts"

    def body(self) -> Cards:
        curves = self.studio.results.curves(self.id)
        train, held_out = curves["train"], curves["validation"]

        def both(metric: str) -> dict[str, Any]:
            return {"Training": (train, metric), "Held-out": (held_out, metric)}

        advice = [notice(text, "warning") for text in self.studio.results.advice(self.id)]
        notes = [notice(text) for text in self.run.facts().notes]
        waiting = self.nothing("No charts", "They appear with the first step.", "This run ended before its first step.")
        return {
            "advice": card("top", joined(advice)) if advice else None,
            "waiting": None if train or held_out else card("top", waiting),
            "loss": line_chart("row1", "Loss", both("loss")),
            "accuracy": line_chart("row1", "Chosen reward is higher", both("rewards/accuracies")),
            "margin": line_chart("row1", "Reward margin", both("rewards/margins")),
            "chosen": line_chart("row2", "Chosen reward", both("rewards/chosen")),
            "rejected": line_chart("row2", "Rejected reward", both("rewards/rejected")),
            "rate": line_chart("row2", "Learning rate", {"Training": (train, "learning_rate")}),
            "notes": card("bottom", joined(notes)) if notes else None,
        }
