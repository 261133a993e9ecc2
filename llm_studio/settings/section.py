"""The base class of the config's sections, and the field that describes one setting."""

from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field


def setting(default: Any, title: str, help: str, **limits: Any) -> Any:
    return Field(default, title=title, description=help, **limits)


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def section_classes(root: type[ConfigSection]) -> dict[str, type[ConfigSection]]:
    """Returns the class of each of a config's sections, except a list, and the objective, whose class varies."""
    return {
        name: annotation
        for name, field in root.model_fields.items()
        if get_origin(field.annotation) is not list
        for annotation in (field.annotation, *get_args(field.annotation))
        if isinstance(annotation, type) and issubclass(annotation, ConfigSection) and not field.discriminator
    }
