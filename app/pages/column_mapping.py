"""The page that maps a table's columns to roles, and previews the first conversations as they will be read."""

import threading
from concurrent.futures import Future
from copy import deepcopy
from functools import partial

from h2o_wave import Component, ui
from pydantic import BaseModel, ConfigDict, Field

from llm_studio.data.readers.encodings import is_legacy
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.readers.sheets import SheetChoiceError
from llm_studio.data.versions import DatasetVersion, Tables
from llm_studio.errors import InputError
from llm_studio.settings.config import ReadingSettings
from llm_studio.settings.loading import validate_settings
from llm_studio.studio.descriptions import Dataset
from llm_studio.utils.explanations import explain_error
from llm_studio.utils.wording import pluralize

from ..widgets.column_form import ColumnChoices, ColumnForm
from ..widgets.dataset_page import get_next_step
from ..widgets.fields import HALF, QUARTER, in_rows
from ..widgets.html import action, card, heading, html, joined, link, notice, progress_bar, title
from ..widgets.page import Cards, FieldValue, Page, PageContext, WaveArgs, run_in_background
from ..widgets.table_preview import SAMPLE_ROWS, TablePreview, get_page_message
from ..widgets.table_source import DatasetSource, TableSource, UploadSource

_ABOUT_EDITS = (
    "Examples that read as before keep your edits, and deleted ones stay deleted. "
    "One that now reads differently starts again from its row, even if it was deleted."
)
_SUBTITLE = "These are our guesses. The conversations below follow every change."
_DETECT = "(detect)"
_ENCODINGS = (
    *("utf-8", "utf-16", "windows-1252", "windows-1250", "windows-1251", "windows-1253", "windows-1254"),
    *("windows-1255", "windows-1256", "windows-1257", "windows-1258", "cp874", "cp932", "euc-jp", "gb18030", "big5"),
    *("cp949", "iso-8859-2", "iso-8859-15", "koi8-r", "mac-roman", "mac-latin2", "mac-cyrillic", "cp850", "cp866"),
)


class _MappingState(BaseModel):
    """Everything that a reload needs. It is saved in the form state, under the name `kept`."""

    model_config = ConfigDict(serialize_by_alias=True)

    name: str
    choices: ColumnChoices = Field(default=ColumnChoices(), alias="said")
    file: dict[str, str] = {}  # The sheets, the encoding and the header row, by the names of their settings.
    validation: str | None = None  # An upload's id.
    has_validation: bool = True  # False once the source's own validation table is removed.


