"""Draws performance.png from the tables of performance.md, so that each figure is written once."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PAGE = Path(__file__).with_name("performance.md")
COLORS = ("#1f5fa8", "#9aa5b1", "#52606d")


def read_table(first_header: str) -> list[dict[str, str]]:
    block = next(each for each in PAGE.read_text("utf-8").split("\n\n") if each.startswith(f"| {first_header} |"))
    header, _, *rows = (
        [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in block.splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def draw_bars(axes: Axes, title: str, first_header: str, columns: tuple[str, ...]) -> None:
    rows, height = read_table(first_header), 0.8 / len(columns)
    for index, (column, color) in enumerate(zip(columns, COLORS, strict=False)):
        values = [float(row[column] or 0) for row in rows]
        bars = axes.barh(np.arange(len(rows)) + index * height, values, height, color=color, label=column)
        axes.bar_label(bars, [row[column] or "not run" for row in rows], padding=3, fontsize=9)
    axes.set_yticks(np.arange(len(rows)) + (0.8 - height) / 2, [row[first_header] for row in rows])
    axes.set(title=title, xticks=[], xmargin=0.15)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=len(columns))


if __name__ == "__main__":
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    training, generation = figure.subplots(1, 2)
    draw_bars(training, "DPO in fp32, pairs a second", "Workload", ("Ours", "Plain loop", "TRL"))
    draw_bars(generation, "Generation, tokens a second", "Engine", ("fp32", "bf16"))
    figure.savefig(PAGE.with_name("images") / "performance.png", dpi=110)
