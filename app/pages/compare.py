"""Several experiments together: a leaderboard, overlaid charts and the settings that differ."""

from typing import Any

from llm_studio.evaluation.measures import accuracy_text, change_text
from llm_studio.records.results import Report

from ..parts.charts import COLOURS, line_chart
from ..parts.html import card, heading, html, joined, link, muted, notice, nowrap, table, tag, title
from ..parts.page import Cards, Context, Page
from ..phrases import VERDICTS

_CHARTS = (
    ("row1", "Training loss", "train", "loss"),
    ("row1", "Held-out loss", "validation", "loss"),
    (
        "row2",
        "Chosen reward is higher on held-out data, by each objective's own reward",
        "validation",
        "rewards/accuracies",
    ),
    ("row2", "Held-out loss on chosen answers (NLL)", "validation", "nll_loss"),
)


class ComparePage(Page):
    place, title, refresh = "experiments", "Compare", 2.0

    def __init__(self, context: Context, keys: str) -> None:
        super().__init__(context)
        self.ids = list(dict.fromkeys(map(int, keys.split(","))))

    def cards(self) -> Cards:
        comparison = self.studio.results.compare(self.ids)
        warnings = comparison["warnings"]
        if "objective.name" in comparison["differences"]:
            warnings.append(
                "Losses of different objectives are on different scales. The leaderboard measures all alike."
            )
        if len(self.ids) > len(COLOURS):
            warnings.append(f"The charts show the first {len(COLOURS)} runs.")
        curves = {f"#{key}": self.studio.results.curves(key, 200) for key in self.ids[: len(COLOURS)]}
        charts = {
            f"overlay_{place}": line_chart(zone, name, {run: (lines[split], metric) for run, lines in curves.items()})
            for place, (zone, name, split, metric) in enumerate(_CHARTS)
        }
        rows = (
            [key, *("–" if value is None else str(value) for value in values)]
            for key, values in comparison["differences"].items()
        )
        header = ["Setting", *(link(f"#{key}", f"experiment/{key}") for key in self.ids)]
        return {
            "leaderboard": card(
                "top",
                title("Compare", "Runs whose intervals overlap widely may differ by chance alone."),
                joined(notice(warning, "warning") for warning in warnings),
                *map(_board, comparison["boards"]),
            ),
            **charts,
            "differences": card(
                "bottom",
                heading("Settings that differ"),
                html('<div class="wide">{}</div>', table(header, rows))
                if comparison["differences"]
                else muted("None."),
            ),
        }


def _board(entries: list[dict[str, Any]]) -> Any:
    def row(entry: dict[str, Any]) -> list[Any]:
        report = Report.model_validate(entry)
        ranking = report.ranking_accuracy
        return [
            html("{} {}", muted(f"#{entry['id']}"), link(entry["name"], f"experiment/{entry['id']}")),
            tag(VERDICTS[report.verdict], report.verdict),
            nowrap(accuracy_text(report)),
            nowrap(change_text(ranking, ".0%")) if ranking else "",
            f"{report.examples:,}",
        ]

    header = ["Experiment", "Verdict", "Reward accuracy (95% interval)", "Model's own ranking", "Held out"]
    return html('<div class="even">{}</div>', table(header, map(row, entries)))