class ColumnMappingPage(Page):
    nav_item, title = "datasets", "Columns"

    @classmethod
    def for_upload(cls, context: PageContext, upload_id: str, dataset_id: str | None = None) -> "ColumnMappingPage":
        dataset = context.studio.datasets.get(int(dataset_id)) if dataset_id else None
        return cls(context, UploadSource(context.studio, upload_id, dataset))

    @classmethod
    def for_dataset(cls, context: PageContext, dataset_id: str, index: str | None) -> "ColumnMappingPage":
        dataset = context.studio.datasets.get(int(dataset_id))
        return cls(context, DatasetSource(context.studio, dataset, int(index or 0)))

    def __init__(self, context: PageContext, source: TableSource) -> None:
        super().__init__(context)
        self.source = source
        self.mapping = _MappingState(name=source.name)
        self._store_mapping()
        self.tables: Tables | None = None  # Their first rows, until the user saves.
        self.preview: TablePreview | None = None
        self.hub_download: Future[list[str]] | None = None
        self.hub_cancelled = threading.Event()
        self.sheets: list[str] = []
        self.error = ""  # Why no table could be read.
        self.adding_validation = False
        self.validation_sheets: list[str] = []  # To choose from, when the validation file holds several tables.

    def sync_with_state(self) -> None:
        self.mapping = _MappingState.model_validate(deepcopy(self.state["kept"]))
        if self.mapping.validation and not self.studio.uploads.exists(self.mapping.validation):
            self.mapping.validation, self.mapping.file["validation_sheet"] = None, ""
            self.show_error("The validation file was cleared away after a day. Add it again.")
        self._open_source()

    def render(self) -> Cards:
        if self.hub_download and self.hub_download.done():
            self._finish_download(self.hub_download)
        if self.hub_download:
            header = title(self.source.name, "Downloading from the Hub.")
            return {"mapping": card("top", header, progress_bar(None), ui.buttons([ui.button("cancel", "Cancel")]))}
        if self.preview is None:
            tone = "info" if self.sheets and not self.mapping.file.get("sheet") else "error"
            controls, back = in_rows(self._file_controls()), link("Choose another file", "add")
            return {"mapping": card("top", title(self.source.name), notice(self.error, tone), *controls, back)}
        form, can_save = self.preview.form, self.preview.can_be_saved
        headline, button_label = "Check the columns", "Continue"
        if isinstance(self.source, UploadSource) and self.source.dataset:
            headline, button_label = f"Append {self.source.name}", "Append and continue"
        name = self.source.dataset.name if self.source.dataset else self.mapping.name
        box = ui.textbox("name", "Dataset name", value=name, width=HALF, disabled=bool(self.source.dataset))
        buttons = [
            ui.button("proceed", button_label, primary=True, disabled=not can_save),
            ui.button("inspect", "Save and audit", disabled=not can_save),
        ]
        files, values = self._file_controls(), form.value_controls()
        return {
            "file": card("top", title(headline, _SUBTITLE), *in_rows(files)),
            "mapping": card(
                "top",
                *in_rows(form.controls()),
                form.score_order_hint(),
                self._path_controls() if form.table.fields else None,
                ui.inline([box, ui.buttons(buttons)], justify="between", align="end"),
                *self._validation_controls(),
                notice(_ABOUT_EDITS) if isinstance(self.source, DatasetSource) and self.source.has_edits else None,
            ),
            "values": card("bottom", *values) if values else None,
            "preview": card("bottom", self.preview.render()),
        }

    def set_field(self, name: str, value: FieldValue) -> None:
        """Keeps the fields themselves out of the draft, which stores the choices about the table instead."""
        super().set_field(name, value)
        self.state.transient.add(name)
        if name == "name":
            self.mapping.name = str(value)
            self._store_mapping()

    def dispatch(self, submitted: str, args: WaveArgs) -> None:
        # A text box that was typed in just before a click arrives with that click.
        for name, value in args.items():
            if name != submitted and name in ("header_row", "min_gap", "threshold"):
                self.set_field(name, value)
                self.handle_change(name)
        try:
            super().dispatch(submitted, args)
        finally:
            self._store_mapping()

    def handle_change(self, name: str) -> None:
        if name in ("sheet", "encoding", "header_row"):
            self.mapping.file[name] = self.get_text(name).strip().replace(_DETECT, "")
            self._open_source()
        elif self.preview and name in self.state:
            self.preview.form.set_choice(name, self.state[name])
            self._update_preview()

    def unmount(self) -> None:
        self.hub_cancelled.set()

    def on_cancel(self) -> None:
        self.unmount()
        self.redirect = "add"

    def on_path_go(self) -> None:
        if self.preview:
            self.preview.form.add_path(path := self.get_text("path").strip())
            self.state["path"] = ""
            self.show_toast(f"Each list of columns now offers {path}.")

    def on_add_validation(self) -> None:
        self.adding_validation = True

    def on_validation(self) -> None:
        upload_id = self.state["validation"][0]
        try:
            self.studio.uploads.table(upload_id, FileOptions(nrows=1))
            self._set_validation(upload_id, "")
        except SheetChoiceError as choice:
            self.validation_sheets = choice.sheets

    def on_uploaded_sheet(self, index: str) -> None:
        self._set_validation(self.state["validation"][0], self.validation_sheets[int(index)])

    def on_validation_sheet(self, index: str) -> None:
        self._set_validation(None, self.sheets[int(index)])

    def on_remove_validation(self) -> None:
        self._set_validation(None, "")

    def on_proceed(self) -> None:
        self.redirect = get_next_step(self._save())[1]

    def on_inspect(self) -> None:
        self.redirect = f"dataset/{self._save().id}"

    def _store_mapping(self) -> None:
        self.state["kept"] = self.mapping.model_dump()

    def _save(self) -> Dataset:
        """Saves the dataset. The whole table is read only now, and may hold columns or values that the sample lacks."""
        if not (self.tables and self.preview):
            raise InputError(self.error)
        if any(table and table.is_sample for table in self.tables):
            previous_form, self.tables = self.preview.form, self._read_tables(None)
            self._update_preview()
            if self.preview.differs_from(previous_form):
                raise InputError("Later rows have other columns or values than the first ones. Check them, and go on.")
        form = self.preview.form
        reading = form.to_settings().model_copy(update=self._get_file_settings().model_dump(exclude_defaults=True))
        dataset = self.source.save(DatasetVersion.from_tables(*self.tables, reading), self.mapping.name)
        if isinstance(self.source, DatasetSource):  # An upload's draft stays, for going back to it.
            self._store_mapping()
            self.state.mark_submitted()
        elif isinstance(self.source, UploadSource):
            self.studio.uploads.mark_finished(self.source.upload_id)
        return dataset

    def _set_validation(self, upload_id: str | None, sheet: str) -> None:
        self.mapping.validation, self.mapping.has_validation = upload_id, bool(upload_id or sheet)
        self.mapping.file["validation_sheet"] = sheet
        self.adding_validation, self.validation_sheets = False, []
        self._open_source()

    def _get_file_settings(self) -> ReadingSettings:
        return validate_settings(ReadingSettings, {name: value for name, value in self.mapping.file.items() if value})

    def _read_tables(self, max_rows: int | None) -> Tables:
        table, validation = self.source.read(self._get_file_settings(), self.mapping.validation, max_rows)
        return table, validation if self.mapping.has_validation else None

    def _open_source(self) -> None:
        self.unmount()
        if isinstance(self.source, UploadSource) and self.studio.uploads.is_on_the_hub(self.source.upload_id):
            splits = [self.mapping.file.get("sheet") or None]
            if self.mapping.file.get("validation_sheet") and not self.mapping.validation:
                splits.append(self.mapping.file["validation_sheet"])
            self.hub_cancelled, self.poll_seconds = threading.Event(), 0.3
            self.hub_download = run_in_background(partial(self.source.download, splits, self.hub_cancelled))
        else:
            self._read_sample()

    def _finish_download(self, download: Future[list[str]]) -> None:
        self.hub_download = self.poll_seconds = self.tables = self.preview = None
        if error := download.exception():
            self.error = explain_error(error)
        elif choices := download.result():
            self.sheets, self.error = choices, "It has several configurations or splits. Choose the one to import."
        else:
            self._read_sample()

    def _read_sample(self) -> None:
        self.tables = self.preview = None
        try:
            self.tables = self._read_tables(SAMPLE_ROWS)
        except SheetChoiceError as choice:
            self.sheets, self.error = choice.sheets, choice.ui_message
            if not self.mapping.file.get("sheet"):
                self.mapping.file["sheet"] = choice.sheets[0]
                self._read_sample()
        except InputError as error:
            self.error = get_page_message(error)
        else:
            self.sheets = list(self.tables[0].sheets) if self.tables[0].sheets[1:] else self.sheets
            self._update_preview()

    def _update_preview(self) -> None:
        assert self.tables is not None
        table, validation = self.tables
        previous = self.source.previous_reading(table)
        previous = previous.model_copy(update={"encoding": self.mapping.file.get("encoding") or previous.encoding})
        form = ColumnForm(table, self.mapping.choices, previous)
        self.preview = TablePreview(form, validation)

    def _file_controls(self) -> list[Component]:
        """Returns the controls for the sheet, header row and encoding. If no table was read, any may be the fix."""
        if isinstance(self.source, DatasetSource):  # It is stored as cells, so only its encoding can be changed.
            encoding = self.source.part.encoding
            return [self._encoding_control(f"{encoding} (as saved)")] if is_legacy(encoding) else []
        table, file, controls = self.tables and self.tables[0], self.mapping.file, []
        dropdown = partial(ui.dropdown, trigger=True, width=QUARTER)
        if self.sheets:
            label = "Configuration and split" if self.studio.uploads.is_on_the_hub(self.source.upload_id) else "Sheet"
            sheet, choices = file.get("sheet") or (table and table.sheet), [ui.choice(name) for name in self.sheets]
            controls.append(dropdown("sheet", label, value=sheet or "", choices=choices))
        may_be_needed = not table and bool(file.get("sheet") or not self.sheets)
        if may_be_needed or (table and table.header_row is not None):
            found = f"Row {table.header_row} (found)" if table else "Found"
            description = "The row that names the columns. 0: there is none."
            box = partial(ui.textbox, placeholder=found, tooltip=description, trigger=True, width=QUARTER)
            controls.append(box("header_row", "Header row", value=file.get("header_row", "")))
        if may_be_needed or (table and table.encoding):
            detected = f"{table.encoding} (detected)" if table and not file.get("encoding") else "Detected"
            controls.append(self._encoding_control(detected))
        return controls

    def _encoding_control(self, default_label: str) -> Component:
        choices, value = (
            [ui.choice(_DETECT, default_label), *map(ui.choice, _ENCODINGS)],
            self.mapping.file.get("encoding"),
        )
        return ui.dropdown("encoding", "Encoding", value=value or _DETECT, choices=choices, trigger=True, width=QUARTER)

    def _path_controls(self) -> Component:
        box = self.textbox(
            "path", placeholder="A nested field that is not offered, such as replies.20.text", width=HALF
        )
        return ui.inline([box, ui.button("path_go", "Offer it")])

    def _validation_controls(self) -> list[Component | str]:
        assert self.tables is not None
        table, validation = self.tables
        cancel = action("Cancel", "remove_validation")
        if self.validation_sheets:
            choices = (action(name, f"uploaded_sheet:{index}") for index, name in enumerate(self.validation_sheets))
            return [html("The validation file holds several tables. Choose one: {} &nbsp; {}", joined(choices), cancel)]
        if self.adding_validation:
            description = html("It needs the same columns, and replaces the validation fraction. {}", cancel)
            upload = ui.file_upload("validation", "Upload the validation file", height="200px")
            return [heading("A validation file", description), upload]
        if validation is not None:
            rows = f"{'over ' if validation.is_sample else ''}{pluralize(len(validation.frame), 'row')}"
            is_optional = self.source.takes_validation or isinstance(self.source, UploadSource)
            remove = action("Remove it", "remove_validation") if is_optional else ""
            return [html("The validation file has {}: {}. {}", rows, validation.title, remove)]
        others = [(index, name) for index, name in enumerate(self.sheets) if name != table.sheet]
        sheets = [action(f"Validate on '{name}'", f"validation_sheet:{index}") for index, name in others[:6]]
        actions = joined([action("Add a separate validation file", "add_validation"), *sheets])
        return [actions] if self.source.takes_validation else []
