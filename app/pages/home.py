"""The home page. It asks a new user what data they have, and shows a returning one where their work stands."""

from h2o_wave import Component, FormCard, ui

from llm_studio.errors import InputError

from ..widgets.fields import table_upload
from ..widgets.html import action, card, heading, html, joined, link, list_item, muted, table, title
from ..widgets.overview import overview_cards
from ..widgets.page import Cards, Page, PageContext, mapping_location

_PROMPT = "My soup is too salty."
_GOOD_ANSWER = "Add a little water, and taste again."
# Each kind of data that a user may have: its name, its description, what is done with it, and a sample row.
_DATA_KINDS = {
    "pairs": (
        "Good and bad answers",
        "Pairs, rankings, scores or thumbs.",
        "You check the columns, and train.",
        {"prompt": _PROMPT, "chosen": _GOOD_ANSWER, "rejected": "Cook better next time."},
    ),
    "answers": (
        "Good answers",
        "Replies or chats that show what you want.",
        "Train on them as they are, or against the model's own answers.",
        {"prompt": _PROMPT, "answer": _GOOD_ANSWER},
    ),
    "prompts": (
        "Only prompts",
        "The questions that people ask.",
        "Models write the answers, and you or a judge choose among them.",
        {"prompt": _PROMPT},
    ),
}
_FILE_FORMATS = "CSV, TSV, Excel, ods, JSON, JSON Lines or Parquet; gzipped, or zipped with its images."
_TAGLINE = "Bring what you have. Train on this machine, read whether the answers got better, and take the model away."
_EXAMPLE = "Take 300 model-written pairs that prefer a warm, useful reply to a dismissive one."


class HomePage(Page):
    title, poll_seconds = "Home", 2.0

    def __init__(self, context: PageContext, only_adding: str | None) -> None:
        super().__init__(context)
        self.is_only_adding = bool(only_adding)
        self.nav_item, self.state["have"] = "datasets" if only_adding else "home", "pairs"
        self.state.transient.add("have")

    def sync_with_state(self) -> None:
        if self.get_text("lines"):
            self.state["have"] = "prompts"

    def render(self) -> Cards:
        overview = {} if self.is_only_adding else overview_cards(self.studio)
        if overview:
            header = heading("Add data", "What do you have?")
        elif self.is_only_adding:
            header = title("Add data", "What do you have?")
        else:
            welcome = title("Teach a language model what people prefer", _TAGLINE)
            header = html('<div class="hero">{}</div>{}', welcome, heading("What do you have?"))
        *_, next_steps, row = _DATA_KINDS[self.get_text("have")]
        sample_table = table(list(row), [list(row.values())])
        sample = html('<div class="sample">{}</div><p>{}</p>', sample_table, muted(next_steps))
        paste: list[Component | str] = [
            heading("Or paste your prompts", "One a line."),
            self.textbox("lines", placeholder=_PROMPT, multiline=True, height="230px"),
            ui.buttons([ui.button("paste", "Use these prompts", primary=True)]),
        ]
        other_sources: list[Component | str] = [
            heading("No data yet?", _EXAMPLE),
            ui.buttons([ui.button("example", "Use the example", primary=not overview)]),
            html("<br>{}", heading("From the Hugging Face Hub", "Import a dataset by its name.")),
            self.textbox("hub", placeholder="owner/name"),
            ui.buttons([ui.button("hub_go", "Import")]),
        ]
        tiles = html('<div class="tiles">{}</div>', joined(map(self._tile, _DATA_KINDS)))
        return {
            "unfinished": self._unfinished_card(),
            **overview,
            "welcome": card("middle", header, tiles),
            "bring": card("row2", heading("Upload your table", _FILE_FORMATS), sample, table_upload("220px")),
            "prompts": card("row2", *paste) if self.get_text("have") == "prompts" else None,
            "others": card("row2", *other_sources),
        }

    def on_have(self, kind: str) -> None:
        if kind in _DATA_KINDS:
            self.state["have"] = kind

    def on_upload(self) -> None:
        self.map_upload(self.state["upload"][0])

    def on_paste(self) -> None:
        self.redirect = f"dataset/{self.studio.uploads.save_lines(self.get_text('lines')).id}/make-pairs"
        self.state.mark_submitted("lines")

    def on_example(self) -> None:
        self.redirect = f"new/{self.studio.datasets.add_example().id}"

    def on_hub_go(self) -> None:
        if not self.get_text("hub").strip():
            raise InputError("Type the dataset's name first, as owner/name.")
        self.map_upload(self.studio.uploads.from_hub(self.get_text("hub")))
        self.state.mark_submitted("hub")

    def on_drop_upload(self, upload_id: str) -> None:
        self.studio.uploads.mark_finished(upload_id)

    def _unfinished_card(self) -> FormCard | None:
        uploads = self.studio.uploads
        items = [
            list_item(
                html("{} &nbsp; ", uploads.name(upload_id)),
                link("Continue mapping its columns", mapping_location(upload_id, dataset_id)),
                action("Dismiss", f"drop_upload:{upload_id}"),
            )
            for upload_id, dataset_id in uploads.unfinished().items()
        ]
        hint = "An upload is kept for a day."
        return card("top", heading("Uploads that are not saved yet", hint), joined(items)) if items else None

    def _tile(self, kind: str) -> str:
        name, description, *_ = _DATA_KINDS[kind]
        template = '<button class="tile" aria-pressed="{}" data-action="have:{}"><b>{}</b>{}</button>'
        return html(template, str(kind == self.get_text("have")).lower(), kind, name, muted(description))
