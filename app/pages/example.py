"""The page that shows one example in full, to correct or delete it."""

from h2o_wave import Component, ui

from llm_studio.data import dataset_queries
from llm_studio.data.corrections import with_text
from llm_studio.data.examples import Message
from llm_studio.data.parts import row_origin
from llm_studio.errors import NotFoundError

from ..widgets.dataset_page import DatasetPage
from ..widgets.html import button_row, card, heading, html, link, muted
from ..widgets.messages import example_view, rows_label
from ..widgets.page import BasePage, Cards, PageContext

_TITLES = {"chosen": "Chosen answer", "rejected": "Rejected answer", "completion": "Answer"}


class ExamplePage(DatasetPage):
    tab = "conversations"

    def __init__(self, context: PageContext, dataset_id: str, example_key: str) -> None:
        super().__init__(context, dataset_id)
        self.key = bytes.fromhex(example_key).decode(errors="replace")
        if not (found := dataset_queries.get_examples(self.version, {self.key})):
            raise NotFoundError("This version of the dataset has no such example.")
        self.example = found[self.key].example
        self.record = self.example.to_dict()
        self.state |= {name: _message_text(message) for name, message in self._get_messages().items()}

    def follow(self, previous: BasePage) -> None:
        if isinstance(previous, DatasetPage):
            self.opened_from = previous.opened_from if isinstance(previous, ExamplePage) else previous

    def render(self) -> Cards:
        back = link("All conversations", f"dataset/{self.dataset.id}/conversations")
        body = self._editor() if self.state.get("is_editing") else self._viewer(back)
        return {"header": self.header(), "example": card("top", *body)}

    def on_edit(self) -> None:
        self.state["is_editing"] = True

    def on_cancel(self) -> None:
        self.state.reset()

    def on_save(self) -> None:
        # A browser's text box turns CRLF into LF, so an untouched text may come back with its line ends changed.
        edited = {
            name: message
            if self.get_text(name) in (_message_text(message), _message_text(message).replace("\r\n", "\n"))
            else with_text(message, self.get_text(name))
            for name, message in self._get_messages().items()
        }
        change = {"prompt": [message for name, message in edited.items() if name.startswith("prompt.")]}
        change |= {name: [edited[name]] for name in _TITLES if name in edited}
        self._open_in_version(self.studio.datasets.edit(self.dataset.id, change={self.key: change}).id)
        self.state.reset()

    def on_flip(self) -> None:
        self._open_in_version(self.studio.datasets.edit(self.dataset.id, flip=[self.key]).id)

    def on_delete(self) -> None:
        def delete() -> None:
            self.redirect = f"dataset/{self.studio.datasets.edit(self.dataset.id, drop=[self.key]).id}/conversations"

        question = f"Delete the example of {rows_label(self.example.rows).lower()}?"
        self.confirm(question, "A new version is made without it, and this one stays.", "Delete", delete)

    def _open_in_version(self, dataset_id: int) -> None:
        self.redirect = f"dataset/{dataset_id}/example/{self.key.encode().hex()}"

    def _get_messages(self) -> dict[str, Message]:
        """Returns the example's messages, by the names of their text boxes."""
        prompt = {f"prompt.{index}": message for index, message in enumerate(self.example.prompt)}
        return prompt | {name: self.record[name][0] for name in _TITLES if name in self.record}

    def _viewer(self, back: str) -> list[Component | str | None]:
        flip = {"pairs": "Swap the answers", "labelled": "Flip the label"}.get(self.dataset.kind)
        flip_button = ui.button("flip", flip) if flip else None
        buttons = button_row(ui.button("edit", "Edit", primary=True), flip_button, ui.button("delete", "Delete"))
        caption = html("{} &nbsp; {}", muted(row_origin(self.parts, self.example.rows[0])), back)
        return [buttons, html('<div class="whole">{}</div>', example_view(self.example, caption, whole=True))]

    def _editor(self) -> list[Component | str | None]:
        boxes = []
        for name, message in self._get_messages().items():
            lines = sum(1 + len(line) // 130 for line in _message_text(message).split("\n"))
            label, height = _TITLES.get(name, message["role"].capitalize()), f"{min(320, 40 + 19 * lines)}px"
            boxes.append(self.textbox(name, label, multiline=True, height=height))
        hint = "Saving makes a new version. Images, tool calls and reasoning in a field of its own stay as they are."
        buttons = [ui.button("save", "Save as a new version", primary=True), ui.button("cancel", "Cancel")]
        return [heading("Edit the example", hint), *boxes, ui.buttons(buttons)]


def _message_text(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
