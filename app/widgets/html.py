"""The pages' markup. Wave does not sanitise, so users' text reaches a page only through `html`, which escapes it.

Plain labels, text boxes and dropdown choices are also safe. `ui.text`, message bars, tooltips and stat cards are not.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import zip_longest
from typing import Any

from h2o_wave import Component, FormCard, ui
from markupsafe import Markup

from llm_studio.records.results import CONCLUSIONS

from .setting_labels import link_settings

MAX_CHARACTERS = 6000
MAX_COLLAPSED = 10  # The most that is collapsed, as a multiple of what is shown.


def html(template: str, *values: Any) -> Markup:
    """Fills in a template, which is always a literal of ours. Values are escaped, unless they are markup already."""
    return Markup(template).format(*values)


def joined(parts: Iterable[Any], separator: str = "") -> Markup:
    return Markup(separator).join(part for part in parts if part)


def markup(*parts: Any, name: str | None = None) -> Component:
    """Wraps markup as a component of a form card."""
    return ui.markup(str(html('<div class="s">{}</div>', joined(parts))), name=name)


def card(zone: str, *items: Component | str | None) -> FormCard:
    """Returns a form card of components and markup. An empty item keeps its index, so that later ones need no patch."""
    filled = (item or ui.markup("", visible=False) for item in items)
    return ui.form_card(box=zone, items=[markup(item) if isinstance(item, str) else item for item in filled])


def button_row(*buttons: Component | None) -> Component | None:
    """Returns a row of the buttons that are not None, or None if there are none."""
    present = [button for button in buttons if button]
    return ui.buttons(present) if present else None


def title(text: Any, subtitle: Any = "") -> Markup:
    return html('<h1 tabindex="-1">{}</h1><p class="muted">{}</p>', text, subtitle)


def heading(text: Any, subtitle: Any = "") -> Markup:
    return html('<h2>{}</h2><p class="muted">{}</p>', text, subtitle)


def muted(text: Any) -> Markup:
    return html('<span class="muted">{}</span>', text)


def small(content: Any) -> Markup:
    return html('<div class="small">{}</div>', content)


def with_caption(content: Any, caption: str) -> Markup:
    return html("{}{}", content, small(muted(caption)))


def timestamp(moment: datetime) -> Markup:
    return nowrap(f"{moment.astimezone():%d %b %H:%M}")


def nowrap(text: Any) -> Markup:
    return html('<span class="nowrap">{}</span>', text)


def text(value: str, *, whole: bool = False) -> Markup:
    """Shows plain text. The rest of a long text is collapsed, and that of a huge one is left out."""
    shown, rest = (value, "") if whole else (value[:MAX_CHARACTERS], value[MAX_CHARACTERS:])
    more = f"… ({len(rest):,} more characters)" if rest else ""
    if 0 < len(rest) <= MAX_COLLAPSED * MAX_CHARACTERS:
        more = details(f"{len(rest):,} more characters", rest)
    return html('<div class="text">{}{}</div>', shown, more)


def text_with_settings(message: str) -> Markup:
    return html('<div class="text">{}</div>', link_settings(message[:MAX_CHARACTERS]))


def link(label: Any, location: str) -> Markup:
    return html('<a href="#{}">{}</a>', location, label)


def action(label: Any, name: str, style: str = "link") -> Markup:
    """Returns a button that calls the page's `on_NAME`. The name `NAME:ARGUMENT` passes an argument."""
    return html('<button class="{}" data-action="{}">{}</button>', style, name, label)


def chip(label: Any, name: str, active: bool = False) -> Markup:
    return html('<button class="chip" aria-pressed="{}" data-action="{}">{}</button>', str(active).lower(), name, label)


def button_link(label: Any, location: str) -> Markup:
    return html('<a class="button" href="#{}">{}</a>', location, label)


def scroll_anchor(key: Any) -> Markup:
    """Returns an anchor that the page scrolls to each time that `key` changes."""
    return html('<div data-reveal data-key="{}"></div>', key)


def key_button(label: str, name: str, keys: dict[str, str]) -> Markup:
    """Returns a button with keyboard shortcuts. `keys` maps each `KeyboardEvent.key` to the symbol to show."""
    symbols = joined(html("<kbd>{}</kbd>", symbol) for symbol in keys.values())
    template = '<button class="key" data-action="{}" data-keys="{}">{} {}</button>'
    return html(template, name, " ".join(keys), label, symbols)


def details(label: str, body: Any) -> Markup:
    return html("<details><summary>{}</summary>{}</details>", label, body)


