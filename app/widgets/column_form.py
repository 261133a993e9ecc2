"""The column mapping form: the user's choices for a table's columns, guesses for the rest, and their controls."""

from functools import partial
from typing import Any

from h2o_wave import Component, ui
from pydantic import BaseModel

from llm_studio.data.column_mapping import SHAPES, applicable_options, detect_for_shape, detect_mapping
from llm_studio.data.roles import MULTI_COLUMN_ROLES, ROLES, Columns, text_columns
from llm_studio.data.shapes.label_mapping import LabelMapping, LabelValue, build_label_mapping
from llm_studio.data.table import Table
from llm_studio.errors import InputError
from llm_studio.settings.config import CELL_KEYS, ReadingSettings
from llm_studio.settings.loading import validate_settings
from llm_studio.utils.wording import comma_list, did_you_mean, pluralize, truncate

from ..formatting import format_meaning
from .fields import QUARTER, dropdown_choices, in_rows
from .html import heading, muted

_NONE = "(none)"
_MAX_VALUES = 16
_OPTION_CHOICES = {
    "cells": {_NONE: "As found", "text": "Text, as written", "rounds": "Rounds", "alternatives": "Alternatives"},
    "comparisons": {_NONE: "Every two answers", "best_worst": "Best against worst"},
    "garbled_text": {_NONE: "Ask", "repair": "Repair", "keep": "Keep as it is"},
}


class ColumnChoices(BaseModel):
    """The choices that the user has made. All are kept, even while another shape or sheet has no use for some."""

    shape: str | None = None
    columns: Columns = {}
    values: dict[str, dict[str, str]] = {}  # By column, the meaning of each value.
    options: dict[str, str | bool | None] = {}
    paths: list[str] = []  # Nested fields that were typed, since only so many are offered.


