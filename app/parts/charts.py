"""Line charts and histograms. Their data is always replaced whole: Wave redraws once a row otherwise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from h2o_wave import data, ui

COLOURS = ("#6366f1", "#f59e0b", "#16a34a", "#e5484d", "#06b6d4", "#d946ef", "#84cc16", "#8b90a0")
Lines = Sequence[Mapping[str, float]]


def line_chart(zone: str, title: str, series: Mapping[str, tuple[Lines, str]]) -> Any:
    """`series` gives each name its lines and its metric. None when there is nothing to draw."""
    rows = [
        [line["step"], float(f"{line[metric]:.5g}"), name]
        for name, (lines, metric) in series.items()
        for line in lines
        if metric in line
    ]
    if not rows:
        return None
    drawn = {row[2] for row in rows}
    palette = " ".join(colour for name, colour in zip(series, COLOURS, strict=False) if name in drawn)
    shared: dict[str, Any] = {
        "x": "=step",
        "y": "=value",
        "color": "=series",
        "color_range": palette,
        "x_scale": "linear",
    }
    shared |= _axes([row[0] for row in rows], [row[1] for row in rows])
    marks = [ui.mark(type="line", **shared)]
    if len(rows) < 30:  # A line of one point is invisible.
        marks.append(ui.mark(type="point", shape="circle", size=3, stroke_color="transparent", **shared))
    return _chart(zone, title, "step value series", rows, marks)


def round_chart(zone: str, title: str, rates: Mapping[int, float]) -> Any:
    """`rates` are by round. The first model ties with itself."""
    if not rates:
        return None
    rows = [["First model", 50], *([f"Round {number}", round(100 * rate, 1)] for number, rate in rates.items())]
    shared: dict[str, Any] = {"x": "=round", "y_min": 0, "y_max": 100}
    marks = [
        ui.mark(type="line", y="=win_rate", color=COLOURS[0], **shared),
        ui.mark(type="point", y="=win_rate", color=COLOURS[0], shape="circle", size=4, **shared),
    ]
    return _chart(zone, title, "round win_rate", rows, marks)


def _axes(steps: list[Any], values: list[Any]) -> dict[str, Any]:
    """Left to itself, the plot counts the first steps in quarters, and draws a flat line on its axis."""
    axes: dict[str, Any] = {"x_min": 0, "x_max": 4 if max(steps) < 4 else None, "y_nice": True}
    if min(values) == max(values):
        room = abs(values[0]) or 1.0
        axes |= {"y_min": values[0] - room, "y_max": values[0] + room}
    return axes


def histogram(zone: str, title: str, values: Sequence[int]) -> Any:
    counts, edges = np.histogram(values, bins=min(24, max(1, len(set(values)))))
    rows = [[*edges[n : n + 2].round(1).tolist(), count] for n, count in enumerate(counts.tolist())]
    mark = ui.mark(type="interval", x1="=from", x2="=to", y="=examples", y_min=0, color=COLOURS[0])
    return _chart(zone, title, "from to examples", rows, [mark])


def _chart(zone: str, title: str, fields: str, rows: list[Any], marks: list[Any]) -> Any:
    box = ui.box(zone, size="1", height="250px")
    return ui.plot_card(
        box=box, title=title, data=data(fields, rows=rows, pack=True), plot=ui.plot(marks), animate=False
    )