def snippet(code: str) -> Markup:
    template = '<div class="snippet"><div class="code">{}</div><button class="link" data-copy>Copy</button></div>'
    return html(template, code)


def checkbox(label: str, name: str, checked: bool) -> Markup:
    template = '<button class="check" role="checkbox" aria-label="{}" aria-checked="{}" data-action="{}">{}</button>'
    return html(template, label, str(checked).lower(), name, "✓" if checked else "")


def tag(label: str, tone: str) -> Markup:
    return html('<span class="tag {}">{}</span>', tone, label)


def status_tag(status: str) -> Markup:
    return tag(status.capitalize(), status)


def conclusion_tag(conclusion: str) -> Markup:
    return tag(CONCLUSIONS[conclusion], conclusion)


def notice(message: Any, tone: str = "info") -> Markup:
    """Returns a remark that stands beside what it is about."""
    return html('<div class="notice {}">{}</div>', tone, link_settings(message))


def cautions(messages: Iterable[str]) -> Markup:
    return joined(notice(message, "warning") for message in messages)


def banner(message: Any, remedy: Any, tone: str = "warning") -> Markup:
    """Returns something that the user should act on, with the action. The layout shows at most one on a page."""
    template = '<div class="banner {}"><div>{}</div><div class="remedy">{}</div></div>'
    return html(template, tone, link_settings(message), remedy)


def verdict(label: str, explanation: Any, tone: str) -> Markup:
    return html('<div class="verdict {}"><h2>{}</h2><p>{}</p></div>', tone, label, link_settings(explanation))


def empty_state(headline: str, advice: Any) -> Markup:
    return html('<div class="empty">{}</div>', heading(headline, advice))


def progress_bar(fraction: float | None) -> Markup:
    if fraction is None:
        return html('<div class="bar unknown"><div></div></div>')
    return html('<div class="bar"><div style="width: {:.1%}"></div></div>', fraction)


def stats(figures: Mapping[str, str | int | None]) -> Markup:
    template = '<div><span class="label">{}</span><b>{}</b></div>'
    items = (html(template, label, value) for label, value in figures.items() if value is not None)
    return html('<div class="stats">{}</div>', joined(items))


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], keys: Iterable[Any] = ()) -> Markup:
    """Returns a table. In a live one, `keys` identify the rows, so that a row keeps the focus as others come and go."""
    head = joined(html("<th>{}</th>", cell) for cell in header)
    body = joined(
        html('<tr data-key="{}">{}</tr>', key, joined(html("<td>{}</td>", cell) for cell in row))
        for row, key in zip_longest(rows, keys, fillvalue="")
    )
    return html("<table><tr>{}</tr>{}</table>", head, body)


def stacking_table(header: Sequence[Any], rows: Iterable[Sequence[Any]], labels: Sequence[str] = ()) -> Markup:
    """Returns a table whose cells stack on a narrow screen, each beside its column's label, by default its header."""
    template = '<div class="cell" data-label="{}"><div>{}</div></div>'
    labelled = ([row[0], *map(partial(html, template), (labels or header)[1:], row[1:])] for row in rows)
    return html('<div class="stacking">{}</div>', table(header, labelled))


def wide_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Markup:
    return html('<div class="wide">{}</div>', table(header, rows))


def list_table(header: Sequence[Any], rows: Iterable[Sequence[Any]], keys: Iterable[Any] = ()) -> Markup:
    """Returns a table whose cells need no header, so that they can wrap on a narrow screen."""
    return html('<div class="list">{}</div>', table(header, rows, keys))


def tabs(base: str, labels: dict[str, str], current: str, style: str = "tabs") -> Markup:
    template = '<a aria-current="{}" href="#{}/{}">{}</a>'
    parts = (html(template, "page" if key == current else "false", base, key, label) for key, label in labels.items())
    return html('<div class="{}">{}</div>', style, joined(parts))


def pager(offset: int, page_size: int, total: int) -> Markup:
    if total <= page_size:
        return Markup()
    previous = action("Previous", f"page:{offset - page_size}") if offset else ""
    following = action("Next", f"page:{offset + page_size}") if offset + page_size < total else ""
    position = muted(f"{offset + 1:,} to {min(offset + page_size, total):,} of {total:,}")
    return html("<p>{} &nbsp; {}</p>", position, joined([previous, following]))


def columns(*parts: Any) -> Markup:
    return html('<div class="columns">{}</div>', joined(parts))


def list_item(*parts: Any, key: Any = "") -> Markup:
    return html('<div class="example" data-key="{}">{}</div>', key, joined(parts))
