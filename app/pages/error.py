"""The page that is shown in place of one that cannot be opened."""

from ..widgets.html import card, empty_state, html, link
from ..widgets.page import Cards, Page, PageContext
from ..widgets.setting_labels import link_settings


class ErrorPage(Page):
    title = "Not available"

    def __init__(self, context: PageContext, message: str) -> None:
        super().__init__(context)
        self.message = message

    def render(self) -> Cards:
        advice = html("{}<br>{}", link_settings(self.message), link("Go to Home", "home"))
        return {"problem": card("top", empty_state("This page cannot be shown", advice))}
