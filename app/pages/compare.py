"""Several experiments together: a leaderboard, overlaid charts and the settings that differ."""

from typing import Any

from h2o_wave import ui

from llm_studio.evaluation.measures import accuracy_text, change_text
from llm_studio.evaluation.ranking import ranked, winner
from llm_studio.evaluation.sentences import percent_range
from llm_studio.records.results import CLOSENESS, CONCLUSIONS, AnyReport, Report

from ..parts.charts import COLOURS, line_chart
from ..parts.html import card, heading, html, joined, link, muted, notice, nowrap, table, tag, title
from ..parts.jobs import job_progress
from ..parts.page import Cards, Context, Page
from ..phrases import winner_text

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
                title(
                    "Compare",
                    "Ranges are 95% intervals. Runs whose intervals overlap widely may differ by chance alone.",
                ),
                joined(notice(warning, "warning") for warning in warnings),
                self._winner(comparison["winner"]) if comparison["comparable"] else None,
                *map(_stored_board, comparison["boards"]),
            ),
            "fair": None if comparison["comparable"] else self._on_common_prompts(),
            **charts,
            "differences": card(
                "bottom",
                heading("Settings that differ"),
                html('<div class="wide">{}</div>', table(header, rows))
                if comparison["differences"]
                else muted("None."),
            ),
        }

    def on_evaluate(self) -> None:
        queue = self.studio.evaluation_queue
        proposals = queue.plan_group(self.ids)

        def start() -> None:
            for proposal in proposals:
                queue.add(proposal)

        self.start_after(list(dict.fromkeys(w for each in proposals for w in each.planned.warnings)), start)

    def _winner(self, key: int | None) -> Any:
        if key is None or any(self.studio.experiments.get(each).active for each in self.ids):
            return None
        return notice(winner_text(key, self.studio.experiments.get(key).name))

    def _on_common_prompts(self) -> Any:
        """The latest evaluation of each of these runs together."""
        queue, group = self.studio.evaluation_queue, sorted(self.ids)
        jobs = [self.studio.jobs.get(key) for key, spec in reversed(queue.specs().items()) if spec.group == group]
        latest = {job.experiment_id: job for job in jobs if job.experiment_id}
        names = {
            key: link(self.studio.experiments.get(key).name, f"evaluation/{job.id}") for key, job in latest.items()
        }
        reports = {key: report for key, job in latest.items() if (report := queue.folder(job.id).report())}
        waiting = [html("<p>{}</p>{}", names[key], job_progress(latest[key])) for key in latest if key not in reports]
        about = f"Each run against the starting model of #{group[0]}, on held-out prompts that none of them trained on."
        button = ui.button("evaluate", "Evaluate them again" if latest else "Evaluate them", primary=not latest)
        return card(
            "top",
            heading("A fair comparison", about),
            self._winner(winner(reports)) if not waiting else None,
            _board(reports, names) if reports else None,
            joined(waiting),
            None if any(job.active for job in jobs) else ui.buttons([button]),
        )


def _stored_board(entries: list[dict[str, Any]]) -> Any:
    names = {entry["id"]: link(entry["name"], f"experiment/{entry['id']}") for entry in entries}
    return _board({entry["id"]: Report.model_validate(entry) for entry in entries}, names)


def _board(reports: dict[int, AnyReport], names: dict[int, Any]) -> Any:
    def row(key: int) -> list[Any]:
        report, rate = reports[key], reports[key].answers
        judge = "" if not rate else "by closeness to the chosen" if rate.judge_id == CLOSENESS else f"by {rate.judge}"
        share = percent_range(rate.win_rate, rate.win_rate_interval) if rate else ""
        ranking = report.ranking_accuracy if isinstance(report, Report) else None
        return [
            html("{} {}", muted(f"#{key}"), names[key]),
            tag(CONCLUSIONS[report.conclusion], report.conclusion),
            html('{}<div class="small">{}</div>', nowrap(share), muted(judge)) if share else "",
            nowrap(accuracy_text(report)) if isinstance(report, Report) else "",
            nowrap(change_text(ranking, ".0%")) if ranking else "",
        ]

    header = ["Experiment", "Conclusion", "Win rate", "Reward accuracy", "Model's own ranking"]
    return html('<div class="even">{}</div>', table(header, map(row, ranked(reports))))
