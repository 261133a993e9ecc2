"""The page that uploads a file, whose examples go into a dataset's next version."""

from ..widgets.dataset_page import DatasetPage
from ..widgets.fields import table_upload
from ..widgets.html import card, heading, link
from ..widgets.page import Cards

_DESCRIPTION = (
    "Upload the new rows, or the whole of a file that has grown: examples that the dataset has or had are passed over. "
    "Prompts that were held out stay held out, and those that were trained on never become so."
)


class AppendPage(DatasetPage):
    def render(self) -> Cards:
        upload = table_upload("250px")
        more = link("Or have a model write more prompts", f"dataset/{self.dataset.id}/more-prompts")
        return {"header": self.header(), "append": card("top", heading("Append a file", _DESCRIPTION), upload, more)}

    def on_upload(self) -> None:
        self.map_upload(self.state["upload"][0], self.dataset.id)
