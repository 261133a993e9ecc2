"""The settings form, generated from the typed config. Its draft holds text, exactly as the user left it."""

import re
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from h2o_wave import ui
from pydantic.fields import FieldInfo

from llm_studio.settings.config import DATASET_KEYS, OBJECTIVES, SECTIONS, Config, flattened, with_values

from .model_facts import FOLLOWED

WEIGHTS = "weights"  # Not a setting of its own: it stands for `lora: null`.
_PROSE = ("name", "judge.rubric")  # A comma in these does not divide a sweep's values.
_OF_THE_DATASET = {f"data.{name}" for name in DATASET_KEYS}


class SettingsForm:
    def __init__(self, draft: dict[str, Any], objectives: list[str], values: Mapping[str, Any]) -> None:
        self.draft, self.objectives, self.sweep = draft, objectives, False
        self.has_validation_file = False
        given = flattened(values)
        draft["objective.name"] = (
            given["objective.name"] if given.get("objective.name") in objectives else objectives[0]
        )
        draft[WEIGHTS] = "all" if values.get("lora", {}) is None else "lora"
        for key, field in self.fields(all_sections=True).items():
            own = key.startswith("objective.") and given.get("objective.name") != draft["objective.name"]
            draft[key] = _shown(
                given[key] if key in given and not own else None if field.is_required() else field.default
            )

    def chosen(self, key: str) -> list[str]:
        value = self.draft.get(key, "")
        return list(value) if isinstance(value, list) else [value]

    def fields(self, *, all_sections: bool = False) -> dict[str, FieldInfo]:
        """The settings that apply now, by dotted key."""
        found = {"name": Config.model_fields["name"]}
        for name in self.chosen("objective.name"):
            found |= {
                f"objective.{key}": field for key, field in OBJECTIVES[name].model_fields.items() if key != "name"
            }
        for section, kind in SECTIONS.items():
            if section != "lora" or all_sections or "lora" in self.chosen(WEIGHTS):
                found |= {f"{section}.{key}": field for key, field in kind.model_fields.items()}
        unused = {"data.validation_fraction"} if self.has_validation_file else set()
        return {key: field for key, field in found.items() if key not in _OF_THE_DATASET | unused}

    def departures(self) -> dict[str, str]:
        """Each setting that is not at its default, in words, by dotted key."""
        found = {WEIGHTS: "all weights are trained"} if self.draft[WEIGHTS] == "all" else {}
        for key, field in self.fields().items():
            if (value := ", ".join(self.chosen(key))) and not field.is_required() and value != _shown(field.default):
                found[key] = f"{field.title} {value}"
        return found

    def follow_objective(self) -> None:
        """Each objective starts from its own defaults. With several, a blank leaves each its own."""
        if not self.chosen("objective.name"):
            self.draft["objective.name"] = self.objectives[0]
        single = len(self.chosen("objective.name")) == 1
        self.draft |= {
            k: _shown(f.default) if single else "" for k, f in self.fields().items() if k.startswith("objective.")
        }

    def set_sweep(self, on: bool) -> None:
        self.sweep = on
        if not on:
            several = len(self.chosen("objective.name")) > 1
            self.draft |= {key: (value or [""])[0] for key, value in self.draft.items() if isinstance(value, list)}
            if several:
                self.follow_objective()

    def control(self, key: str, width: str) -> Any:
        if key == "objective.name":
            choices = {name: OBJECTIVES[name].label for name in self.objectives}
            return self._dropdown(key, "Objective", "What the model is trained toward.", choices, width, trigger=True)
        if key == WEIGHTS:
            options = [ui.choice("lora", "A LoRA adapter"), ui.choice("all", "All weights")]
            help = "An adapter is small and quick. All weights need about 16 bytes of memory a parameter."
            return ui.dropdown(
                key, "What to train", value=self.draft[key], choices=options, tooltip=help, width=width, trigger=True
            )
        field, is_followed = self.fields()[key], key.startswith(FOLLOWED)
        if choices := self._choices(key):
            return self._dropdown(key, str(field.title), str(field.description), choices, width, trigger=is_followed)
        placeholder = str(field.description).partition("Blank: ")[2].rstrip(".")
        return ui.textbox(
            key,
            field.title,
            placeholder,
            self.draft[key],
            tooltip=field.description,
            width=width,
            trigger=self.sweep or is_followed,
            multiline=key == "judge.rubric",
            spellcheck=False,
        )

    def read(self) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """The settings that have one value, and the grid of those that have several."""
        entries: dict[str, list[Any]] = {"objective.name": self.chosen("objective.name")}
        for key, field in self.fields().items():
            is_list, texts = get_origin(field.annotation) is list, self.chosen(key)
            if self.sweep and key not in _PROSE:
                texts = [part for text in texts for part in re.split(";" if is_list else "[;,]", text)]
            if texts := list(dict.fromkeys(text.strip() for text in texts if text.strip())):
                entries[key] = [re.findall(r"[^\s,]+", text) if is_list else text for text in texts]
        if "hardware.gpus" in entries and entries.get("hardware.processes") == ["1"]:
            del entries["hardware.processes"]  # It follows the list of GPUs.
        single = {key: options[0] for key, options in entries.items() if len(options) == 1}
        values = with_values({"model": {}} | ({} if self.draft[WEIGHTS] == "lora" else {"lora": None}), single)
        return values, {key: options for key, options in entries.items() if len(options) > 1}

    def _choices(self, key: str) -> dict[str, str]:
        section, _, name = key.partition(".")
        owners = (
            [OBJECTIVES[each].model_fields for each in self.chosen("objective.name")] if section == "objective" else []
        )
        kinds = [fields[name].annotation for fields in owners if name in fields] or [self.fields()[key].annotation]
        parts = [
            part for kind in kinds for part in ([kind] if get_origin(kind) in (None, Literal, list) else get_args(kind))
        ]
        if not all(part is bool or get_origin(part) is Literal for part in parts):
            return {}
        named = {value: value for part in parts for value in get_args(part)}
        return named | ({"false": "no", "true": "yes"} if bool in parts else {})

    def _dropdown(self, key: str, label: str, help: str, choices: dict[str, str], width: str, *, trigger: bool) -> Any:
        options = [ui.choice(value, shown) for value, shown in choices.items()]
        picked = [value for value in self.chosen(key) if value]
        value: dict[str, Any] = {"values": picked} if self.sweep else {"value": picked[0] if picked else ""}
        return ui.dropdown(
            key, label, choices=options, tooltip=help, width=width, trigger=trigger or self.sweep, **value
        )


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value).removesuffix(".0" * isinstance(value, float))
