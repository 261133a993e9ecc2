"""The experiment form's card for published recipes, and for loading and saving config files."""

import base64
from functools import partial
from pathlib import Path
from typing import Any

from h2o_wave import FormCard, ui
from markupsafe import Markup

from llm_studio.errors import InputError
from llm_studio.recipes.importer import OURS, REMOTE_CODE, ImportedConfig, import_config_text
from llm_studio.recipes.published import RECIPES, Recipe
from llm_studio.recipes.trl_datasets import SEVERAL_DATASETS
from llm_studio.settings.config import DATASET_KEYS, dump_yaml, flatten_config, with_overrides
from llm_studio.settings.loading import load_config, read_config_values
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.settings.sweeps import SweepGrid
from llm_studio.studio.descriptions import Dataset
from llm_studio.utils.wording import comma_list

from .fields import HALF, QUARTER, dropdown_choices
from .html import action, banner, card, chip, details, heading, html, joined, muted, notice, table
from .page import Page
from .rule_picker import RulePicker
from .settings_form import SettingsForm

RECIPE, _FILE, _DEVICES, _TRAINER = "recipe", "config_file", "devices", "trainer"
_GUESS = "guess"
_STARTING_MODEL = ("model.name", "model.adapter", "model.revision")
_RECIPE_KEYS = (
    "objective.",
    "lora.",
    "training.",
    "data.max_length",
    "data.max_prompt_length",
    "data.max_answer_length",
)
_FILE_HINT = (
    "The studio's own YAML, TRL's, the alignment handbook's or LLaMA-Factory's. The dataset chosen above stays."
)
_DEVICES_HELP = "Other tools give a batch for each device, and seldom say how many there were."
_TRAINER_HELP = "TRL's files do not say which trainer they are for."
_REMOTE_CODE = "The file asks to run the model's own code. Say yes only for a publisher that you trust."


