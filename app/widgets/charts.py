"""Line charts and histograms. Their data is always replaced whole, since Wave otherwise renders once a row."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from h2o_wave import Mark, PlotCard, data, ui

from llm_studio.studio.descriptions import Experiment

from ..formatting import AFTER_TRAINING
from .html import chip, joined, muted
from .page import Page

COLOURS = ("#6366f1", "#f59e0b", "#16a34a", "#e5484d", "#06b6d4", "#d946ef", "#84cc16", "#8b90a0")
FAINT = "#6366f150"
_SMOOTHING = {"None": 0.0, "Light": 0.04, "Strong": 0.12}  # The window's radius, as a fraction of the points.
_MIN_POINTS_TO_SMOOTH = 12
Points = list[tuple[float, float]]


class ChartSeries(NamedTuple):
    name: str
    colour: str
    points: Points


class SmoothingMixin(Page):
    smoothing = "Light"

    def on_smoothing(self, name: str) -> None:
        self.smoothing = name if name in _SMOOTHING else self.smoothing

    def smoothing_chips(self) -> str:
        chips = (chip(name, f"smoothing:{name}", name == self.smoothing) for name in _SMOOTHING)
        return joined([muted("Smoothing"), *chips], " ")

    def smooth(self, points: Points) -> Points:
        return moving_average(points, _SMOOTHING[self.smoothing])


def get_points(lines: Sequence[Mapping[str, float]], metric: str) -> Points:
    return [(line["step"], line[metric]) for line in lines if metric in line]


def moving_average(points: Points, fraction: float) -> Points:
    """Smooths with a centred window, so that the line does not lag. The window narrows toward both ends."""
    if not fraction or len(points) < _MIN_POINTS_TO_SMOOTH:
        return points
    values, max_radius = np.array([value for _, value in points]), max(1, round(fraction * len(points)))
    radii = [min(max_radius, index + 1, len(points) - index) for index in range(len(points))]
    means = (values[max(0, index - radius) : index + radius + 1].mean() for index, radius in enumerate(radii))
    return [(step, float(mean)) for (step, _), mean in zip(points, means, strict=True)]


def get_last_step(experiments: Iterable[Experiment]) -> int | None:
    """Returns the last step of the runs that are still training, which the x axis extends to.

    When it changes at their end, each chart is rebuilt. That matters, since one that is still loading drops new data.
    """
    later_phases = ("saving", "verifying", *AFTER_TRAINING)
    training = (run.progress for run in experiments if run.progress.get("phase") not in later_phases)
    return max((progress["steps"] for progress in training if "steps" in progress), default=None)


def line_chart(zone: str, title: str, series: Sequence[ChartSeries], last_step: int | None) -> PlotCard | None:
    """Returns a line chart, or None if no series has a point."""
    lines = [line for line in series if line.points]
    rows = [(step, float(f"{value:.4g}"), line.name) for line in lines for step, value in line.points]
    if not rows:
        return None
    steps, values, _ = zip(*rows, strict=True)
    x_max = 4 if (last_step or max(steps)) < 4 else last_step  # The plot would count the first steps in quarters.
    colours = " ".join(line.colour for line in lines)
    mark = partial(ui.mark, x=_formatted_field("step"), x_scale="linear", x_min=0, x_max=x_max)
    mark = partial(mark, y=_formatted_field("value"), y_nice=True, color="=series", color_range=colours)
    if min(values) == max(values):  # The plot would draw a flat line on its axis.
        padding = abs(values[0]) or 1.0
        mark = partial(mark, y_min=values[0] - padding, y_max=values[0] + padding)
    marks = [mark(type="line")]
    if min(len(line.points) for line in lines) == 1:  # A line of one point is invisible.
        marks.append(mark(type="point", shape="circle", size=2, stroke_color="transparent"))
    return _plot_card(zone, title, "step value series", rows, marks)


def round_chart(zone: str, title: str, rates: Mapping[int, float]) -> PlotCard | None:
    """Returns a chart of the win rates, which are keyed by round. The first model ties with itself."""
    if not rates:
        return None
    rows = [["First model", 50], *([f"Round {number}", round(100 * rate, 1)] for number, rate in rates.items())]
    mark = partial(ui.mark, x="=round", y="=win_rate", y_min=0, y_max=100, color=COLOURS[0])
    marks = [mark(type="line"), mark(type="point", shape="circle", size=4)]
    return _plot_card(zone, title, "round win_rate", rows, marks)


def daily_chart(zone: str, title: str, rows: Sequence[tuple[str, float, str]]) -> PlotCard | None:
    """Returns a bar for each row of a day, a value and a series."""
    colours = " ".join(COLOURS)
    mark = ui.mark(
        type="interval",
        x="=day",
        y=_formatted_field("value"),
        y_min=0,
        color="=series",
        color_range=colours,
        dodge="auto",
    )
    return _plot_card(zone, title, "day value series", list(rows), [mark]) if rows else None


def histogram(zone: str, title: str, values: Sequence[int]) -> PlotCard:
    counts, edges = np.histogram(values, bins=min(24, max(1, len(set(values)))))
    rows = [[*edges[n : n + 2].round(1).tolist(), count] for n, count in enumerate(counts.tolist())]
    mark = ui.mark(type="interval", x1="=from", x2="=to", y=_formatted_field("examples"), y_min=0, color=COLOURS[0])
    return _plot_card(zone, title, "from to examples", rows, [mark])


def _formatted_field(field: str) -> str:
    """Returns a field expression whose ticks read 7.7 and 2,500, and never 7.699999999999999.

    Wave's own short form repeats the first tick for ever. Here the first tag names the field, and prints nothing.
    """
    return "={{of FIELD as}}{{#intl}}FIELD maximum_fraction_digits=10{{/intl}}".replace("FIELD", field)


def _plot_card(zone: str, title: str, fields: str, rows: list[Any], marks: list[Mark]) -> PlotCard:
    box, packed = ui.box(zone, size="1", height="250px"), data(fields, rows=rows, pack=True)
    return ui.plot_card(box=box, title=title, data=packed, plot=ui.plot(marks), animate=False)


def scatter_chart(
    zone: str,
    title: str,
    rows: Sequence[tuple[float | str, float, str]],
    colours: Mapping[str, str],
    scale: str = "linear",
) -> PlotCard | None:
    """Returns a point for each row of an x, a value and a series. An x is a category, or a number on that `scale`."""
    if not rows:
        return None
    ordered = sorted(rows, key=lambda row: list(colours).index(row[2]))  # The plot deals out its colours in this order.
    used = " ".join(colours[series] for series in dict.fromkeys(row[2] for row in ordered))
    x = {"x": "=x"} if isinstance(rows[0][0], str) else {"x": _formatted_field("x"), "x_scale": scale, "x_nice": True}
    point = partial(ui.mark, type="point", shape="circle", size=5, stroke_color="transparent", fill_opacity=0.85)
    mark = point(**x, y=_formatted_field("value"), y_nice=True, color="=series", color_range=used)
    return _plot_card(zone, title, "x value series", ordered, [mark])
