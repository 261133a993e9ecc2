"""Say which column is which, and see the first conversations as they will be read."""

from dataclasses import replace
from itertools import islice
from typing import Any

from h2o_wave import ui

from llm_studio.data.audit import Audit
from llm_studio.data.dataset_folder import Recipe
from llm_studio.data.examples import kind_of
from llm_studio.data.mapping import SHAPES, Columns, guess
from llm_studio.data.readers.sources import SheetChoiceError
from llm_studio.data.roles import ROLES
from llm_studio.data.table import Table, as_text
from llm_studio.errors import InputError
from llm_studio.settings.config import OBJECTIVES, ReadingSettings, objectives_for
from llm_studio.settings.loading import validated
from llm_studio.studio.descriptions import Dataset
from llm_studio.wording import counted, listed

from ..parts.dataset_page import finding_notice, next_step
from ..parts.html import action, card, conversation, heading, html, joined, link, muted, notice, table, title
from ..parts.page import Cards, Context, Page
from ..phrases import shortened

_NONE = "(none)"
_FRESH_START = "The new version starts again from the whole table: earlier fixes were made for the old columns."
_WIDTH = "calc(25% - 8px)"


class MappingPage(Page):
    """For a new upload (`import`), or for another reading of a stored dataset's table (`remap`)."""

    place, title = "datasets", "Columns"

    def __init__(self, context: Context, mode: str, source: str) -> None:
        super().__init__(context)
        self.upload = source if mode == "import" else None
        self.parent = None if self.upload else self.studio.datasets.get(int(source))
        self.draft["name"] = self.parent.name if self.parent else self.studio.uploads.name(source)
        self.sheets: list[str] = []
        self.recipe: Recipe | None = None
        self.audit: Audit | None = None
        self.problem = ""
        self.adding_validation = False
        self.validation_sheets: list[str] = []  # To choose from, when the validation file holds several tables.
        self.original: Recipe | None = None
        if self.parent:
            self.original = self.studio.dataset_folder(self.parent.id).recipe()
            self._start(self.original)
        else:
            self._read_upload()

    def cards(self) -> Cards:
        sheet = ui.dropdown(
            "sheet",
            "Sheet",
            value=self.typed("sheet"),
            choices=[ui.choice(s) for s in self.sheets],
            trigger=True,
            width=_WIDTH,
        )
        if self.recipe is None:
            failure = [title(self.typed("name")), notice(self.problem, "error"), sheet if self.sheets else None]
            return {"mapping": card("top", *failure, link("Choose another file", "home"))}
        shapes = [ui.choice(name, shape.title) for name, shape in SHAPES.items()]
        controls = [
            ui.dropdown("shape", "Table shape", value=self.draft["shape"], choices=shapes, trigger=True, width=_WIDTH),
            *([sheet] if self.sheets else []),
            *map(self._role, self._roles()),
            *self._options(),
        ]
        name = ui.textbox(
            "name", "Dataset name", value=self.typed("name"), width="calc(50% - 8px)", disabled=bool(self.parent)
        )
        buttons = [
            ui.button("proceed", "Continue", primary=True, disabled=not self.audit),
            ui.button("inspect", "Save and audit", disabled=not self.audit),
        ]
        return {
            "mapping": card(
                "top",
                title("Check the columns", "These are our guesses. The conversations below follow every change."),
                *(ui.inline(controls[start : start + 4], align="start") for start in range(0, len(controls), 4)),
                ui.inline([name, ui.buttons(buttons)], justify="between", align="end"),
                *self._validation(),
                notice(_FRESH_START) if self.original and (self.original.dropped or self.original.flipped) else None,
            ),
            "preview": card("bottom", self._preview()),
        }

    def changed(self, name: str) -> None:
        if name == "sheet":
            self._read_upload()
        elif name == "shape" and self.recipe:
            others = {role: None for role in ROLES if role not in self._roles()}
            self._show(guess(self.recipe.table, others)[1])
        self._try()

    def on_add_validation(self) -> None:
        self.adding_validation = True

    def on_validation(self) -> None:
        try:
            self._set_validation(self.studio.uploads.table(self.draft["validation"][0]))
        except SheetChoiceError as choice:
            self.validation_sheets = choice.sheets

    def on_uploaded_sheet(self, place: str) -> None:
        sheet = self.validation_sheets[int(place)]
        self._set_validation(self.studio.uploads.table(self.draft["validation"][0], sheet))

    def on_validation_sheet(self, place: str) -> None:
        assert self.upload is not None
        self._set_validation(self.studio.uploads.table(self.upload, self.sheets[int(place)]))

    def on_remove_validation(self) -> None:
        self._set_validation(None)

    def on_proceed(self) -> None:
        self.destination = next_step(self._save())[1]

    def on_inspect(self) -> None:
        self.destination = f"dataset/{self._save().id}"

    def _save(self) -> Dataset:
        self._try()
        if not (self.recipe and self.audit):
            raise InputError(self.problem)
        return self.studio.uploads.keep(self.recipe, self.typed("name"), self.parent)

    def _set_validation(self, validation: Table | None) -> None:
        assert self.recipe is not None
        self.recipe = replace(self.recipe, validation=validation)
        self.adding_validation, self.validation_sheets = False, []
        self._try()

    def _read_upload(self) -> None:
        assert self.upload is not None
        validation, self.recipe = self.recipe.validation if self.recipe else None, None
        try:
            source = self.studio.uploads.table(self.upload, self.typed("sheet") or None)
            if len(source.sheets) > 1:
                self.sheets, self.draft["sheet"] = list(source.sheets), source.sheet
            self._start(Recipe(source, validation))
        except SheetChoiceError as choice:
            self.sheets, self.draft["sheet"] = choice.sheets, choice.sheets[0]
            self._read_upload()
        except InputError as error:
            self.problem = str(error)

    def _start(self, recipe: Recipe) -> None:
        shape, columns = guess(recipe.table, recipe.reading.columns)
        reading, self.recipe = recipe.reading, recipe
        self.draft |= {"shape": shape or "pairs", "inner_rows": reading.inner_rows}
        self.draft |= {
            "min_gap": str(reading.min_gap or ""),
            "threshold": "" if reading.threshold is None else str(reading.threshold),
        }
        self._show(columns)
        self._try()

    def _roles(self) -> list[str]:
        shape = SHAPES[self.draft["shape"]]
        return sorted((*shape.needs, *shape.may_have), key=lambda role: (role != "prompt", role not in shape.needs))

    def _show(self, columns: Columns) -> None:
        self.draft |= {f"role.{role}": columns.get(role, [_NONE])[0] for role in ROLES} | {
            "role.prompt": columns.get("prompt", [])
        }

    def _role(self, role: str) -> Any:
        assert self.recipe is not None
        key, names = f"role.{role}", self.recipe.table.columns
        value: dict[str, Any] = {"values": self.draft[key]} if role == "prompt" else {"value": self.draft[key]}
        choices = [ui.choice(name, name[:80]) for name in (names if role == "prompt" else [_NONE, *names])]
        return ui.dropdown(
            key, ROLES[role].title, choices=choices, trigger=True, tooltip=ROLES[role].help, width=_WIDTH, **value
        )

    def _option_names(self) -> list[str]:
        has_chains = self.draft["role.parent_id"] != _NONE
        return [name for name in SHAPES[self.draft["shape"]].options if name != "inner_rows" or has_chains]

    def _options(self) -> list[Any]:
        controls = []
        for name in self._option_names():
            field = ReadingSettings.model_fields[name]
            kind = ui.checkbox if field.annotation is bool else ui.textbox
            controls.append(
                kind(name, field.title, value=self.draft[name], trigger=True, tooltip=field.description, width=_WIDTH)
            )
        return controls

    def _try(self) -> None:
        if self.recipe is None:
            return
        picked = {role: value for role in self._roles() if (value := self.draft[f"role.{role}"]) not in (_NONE, [])}
        options = {name: self.draft[name] for name in self._option_names() if self.draft[name] != ""}
        self.audit = None
        try:
            if missing := [ROLES[role].title for role in SHAPES[self.draft["shape"]].needs if role not in picked]:
                raise InputError(f"Choose a column for: {listed(missing)}. Or choose another table shape.")
            reading = validated(ReadingSettings, {"columns": dict.fromkeys(ROLES) | picked, **options})
            if reading != self.recipe.reading or self.recipe is self.original:  # A recipe keeps its audit.
                self.recipe = replace(self.recipe, reading=reading, dropped=frozenset(), flipped=frozenset())
            self.audit = self.recipe.audit
        except InputError as error:
            self.problem = str(error)

    def _validation(self) -> list[Any]:
        assert self.recipe is not None
        cancel = action("Cancel", "remove_validation")
        if self.validation_sheets:
            choices = (action(name, f"uploaded_sheet:{place}") for place, name in enumerate(self.validation_sheets))
            return [html("The validation file holds several tables. Choose one: {} &nbsp; {}", joined(choices), cancel)]
        if self.adding_validation:
            about = html("It needs the same columns, and replaces the held-out share. {}", cancel)
            upload = ui.file_upload("validation", "Upload the validation file", height="200px")
            return [heading("A validation file", about), upload]
        if self.recipe.validation is None:
            others = [(place, name) for place, name in enumerate(self.sheets) if name != self.draft["sheet"]]
            sheets = [action(f"Validate on '{name}'", f"validation_sheet:{place}") for place, name in others[:6]]
            return [joined([action("Add a separate validation file", "add_validation"), *sheets])]
        rows = counted(len(self.recipe.validation.frame), "row")
        return [html("The validation file has {}. {}", rows, action("Remove it", "remove_validation"))]

    def _preview(self) -> Any:
        if not (audit := self.audit):
            return joined([notice(self.problem, "error"), _first_rows(self.recipe.table) if self.recipe else ""])
        methods = listed(OBJECTIVES[name].label for name in objectives_for(kind_of(audit.examples[0])))
        use = f"Suits {methods}." if methods else "Next, the studio makes pairs of them."
        headline = f"{counted(audit.rows, 'row')} give {counted(len(audit.examples), 'example')}"
        chained = [example for example in audit.examples if example.tree][:1]
        first = {example.key: example for example in [*audit.examples[:3], *chained]}
        return joined(
            [
                heading(headline, f"{use} Row numbers are {audit.numbering}."),
                *map(notice, audit.notes),
                *map(finding_notice, audit.findings),
                *map(conversation, first.values()),
            ]
        )


def _first_rows(source: Table) -> Any:
    """What is in each column, for a user who must say which is which."""
    names = source.columns[:30]
    rows = (
        [muted(number), *(shortened(as_text(row[name]), 120) for name in names)]
        for number, row in islice(source.rows(), 4)
    )
    header = ["Row", *(shortened(name, 80) for name in names)]
    return html('{}<div class="wide">{}</div>', heading("The first rows"), table(header, rows))
