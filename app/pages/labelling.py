"""The page on which a user labels pairs."""

from llm_studio.studio.votes import Labeller, LinkTarget, own_labeller

from ..widgets.html import link
from ..widgets.labelling_page import LabellingPage
from ..widgets.page import Page, PageContext


class OwnerLabellingPage(LabellingPage, Page):
    nav_item = "pairs"

    def __init__(self, context: PageContext, kind: str, target_id: str) -> None:
        super().__init__(context)
        self.get_labeller = lambda: Labeller(
            self.studio.votes, LinkTarget(kind=kind, id=int(target_id)), own_labeller()
        )
        self.back_link = link("Back to the pairs", f"{kind}/{target_id}")
