"""The settings form, generated from the typed config. Its form state holds text, exactly as the user left it.

Nothing is ever removed from the state. A value that does not apply now is ignored, and is back when it applies again.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, get_args, get_origin

from h2o_wave import Component, ui
from pydantic.fields import FieldInfo

from llm_studio.errors import InputError
from llm_studio.settings.answers import JUDGE_KEYS
from llm_studio.settings.config import ANSWER_KEYS, DATASET_KEYS, SECTIONS, Config, flatten_config, with_overrides
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.utils.wording import comma_list, format_exact, truncate

from .fields import dropdown_choices, get_blank_meaning
from .form_state import FormState
from .setting_labels import FULL, METHODS, QUANTIZATION

OBJECTIVE = "objective.name"
CLUSTER = "hardware.cluster"
THIS_MACHINE, OTHER_HARDWARE = "(this machine)", "(other hardware)"  # Its choices that are no cluster.
_SWEEP = "sweep"
_PAUSED_SWEEP = "swept"  # Holds each setting's sweep values while the sweep is switched off.
_LONG_TEXT_KEYS = ("judge.rubric", "evaluation.baseline_prompt")
_FREE_TEXT_KEYS = (
    "name",
    "evaluation.group_by",
    *_LONG_TEXT_KEYS,
)  # A comma in these does not divide a sweep's values.
_TITLE_AND_HELP = {
    OBJECTIVE: ("Objective", "What the model is trained toward."),
    QUANTIZATION: (
        "Fine-tuning method",
        "LoRA trains a small adapter. QLoRA also quantizes the frozen weights, so that a larger model fits. "
        "Full fine-tuning trains all weights, and needs about 16 bytes of memory a parameter.",
    ),
}
_IGNORED_BECAUSE_OF = {
    "lora": "full fine-tuning",
    "data": "a dataset with a validation file",
    "judge": "this choice of judge",
    "hardware": "this choice of Run on",
}


def _get_objective_fields(names: list[str]) -> dict[str, FieldInfo]:
    fields = (item for name in names for item in OBJECTIVES[name].model_fields.items())
    return {f"objective.{key}": field for key, field in fields if key != "name"}


_OBJECTIVE_FIELDS = _get_objective_fields(list(OBJECTIVES))
_SECTION_FIELDS = {
    f"{section}.{key}": field
    for section, kind in SECTIONS.items()
    for key, field in kind.model_fields.items()
    if section != "data" or key not in DATASET_KEYS
}
_ALL_FIELDS = {"name": Config.model_fields["name"], **_OBJECTIVE_FIELDS, **_SECTION_FIELDS}
RUN_SETTINGS = _ALL_FIELDS.keys()


class SettingsForm:
    """The form for a run's config. An objective's settings are blank at their defaults, which differ by objective."""

    def __init__(self, state: FormState, objectives: list[str], values: Mapping[str, Any]) -> None:
        self.state, self.objectives = state, objectives
        self.has_validation_file = False
        state.free_text.update(_LONG_TEXT_KEYS)
        self.load(values)

    def load(self, values: Mapping[str, Any]) -> None:
        """Replaces all that the form holds. A setting that is left out goes back to its default."""
        state, given = self.state, flatten_config(values)
        state[OBJECTIVE] = given.get(OBJECTIVE, self.objectives[0])
        objective_fields = _get_objective_fields([state[OBJECTIVE]])
        for key in _ALL_FIELDS:
            if key in given and not (key in _OBJECTIVE_FIELDS and given[key] == objective_fields[key].default):
                state[key] = _to_text(given[key])
            else:
                self.reset_to_default(key)
        if values.get("lora", {}) is None:
            state[QUANTIZATION] = FULL
        state.pop(_PAUSED_SWEEP, None)

    def load_sections(self, values: Mapping[str, Any], keys: tuple[str, ...]) -> None:
        """Replaces the settings that begin with one of `keys`, and leaves the others as they were entered."""
        kept = {key: self.state[key] for key in _ALL_FIELDS if not key.startswith(keys)}
        was_full = self._is_full
        self.load(values)
        if was_full or self._is_full:  # That choice is one of `lora`, which `values` decide.
            del kept[QUANTIZATION]
        self.state |= kept

    @property
    def is_sweep(self) -> bool:
        return bool(self.state.get(_SWEEP))

    @property
    def runs_elsewhere(self) -> bool:
        return self.state[CLUSTER] not in ("", THIS_MACHINE)

    @property
    def generates(self) -> bool:
        """Returns whether a selected objective trains a model that writes answers."""
        return any(OBJECTIVES[name].generates for name in self.get_selected(OBJECTIVE))

    @property
    def _is_full(self) -> bool:
        return FULL in self._get_entered(QUANTIZATION)

    def get_selected(self, key: str) -> list[str]:
        """Returns those of a setting's entered values that are valid choices."""
        entered = self._get_entered(key)
        if key == OBJECTIVE:
            return [name for name in entered if name in self.objectives] or self.objectives[:1]
        choices = self._get_choices(key)
        return [value for value in entered if value in choices] if choices else entered

    def get_fields(self) -> dict[str, FieldInfo]:
        """Returns the settings that apply now, by dotted key."""
        fields = {"name": _ALL_FIELDS["name"], **_get_objective_fields(self.get_selected(OBJECTIVE)), **_SECTION_FIELDS}
        return {key: field for key, field in fields.items() if self._applies(key)}

    def describe(self, key: str) -> tuple[str, str]:
        """Returns a setting's title and help."""
        if key in _TITLE_AND_HELP:
            return _TITLE_AND_HELP[key]
        field = self._get_field(key)
        return str(field.title), str(field.description)

    def get_default(self, key: str) -> str:
        """Returns a setting's default as text. It is blank if the selected objectives have different defaults."""
        defaults = {"" if field.is_required() else _to_text(field.default) for field in self._get_definitions(key)}
        return defaults.pop() if len(defaults) == 1 else ""

    def reset_to_default(self, key: str) -> None:
        self.state[key] = "" if key in _OBJECTIVE_FIELDS else self.get_default(key)

    def describe_changes(self) -> dict[str, str]:
        """Describes each setting that is not at its default, by dotted key."""
        changes = {}
        for key, field in self.get_fields().items():
            if (value := ", ".join(self.get_selected(key))) and value != self.get_default(key):
                changes[key] = f"{field.title} {value}"
        return changes

    def describe_ignored(self) -> list[str]:
        """Returns a sentence for each value that was entered and will not be used."""
        fields, objectives = self.get_fields(), self.get_selected(OBJECTIVE)
        labels = comma_list(OBJECTIVES[name].label for name in objectives)
        unsuited = [OBJECTIVES[name].label for name in self._get_entered(OBJECTIVE) if name not in objectives]
        warnings = [f"{comma_list(unsuited)} cannot learn from this dataset, so it is {labels}."] if unsuited else []
        reasons = {"objective": labels, **_IGNORED_BECAUSE_OF}
        for key, field in _ALL_FIELDS.items():
            used = self.get_selected(key) if key in fields else []
            unused = ", ".join(value for value in self._get_entered(key) if value not in used)
            if unused and (key in _OBJECTIVE_FIELDS or unused != self.get_default(key)):
                is_about_answers = key.startswith(ANSWER_KEYS) and not self.generates
                reason = "a reward model" if is_about_answers else reasons.get(key.partition(".")[0], "this form")
                warnings.append(f"{field.title} {truncate(unused, 40)} does not apply to {reason}.")
        for key in self._get_paused_sweep():
            warnings.append(f"One run takes only the first of the sweep's values for {self.describe(key)[0]}.")
        return warnings

    def set_sweep(self, enabled: bool) -> None:
        if enabled:
            self.state |= self._get_paused_sweep() | {_PAUSED_SWEEP: {}}
        else:
            values = {key: self._get_values(key) for key in (OBJECTIVE, *_ALL_FIELDS)}
            self.state[_PAUSED_SWEEP] = {key: [texts[0], self.state[key]] for key, texts in values.items() if texts[1:]}
            self.state |= {key: first for key, (first, _) in self.state[_PAUSED_SWEEP].items()}
        self.state[_SWEEP] = enabled

    def control(self, key: str, width: str, *, has_tooltip: bool = True) -> Component:
        label, help = self.describe(key)
        tooltip = help if has_tooltip else None
        if choices := self._get_choices(key):
            selected, placeholder = self.get_selected(key), self.get_default(key) if key in _OBJECTIVE_FIELDS else None
            options = dropdown_choices(choices)
            dropdown = partial(ui.dropdown, choices=options, trigger=True, width=width, tooltip=tooltip)
            if self.is_sweep:
                return dropdown(key, label, placeholder, values=selected)
            return dropdown(key, label, placeholder, value=next(iter(selected), ""))
        placeholder = get_blank_meaning(self._get_field(key)) or self.get_default(key)
        if key in _OBJECTIVE_FIELDS:
            placeholder = placeholder or "each objective's own"
        textbox = partial(ui.textbox, multiline=key in _LONG_TEXT_KEYS, spellcheck=False, width=width, tooltip=tooltip)
        return textbox(key, label, placeholder, self.state[key])

    def to_settings(self) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """Returns the settings that have one value, and the sweep grid of those that have several."""
        entries: dict[str, list[Any]] = {OBJECTIVE: self.get_selected(OBJECTIVE)}
        for key in self.get_fields():
            if texts := [text for text in self._get_values(key) if self._allows(key, text)]:
                entries[key] = [re.findall(r"[^\s,]+", text) if _is_list(key) else text for text in texts]
        if self.state[CLUSTER] in (THIS_MACHINE, OTHER_HARDWARE):
            del entries[CLUSTER]
        if "hardware.gpus" in entries and entries.get("hardware.processes") == ["1"]:
            del entries["hardware.processes"]  # It follows the list of GPUs.
        if self._is_full and len(entries.pop(QUANTIZATION)) > 1:
            raise InputError("A sweep cannot mix full fine-tuning with LoRA. Start the full run by itself.")
        single = {key: options[0] for key, options in entries.items() if len(options) == 1}
        values = with_overrides({"model": {}} | ({"lora": None} if self._is_full else {}), single)
        return values, {key: options for key, options in entries.items() if len(options) > 1}

    def _applies(self, key: str) -> bool:
        section, _, name = key.partition(".")
        if key.startswith(ANSWER_KEYS) and not self.generates:
            return False
        if section == "judge" and name != "kind":
            return any(name in JUDGE_KEYS.get(kind, ()) for kind in self._get_entered("judge.kind"))
        if key in ("hardware.nodes", "hardware.gpus"):
            return self.runs_elsewhere == (key == "hardware.nodes")
        if section == "lora":
            return not self._is_full
        return not (key == "data.validation_fraction" and self.has_validation_file)

    def _get_entered(self, key: str) -> list[str]:
        value = self.state.get(key)
        return [text for text in (value if isinstance(value, list) else [value]) if text]

    def _get_values(self, key: str) -> list[str]:
        """Returns a setting's values. In a sweep, one text box holds several."""
        texts = self._get_entered(key)
        if self.is_sweep and key not in _FREE_TEXT_KEYS:
            texts = [part for text in texts for part in re.split(";" if _is_list(key) else "[;,]", text)]
        return list(dict.fromkeys(text.strip() for text in texts if text.strip()))

    def _allows(self, key: str, value: str) -> bool:
        return value in (self._get_choices(key) or [value])

    def _get_paused_sweep(self) -> dict[str, str | list[str]]:
        swept = self.state.get(_PAUSED_SWEEP, {})
        return {key: several for key, (first, several) in swept.items() if self._get_entered(key) == [first]}

    def _get_field(self, key: str) -> FieldInfo:
        """Returns a setting's field. If several selected objectives have it, it is the last one's."""
        return (self._get_definitions(key) or [_ALL_FIELDS[key]])[-1]

    def _get_definitions(self, key: str) -> list[FieldInfo]:
        if key not in _OBJECTIVE_FIELDS:
            return [_ALL_FIELDS[key]]
        by_objective = (_get_objective_fields([name]) for name in self.get_selected(OBJECTIVE))
        return [fields[key] for fields in by_objective if key in fields]

    def _get_choices(self, key: str) -> dict[str, str]:
        """Returns the labels of a setting's choices, or nothing for a setting that is typed in."""
        if key == OBJECTIVE:
            return {name: OBJECTIVES[name].label for name in self.objectives}
        if key == QUANTIZATION:
            return METHODS
        parts: list[Any] = []
        for kind in (field.annotation for field in self._get_definitions(key)):
            parts += [kind] if get_origin(kind) in (None, Literal, list) else get_args(kind)
        if not all(part is bool or get_origin(part) is Literal for part in parts):
            return {}
        named = {value: value for part in parts for value in get_args(part)}
        return named | ({"false": "no", "true": "yes"} if bool in parts else {})


def _is_list(key: str) -> bool:
    return key in _ALL_FIELDS and get_origin(_ALL_FIELDS[key].annotation) is list


def _to_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return format_exact(value)
    return "" if value is None else str(value)
