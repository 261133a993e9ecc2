"""The settings of a search for good settings: its budget, and the values that it may try."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from llm_studio.settings.section import ConfigSection, setting

DEFAULT_HOURS = 8.0
MAX_TRIALS = 1000
# Any other setting would change the prompts or the measure by which trials are compared.
_SEARCHABLE = ("objective.", "training.", "lora.")
_NOT_SEARCHABLE = ("objective.reference", "training.pause_at", "training.checkpoint_", "training.keep_checkpoints")


class Range(ConfigSection):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self


def _parse_time(value: Any) -> Any:
    """Returns a time of day as its next occurrence here. YAML reads a bare 7:00 as a number of minutes."""
    if isinstance(value, int) and 60 <= value < 24 * 60:
        value = f"{value // 60}:{value % 60:02}"
    if isinstance(value, str) and (match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", value.strip())):
        today = datetime.now().replace(hour=int(match[1]), minute=int(match[2]), second=0, microsecond=0)
        return today if today > datetime.now() else today + timedelta(days=1)
    if value is None or isinstance(value, datetime) or re.match(r"\d{4}-\d\d-\d\d[T ]\d", str(value)):
        return value
    raise ValueError("Write a time of day such as 07:30, or a date and time such as 2030-01-31 07:30")


Space = dict[str, Range | Annotated[list[JsonValue], Field(min_length=1, max_length=100)]]


class SearchSettings(ConfigSection):
    hours: float | None = setting(
        None, "Hours", f"How long it may take in all. With no budget of any kind: {DEFAULT_HOURS:g}.", gt=0, le=1000
    )
    finish_by: Annotated[datetime | None, BeforeValidator(_parse_time)] = setting(
        None, "Finish by", "A time of day on the server's clock, such as 07:30, or a date and time."
    )
    trials: int | None = setting(
        None, "Trials", "The most to start, with the default settings as the first.", ge=2, le=MAX_TRIALS
    )
    parallel: int | None = setting(
        None, "Parallel trials", "Blank: one for each GPU here, and 4 on a cluster.", ge=1, le=64
    )
    space: Space = setting(
        {},
        "Search space",
        "For each setting, a list of values or {low, high, log}. Blank: objective, learning rate, beta and length.",
    )

    @field_validator("finish_by")
    @classmethod
    def _with_time_zone(cls, moment: datetime | None) -> datetime | None:
        return moment and moment.astimezone(UTC)

    @field_validator("space", mode="before")
    @classmethod
    def _check_space(cls, space: Any) -> Any:
        if not isinstance(space, dict):
            return space
        for key, values in (flat := _with_dotted_keys(space)).items():
            if not key.startswith(_SEARCHABLE) or key.startswith(_NOT_SEARCHABLE):
                raise ValueError(f"'{key[:60]}' cannot be searched. Choose settings of objective, training or lora")
            is_range = isinstance(values, dict) and {"low", "high"} <= values.keys() <= Range.model_fields.keys()
            if not (is_range or (isinstance(values, list) and values)):
                raise ValueError(f"Give {key} a list of values, or a range such as {{low: 0.01, high: 1, log: true}}")
        return flat

    def deadline(self, started_at: datetime) -> datetime | None:
        hours = self.hours or (None if self.finish_by or self.trials else DEFAULT_HOURS)
        end = started_at + timedelta(hours=hours) if hours else None
        return min(filter(None, (self.finish_by, end)), default=None)


class SearchConfig(ConfigSection):
    """The section that a search adds to an experiment's config."""

    search: SearchSettings = SearchSettings()


def _with_dotted_keys(space: dict[Any, Any]) -> dict[str, Any]:
    """Takes sections too, as `--set search.space.training.epochs=[1,2]` writes them, and `objective` for its name."""
    flat: dict[str, Any] = {}
    for key, values in space.items():
        if "." not in str(key) and isinstance(values, dict):
            flat |= {f"{key}.{name}": inner for name, inner in values.items()}
        else:
            flat["objective.name" if key == "objective" else str(key)] = values
    return flat
