"""An experiment's Charts tab: its curves, and advice on them."""

from ..formatting import format_bytes, format_duration
from ..widgets.charts import COLOURS, FAINT, ChartSeries, SmoothingMixin, get_last_step, get_points, line_chart
from ..widgets.experiment_page import ExperimentPage
from ..widgets.html import banner, button_link, card, joined, notice, stats
from ..widgets.page import Cards

_NO_STEPS = ("They appear with the first step.", "This run ended before its first step.")
_CHARTS = {
    "loss": ("row1", "Loss", "loss"),
    "accuracy": ("row1", "Reward accuracy", "rewards/accuracies"),
    "margin": ("row1", "Reward margin", "rewards/margins"),
    "chosen": ("row2", "Chosen reward", "rewards/chosen"),
    "rejected": ("row2", "Rejected reward", "rewards/rejected"),
}


class ChartsPage(SmoothingMixin, ExperimentPage):
    tab = "charts"

    def tab_status(self) -> str:
        metadata, progress, experiment = self.run.metadata(), self.run.progress(), self.experiment
        parts = []
        if experiment.status == "finished" and self.run.report():
            results = button_link("See the results", f"experiment/{self.id}/results")
            parts.append(banner("Training has finished.", results, "info"))
        elif experiment.status == "finished":
            parts.append(notice("Finished, with no held-out data to judge it by."))
        if metadata.layout:
            seconds = None if experiment.active else self.run.training_seconds()
            sharded = ", sharded" if metadata.is_sharded else ""
            examples, saved = metadata.used_examples or metadata.train_examples, progress.work_saved
            figures = {
                "Examples": f"{examples:,} + {metadata.held_out_examples:,} held out",
                "Device": f"{metadata.processes} × {str(metadata.device).upper()}, {metadata.precision}{sharded}",
                "Expected memory": format_bytes(metadata.expected_memory) if metadata.expected_memory else None,
                "Tokens per second": f"{progress.tokens_per_second:,.0f}" if progress.tokens_per_second else None,
                "Tokens saved by prefix sharing": None if saved is None else f"{saved:.0%}",
                "Training time": format_duration(seconds) if seconds else None,
            }
            parts.append(stats(figures))
        return joined(parts)

    def render_tab(self) -> Cards:
        curves, x_max = self.studio.results.curves(self.id), get_last_step([self.experiment])
        train, held_out = curves["train"], curves["validation"]

        def series(metric: str) -> list[ChartSeries]:
            raw = get_points(train, metric)
            smoothed = self.smooth(raw)
            return [
                ChartSeries("Each step", FAINT, raw if smoothed != raw else []),
                ChartSeries("Training", COLOURS[0], smoothed),
                ChartSeries("Held-out", COLOURS[1], get_points(held_out, metric)),
            ]

        charts = {key: line_chart(zone, name, series(metric), x_max) for key, (zone, name, metric) in _CHARTS.items()}
        learning_rate = ChartSeries("Training", COLOURS[0], get_points(train, "learning_rate"))
        advice = [notice(text, "warning") for text in self.studio.results.advice(self.id)]
        notes = [notice(text) for text in self.run.metadata().notes]
        waiting = self.empty_tab("No charts", *_NO_STEPS)
        return {
            "advice": card("top", joined(advice)) if advice else None,
            "smoothing": card("top", self.smoothing_chips()) if train else None,
            "waiting": None if train or held_out else card("top", waiting),
            **charts,
            "rate": line_chart("row2", "Learning rate", [learning_rate], x_max),
            "notes": card("bottom", joined(notes)) if notes else None,
        }