class ColumnForm:
    def __init__(self, table: Table, choices: ColumnChoices, previous: ReadingSettings) -> None:
        self.table, self.choices, self._previous = table, choices, previous
        inherited = {role: [cols] if isinstance(cols, str) else cols or [] for role, cols in previous.columns.items()}
        given = {role: names for role, names in (inherited | choices.columns).items() if all(map(table.has, names))}
        self.shape = choices.shape or detect_mapping(table, given)[0] or _closest_shape(table, given)
        # Roles that were left unset may have been another shape's.
        if self.shape != choices.shape or detect_mapping(table, inherited)[0] != self.shape:
            given = {role: cols for role, cols in given.items() if cols or role in choices.columns or not choices.shape}
        self.columns = detect_for_shape(table, given, self.shape)
        self._unset = dict.fromkeys(role for role, names in given.items() if not names)
        self.meanings: LabelMapping | None = None
        self.error: InputError | None = None
        try:
            self._check_required_roles()
            self.meanings = build_label_mapping(table, self.columns, self._get_meanings())
        except InputError as error:
            self.error = error

    def to_settings(self) -> ReadingSettings:
        """Returns the reading settings. They leave a role to be guessed only if the guess would be no column."""
        if self.error:
            raise self.error
        columns = self._unset | self.columns
        if detect_mapping(self.table, columns) != (self.shape, self.columns):
            columns = dict.fromkeys(ROLES) | self.columns
        options = {name: value for name in self._option_names() if (value := self._get_option(name)) not in ("", _NONE)}
        values = self._get_meanings() if self.meanings else {}
        return validate_settings(
            ReadingSettings, {"columns": columns, "values": values, "encoding": self._previous.encoding, **options}
        )

    def set_choice(self, name: str, value: Any) -> None:
        """Records the new value of the control with this name."""
        kind, _, key = name.partition(".")
        if name == "shape" and value in SHAPES:
            self.choices.shape = value
        elif kind == "role" and key in ROLES:
            names = value if isinstance(value, list) else [value]
            self.choices.shape, self.choices.columns[key] = self.shape, [column for column in names if column != _NONE]
        elif kind == "value" and self.meanings and value in self.meanings.choices:
            self.choices.values.setdefault(self.meanings.column, {})[self._visible_values()[int(key)].text] = value
        elif name in self._option_names():
            self.choices.options[name] = value

    def add_path(self, path: str) -> None:
        """Offers a nested field for every role."""
        if not self.table.has(path):
            raise InputError(f"No row has anything at '{path[:200]}'. {did_you_mean(path, self.table.fields)}")
        self.choices.paths.append(path)

    def controls(self) -> list[Component]:
        shapes = [ui.choice(name, shape.title) for name, shape in SHAPES.items()]
        shape = ui.dropdown("shape", "Table shape", value=self.shape, choices=shapes, trigger=True, width=QUARTER)
        return [shape, *map(self._role_control, self._get_roles()), *map(self._option_control, self._option_names())]

    def score_order_hint(self) -> str | None:
        """Says which score goes with which answer, since the dropdowns do not show the order of their columns."""
        answers, scores = self.columns.get("answers", []), self.columns.get("scores") or self.columns.get("ranks", [])
        if len(answers) < 2:
            return None
        if len(scores) == len(answers):
            return muted(f"Read as: {comma_list(f'{a} by {b}' for a, b in zip(answers, scores, strict=True))}.")
        return muted(f"In this order: {comma_list(f'{chr(65 + n)} is {name}' for n, name in enumerate(answers))}.")

    def value_controls(self) -> list[Component | str]:
        if not self.meanings:
            return []
        meanings = [ui.choice(meaning, format_meaning(meaning)) for meaning in self.meanings.choices]
        dropdowns = [
            ui.dropdown(
                f"value.{index}",
                f"{truncate(value.text, 24)} ({pluralize(value.count, 'row')})",
                value=value.meaning or "",
                placeholder=format_meaning(None),
                choices=meanings,
                trigger=True,
                width=QUARTER,
            )
            for index, value in enumerate(self._visible_values())
        ]
        hints = []
        if self.shape == "winner":
            hints += [f"Answer {side.upper()} is '{self.columns[f'answer_{side}'][0]}'." for side in "ab"]
        if hidden := len(self.meanings.values) - len(dropdowns):
            hints.append(f"{pluralize(hidden, 'other value')} follow as you choose.")
        headline = f"What the values of '{truncate(self.meanings.column, 60)}' mean"
        return [heading(headline, " ".join(hints)), *in_rows(dropdowns)]

    def _check_required_roles(self) -> None:
        if missing := [ROLES[role].title for role in SHAPES[self.shape].required if role not in self.columns]:
            raise InputError(f"Choose a column for: {comma_list(missing)}. Or choose another table shape.")

    def _get_meanings(self) -> dict[str, str]:
        role = "winner" if "winner" in self.columns else "label"
        names, before = self.columns.get(role, []), self._previous.columns.get(role)
        inherited = self._previous.values if before in (names, ", ".join(names)) else {}
        values = inherited | self.choices.values.get(", ".join(names), {})
        return {
            text: meaning
            for text, meaning in values.items()
            if meaning == "tie" or (len(meaning) == 1) == (role == "winner")
        }

    def _visible_values(self) -> list[LabelValue]:
        values = self.meanings.values if self.meanings else []
        return values if len(values) <= _MAX_VALUES else sorted(values, key=lambda v: bool(v.meaning))[:_MAX_VALUES]

    def _get_roles(self) -> list[str]:
        required, optional = SHAPES[self.shape].required, SHAPES[self.shape].optional
        return sorted((*required, *optional), key=lambda role: (role != "prompt", role not in required))

    def _role_control(self, role: str) -> Component:
        names = self.columns.get(role, [])
        offered = [*self.table.columns, *filter(self.table.has, self.choices.paths), *self.table.fields, *names]
        dropdown = partial(ui.dropdown, trigger=True, tooltip=ROLES[role].help, width=QUARTER, popup="never")
        if role in MULTI_COLUMN_ROLES:
            dropdown = partial(dropdown, values=names, placeholder=_NONE)
        else:
            dropdown, offered = partial(dropdown, value=next(iter(names), _NONE)), [_NONE, *offered]
        choices = [ui.choice(name) for name in dict.fromkeys(offered)]
        return dropdown(f"role.{role}", ROLES[role].title, choices=choices)

    def _option_names(self) -> list[str]:
        has_formats = self.table.formatted.keys() & text_columns(self.columns)
        for_cells = (name for name in CELL_KEYS if has_formats or name != "raw_numbers")
        return [*applicable_options(self.shape, self.columns), *for_cells]

    def _get_option(self, name: str) -> Any:
        if name in self.choices.options:
            return self.choices.options[name]
        value = getattr(self._previous, name)
        if name in _OPTION_CHOICES:
            return value if value in _OPTION_CHOICES[name] else _NONE
        is_default = value == ReadingSettings.model_fields[name].default
        return value if isinstance(value, bool) else "" if is_default else f"{value:g}"

    def _option_control(self, name: str) -> Component:
        field = ReadingSettings.model_fields[name]
        common = {"value": self._get_option(name), "trigger": True, "tooltip": field.description, "width": QUARTER}
        if name in _OPTION_CHOICES:
            return ui.dropdown(name, field.title, choices=dropdown_choices(_OPTION_CHOICES[name]), **common)
        return (ui.checkbox if field.annotation is bool else ui.textbox)(name, field.title, **common)


def _closest_shape(table: Table, given: Columns) -> str:
    """Returns the preference shape for which the largest fraction of its required columns is found."""

    def fraction_found(name: str) -> float:
        required = set(SHAPES[name].required)
        return len(detect_for_shape(table, given, name).keys() & required) / len(required)

    return max(("pairs", "winner", "messages"), key=fraction_found)
