"""Small plots in markup: intervals against the 50% line, a stacked bar, and bars of lengths."""

from collections.abc import Mapping, Sequence

from llm_studio.reports.figures import IntervalRow, Outcome
from llm_studio.reports.sentences import percent_range

from .html import html, joined, muted, nowrap, with_caption

_AXIS = '<span class="muted small">{}</span><div class="axis"><span>0%</span><span>50%</span><span>100%</span></div>'
_MARK = (
    '<div class="interval {}" role="img" aria-label="{}">'
    '<i style="left: {:.1%}; right: {:.1%}"></i><b style="left: {:.1%}"></b></div>'
)


def interval_plot(rows: Sequence[IntervalRow], measure: str) -> str:
    """Returns a point and its 95% interval for each row. One that includes 50% is grey."""
    lines = (html("<div>{}</div>{}", with_caption(row.label, row.caption), _interval_mark(row)) for row in rows)
    return html('<div class="intervals">{}{}</div>', joined(lines), html(_AXIS, measure))


def stacked_bar(parts: Sequence[Outcome]) -> str:
    """Returns one bar of the parts, over its legend."""
    segments = (html('<b class="{}" style="flex: {}"></b>', tone, count) for _, count, tone in parts if count)
    legend = (html('<span class="{}">{} <b>{:,}</b></span>', tone, label, count) for label, count, tone in parts)
    return html('<div class="stacked">{}</div><div class="legend">{}</div>', joined(segments), joined(legend))


def length_bars(lengths: Mapping[str, float]) -> str:
    """The last bar is highlighted."""
    template = '<div>{}</div><div class="rate {}"><b style="width: {:.1%}"></b></div><b>{:,.0f}</b>'
    longest = max(*lengths.values(), 1)
    bars = (
        html(template, name, "tuned" if name == list(lengths)[-1] else "tie", length / longest, length)
        for name, length in lengths.items()
    )
    return html('<div class="lengths">{}</div>', joined(bars))


def _interval_mark(row: IntervalRow) -> str:
    if row.value is None or row.interval is None:
        return html("<div></div>{}", muted("No result"))
    (low, high), figures = row.interval, percent_range(row.value, row.interval)
    return html(_MARK, row.tone, figures, low, 1 - high, row.value) + nowrap(figures)