class ConfigFilesMixin(Page):
    form: SettingsForm
    rules: RulePicker
    dataset: Dataset
    continues: bool
    _loaded: tuple[str, ImportedConfig] | None = None  # The last file's name, and what became of it.
    _has_uploaded = False  # Wave's upload box then takes no other file, until it is shown anew.

    def get_settings(self) -> tuple[dict[str, Any], SweepGrid]:
        raise NotImplementedError

    def config_files_card(self, *, has_sft_stage: bool) -> FormCard:
        self.state.transient |= {RECIPE, _FILE, _DEVICES, _TRAINER}
        choices = dropdown_choices({name: recipe.title for name, recipe in RECIPES.items()})
        recipe = RECIPES.get(self.get_text(RECIPE))
        trainers = dropdown_choices({_GUESS: "Guess it"} | {name: kind.label for name, kind in OBJECTIVES.items()})
        file_options = [
            self.textbox(_DEVICES, "Devices that it was run on", "1", tooltip=_DEVICES_HELP, width=QUARTER),
            ui.dropdown(
                _TRAINER,
                "TRL's trainer",
                value=self.get_text(_TRAINER) or _GUESS,
                choices=trainers,
                tooltip=_TRAINER_HELP,
                trigger=True,
                width=QUARTER,
            ),
        ]
        upload = ui.file_upload(_FILE, "Load", file_extensions=["yaml", "yml"], max_file_size=1, height="170px")
        return card(
            "top",
            heading("A published recipe", "It sets the objective, the weights, the training and the lengths."),
            ui.dropdown(
                RECIPE, "Recipe", "Choose one", self.get_text(RECIPE), choices=choices, trigger=True, width=HALF
            ),
            _describe_recipe(recipe) if recipe else None,
            heading("A config file", _FILE_HINT),
            ui.inline(file_options),
            chip("Load another file", "another_file") if self._has_uploaded else upload,
            self._describe_loaded(),
            self._save_link(),
            muted("The file holds the second stage. Queue it with submit --sft-first.") if has_sft_stage else None,
        )

    def on_recipe(self) -> None:
        self.form.load_sections(RECIPES[self.get_text(RECIPE)].settings, _RECIPE_KEYS)

    def on_another_file(self) -> None:
        self._has_uploaded = False

    def on_config_file(self) -> None:
        self._has_uploaded = True
        name, text = self.studio.uploads.take_config(self.state.pop(_FILE)[0])
        if not (devices := self.get_text(_DEVICES).strip() or "0").isdecimal():
            raise InputError("The number of devices must be a whole number. Correct it, and load the file again.")
        objective = trainer if (trainer := self.get_text(_TRAINER)) in OBJECTIVES else None
        imported = import_config_text(text, Path(name), int(devices) or None, objective)
        if refused := _refused_settings(imported):
            body = joined(["These keys cannot be carried over, so the result will differ.", _keys_table(refused)])
            self.confirm("Load it without these?", body, "Load without them", partial(self._load, name, imported))
        else:
            self._load(name, imported)

    def on_trust_remote_code(self) -> None:
        self.state[REMOTE_CODE] = "true"

    def _load(self, name: str, imported: ImportedConfig) -> None:
        kept = {"data.train": "any"}  # The dataset takes its place.
        if self.continues or "model.name" not in flatten_config(imported.settings):
            kept |= {key: text for key in _STARTING_MODEL if (text := self.get_text(key))}
        config = load_config(with_overrides(imported.settings, kept))
        self.form.load(read_config_values(config))
        self.rules.load(imported.settings.get("rules") or ())
        self._loaded, self.state[RECIPE] = (name, imported), ""

    def _describe_loaded(self) -> str | None:
        if self._loaded is None:
            return None
        name, imported = self._loaded
        given = flatten_config(imported.settings)
        data_keys = [f"data.{key}" for key in DATASET_KEYS if given.get(f"data.{key}")]
        data_keys += [key for key, reason in imported.refused.items() if reason == SEVERAL_DATASETS]
        parts = [notice(f"{name} is loaded, as a config of {imported.tool}.", "good")]
        if imported.asks_for_remote_code and self.get_text(REMOTE_CODE) != "true":
            parts.append(banner(_REMOTE_CODE, action("Yes, run it", "trust_remote_code", "button")))
        if refused := _refused_settings(imported):
            parts.append(notice(f"Left out, though they change the result: {', '.join(refused)}.", "warning"))
        notes = [note for note in imported.notes if REMOTE_CODE not in note and "data.train" not in note]
        if data_keys:
            notes.append(f"{self.dataset.title} takes the place of the file's data ({comma_list(data_keys, 20)}).")
        if self.continues and "model.name" in given:
            notes.append("The weights that this experiment goes on from take the place of the file's model.")
        parts.append(_small_lines(notes))
        if imported.tool != OURS:
            parts.append(details(f"Carried over ({len(imported.carried)})", _keys_table(imported.carried, "Setting")))
            parts.append(
                details(f"No effect on the result ({len(imported.no_effect)})", _keys_table(imported.no_effect))
            )
        return joined(parts)

    def _save_link(self) -> str:
        """Returns a link that holds the file itself, so that it is always of what the form now shows."""
        try:
            values, grid = self.get_settings()
            folder = self.studio.dataset_folder(self.dataset.id)
            files = {"data.train": str(folder.train_file()), "data.validation": folder.validation_file()}
            config = load_config(with_overrides(values, files))
        except InputError:
            return muted("These settings can be saved once they have no error.")
        if grid:
            return muted("A config file holds one run. Turn the sweep off to save these settings.")
        text = dump_yaml(config.model_dump(mode="json"))  # A blank learning rate stays blank.
        address = f"data:application/yaml;base64,{base64.b64encode(text.encode()).decode()}"
        return html('<a download="config.yaml" href="{}">Save these settings as YAML</a>', address)


def _describe_recipe(recipe: Recipe) -> str:
    published = f"It was published with {recipe.model['name']}. The model and the dataset chosen above stay."
    source = html('Source: <a href="{0}" target="_blank" rel="noreferrer">{0}</a>', recipe.source)
    return _small_lines([source, published, *recipe.differences])


def _small_lines(lines: list[str]) -> Markup:
    return joined(html('<p class="small">{}</p>', line) for line in lines)


def _refused_settings(imported: ImportedConfig) -> dict[str, str]:
    """Returns the refused keys, but for those that name the data, which the form's dataset replaces."""
    return {key: reason for key, reason in imported.refused.items() if reason != SEVERAL_DATASETS}


def _keys_table(reasons: dict[str, str], header: str = "Why") -> str:
    return table(["Key", header], reasons.items())
