"""The layout around every page: its zones, the themes and the navigation."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

from h2o_wave import Dialog, FormCard, Layout, ui

from llm_studio.records.users import current_user
from llm_studio.studio.permissions import has_role

from ..card_diff import CardJson, find_inputs
from .html import action, banner, card, html, markup, notice, progress_bar
from .page import BasePage, Cards, Page

_THEMES = [
    ui.theme(name="studio-light", primary="#4f46e5", text="#1b1e2b", card="#ffffff", page="#f7f7fb"),
    ui.theme(name="studio-dark", primary="#8b93ff", text="#e6e8f0", card="#1b1e29", page="#101219"),
]
_NAV_ITEMS = (
    ("home", "Home", "Home"),
    ("datasets", "Datasets", "Database"),
    ("pairs", "Pairs", "Like"),
    ("rules", "Rules", "CheckList"),
    ("experiments", "Experiments", "TestBeaker"),
    ("evaluations", "Evaluations", "Compare"),
    ("aliases", "Aliases", "Tag"),
    ("queue", "Queue", "BulletedList"),
    ("activity", "Activity", "History"),
    ("trash", "Trash", "Delete"),
    ("settings", "Settings", "Settings"),
)
_ROW1, _ROW2 = ui.zone("row1", direction="row"), ui.zone("row2", direction="row")
_ZONES = [ui.zone("top"), _ROW1, ui.zone("middle"), _ROW2, ui.zone("bottom")]
_COLUMNS = [ui.zone("side", size="216px"), ui.zone("main", size="1", zones=_ZONES)]
_ROOT_ZONE = ui.zone("all", size="1", direction="row", zones=_COLUMNS)
_LAYOUT = ui.layout("xs", min_height="100vh", max_width="1560px", zones=[_ROOT_ZONE])
_STANDALONE_LAYOUT = ui.layout("xs", min_height="100vh", max_width="1200px", zones=[ui.zone("main", zones=_ZONES)])
_MENU = '<button class="menu" data-menu aria-expanded="false">Menu</button>'
_SETTING_LINK = re.compile(r'<button class="link setting" (?:disabled )?data-action="setting:([\w.]+)">(.*?)</button>')
_DISABLED = {"disabled": True}
_RESTORED = "What you entered here earlier is back."

RenderedCards = dict[str, CardJson]  # Every card on the screen, by key.


def render_with_navigation(page: Page, is_available: Callable[[str], bool]) -> RenderedCards:
    """`is_available` says whether the user may press the button of some name. Others are disabled."""
    cards = _dump_in_order({"workspace_notice": _workspace_notice(page), **_render_cards(page)})
    theme = page.studio.preferences.theme()
    other = "dark" if theme == "light" else "light"
    is_team, user = page.studio.users.are_several(), current_user()
    items = [item for item in _NAV_ITEMS if is_available(f"#{item[0]}") and (is_team or item[0] != "activity")]
    navigation = ui.nav_card(
        box=ui.box("side", size="1"),
        color="card",
        title="Preference Studio",
        subtitle=f"{user.name} ({user.role})" if is_team else "Teach a model your taste",
        value=f"#{page.nav_item}",
        items=[ui.nav_group("", [ui.nav_item(f"#{name}", label, icon) for name, label, icon in items])],
        secondary_items=[markup(html(_MENU), action(f"Switch to the {other} theme", f"theme:{other}"))],
    )
    cards = {"meta": _meta_card(_LAYOUT, theme, page.title, page.dialog()), "navigation": navigation.dump(), **cards}
    return _finish(page, cards if has_role("admin") else _with_disabled(cards, is_available))


def render_standalone(page: BasePage, theme: str) -> RenderedCards:
    """Renders a page with no navigation."""
    cards = _dump_in_order(_render_cards(page))
    return _finish(page, {"meta": _meta_card(_STANDALONE_LAYOUT, theme, page.title, page.dialog()), **cards})


def _finish(page: BasePage, cards: RenderedCards) -> RenderedCards:
    """Shows each banner after the first as a notice, and a setting that the page cannot lead to as no link."""
    inputs, banners = {field["name"] for _, field in find_inputs(cards)}, count()

    def finish_setting(match: re.Match[str]) -> str:
        return match[0] if page.input_name(match[1]) in inputs or page.can_reveal(match[1]) else f"<b>{match[2]}</b>"

    def finish_markup(content: str) -> str:
        content = re.sub('<div class="banner ', lambda m: '<div class="notice ' if next(banners) else m[0], content)
        return _SETTING_LINK.sub(finish_setting, content)

    return _map_components(cards, "markup", lambda each: each | {"content": finish_markup(each["content"])})


def _render_cards(page: BasePage) -> Cards:
    page_cards = page.render()
    number, message = page.toast
    restored = notice(html("{} &nbsp; {}", _RESTORED, action("Start afresh", "start_afresh")))
    toast = html('<div class="toast" role="status" data-key="{}">{}</div>', number, message)
    focus = html('<div data-key="{}" data-focus="{}"></div>', *page.field_to_focus)
    return {
        "restored": card("top", restored) if page.state.has_restored_values else None,
        "toast": card("top", toast if message else None, focus) if message or page.field_to_focus[0] else None,
        **page_cards,
    }


def _with_disabled(cards: RenderedCards, is_available: Callable[[str], bool]) -> RenderedCards:
    """Returns cards with the unavailable buttons disabled: Wave's own, and those in our markup."""

    def disable_actions(content: str) -> str:
        return re.sub(r'data-action="([^"]*)"', lambda m: m[0] if is_available(m[1]) else f"disabled {m[0]}", content)

    cards = _map_components(cards, "button", lambda each: each if is_available(each["name"]) else each | _DISABLED)
    return _map_components(cards, "markup", lambda each: each | {"content": disable_actions(each["content"])})


def _map_components(node: Any, kind: str, change: Callable[[CardJson], CardJson]) -> Any:
    if isinstance(node, list):
        return [_map_components(child, kind, change) for child in node]
    if not isinstance(node, dict):
        return node
    return {key: change(child) if key == kind else _map_components(child, kind, change) for key, child in node.items()}


def _dump_in_order(cards: Cards) -> RenderedCards:
    dumped = {}
    for order, (key, page_card) in enumerate(cards.items(), 1):
        if page_card is not None:
            box = page_card.box if page_card.box.startswith("{") else ui.box(page_card.box)
            dumped[key] = page_card.dump() | {"box": f'{box[:-1]}, "order": {order}}}'}
    return dumped


def _workspace_notice(page: Page) -> FormCard | None:
    if text := page.studio.notice():
        return card("top", banner(text, action("Dismiss", "dismiss_notice", "button")))
    return None


def render_busy_dialog(theme: str, stage: str, fraction: float | None) -> CardJson:
    """Returns the meta card that shows a progress dialog during a slow action of the owner's."""
    progress = markup(stage, progress_bar(fraction), name="busy")
    dialog = ui.dialog("Working on it", [progress], width="420px", blocking=True)
    return _meta_card(_LAYOUT, theme, stage, dialog)


def _meta_card(layout: Layout, theme: str, title: str, dialog: Dialog | None) -> CardJson:
    title = f"{title} · Preference Studio"
    return ui.meta_card("", title, dialog=dialog, layouts=[layout], themes=_THEMES, theme=f"studio-{theme}").dump()
