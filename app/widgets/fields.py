"""The input fields that several forms share."""

from collections.abc import Mapping

from h2o_wave import Choice, Component, ui
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from llm_studio.data.readers.options import MAX_BYTES

QUARTER, HALF = "calc(25% - 8px)", "calc(50% - 8px)"
BASELINE_PROMPT, GROUP_BY = "evaluation.baseline_prompt", "evaluation.group_by"
MODEL_HINT = "A Hub name, a folder, an experiment's id, or ENDPOINT#MODEL with a saved endpoint's name or an address"


def get_blank_meaning(field: FieldInfo) -> str:
    """Returns what a setting's help says that a blank means, or an empty string."""
    return str(field.description).partition("Blank: ")[2].rstrip(".")


def setting_box(config: type[BaseModel], key: str, value: str, width: str = QUARTER, hint: str = "") -> Component:
    """Returns the text box of a setting, which is blank at its default."""
    section, name = key.split(".")
    field = type(config.model_fields[section].default).model_fields[name]
    hint = hint or get_blank_meaning(field) or f"{field.default:g}"
    return ui.textbox(key, field.title, hint, value, tooltip=field.description, width=width)


def dropdown_choices(labels: Mapping[str, str]) -> list[Choice]:
    return [ui.choice(name, label) for name, label in labels.items()]


def table_upload(height: str) -> Component:
    return ui.file_upload("upload", "Upload", max_file_size=MAX_BYTES / 2**20, height=height)


def present(*controls: Component | None) -> list[Component]:
    return [control for control in controls if control]


def in_rows(controls: list[Component], align: str = "start") -> list[Component]:
    return [ui.inline(controls[start : start + 4], align=align) for start in range(0, len(controls), 4)]
