"""The page that sets up an experiment or a sweep."""

from contextlib import suppress
from typing import Any

from h2o_wave import Choice, Component, FormCard, ui

from llm_studio.data import example
from llm_studio.data.examples import ONLY_PROMPTS
from llm_studio.encoding.inspection import TokenInspection
from llm_studio.errors import InputError, MissingFilesError
from llm_studio.models.hardware import suggested_models
from llm_studio.settings import sweeps
from llm_studio.settings.config import Config, LengthSettings, with_overrides
from llm_studio.settings.loading import load_config
from llm_studio.settings.objectives import OBJECTIVES, comparable_objectives, objectives_for
from llm_studio.studio.descriptions import Dataset
from llm_studio.training import preflight
from llm_studio.utils.wording import pluralize, truncate

from ..widgets.advanced_settings import SEARCH, AdvancedSettings
from ..widgets.config_files import ConfigFilesMixin
from ..widgets.dataset_page import dataset_labels, filter_trainable
from ..widgets.endpoint_picker import EndpointPickerMixin
from ..widgets.experiment_actions import ExperimentActionsMixin
from ..widgets.fields import BASELINE_PROMPT, GROUP_BY, HALF, QUARTER, present
from ..widgets.html import card, chip, heading, html, joined, link, markup, muted, notice, scroll_anchor, snippet, title
from ..widgets.model_info import ModelInfoPanel
from ..widgets.page import Cards, PageContext
from ..widgets.reward_picker import RewardPickerMixin
from ..widgets.rule_picker import RULE_SET, RulePicker
from ..widgets.run_on import KEYS as RUN_ON_KEYS
from ..widgets.run_on import RunOnPicker
from ..widgets.setting_labels import QUANTIZATION, link_settings
from ..widgets.settings_form import OBJECTIVE, SettingsForm
from ..widgets.token_view import token_cards

_MAIN_SETTINGS = ("training.epochs", "training.learning_rate", "training.batch_size", "data.max_length")
_MODEL_ROW = {"model.name": HALF, OBJECTIVE: QUARTER, QUANTIZATION: QUARTER}
_SUBTITLES = {
    "new": "The defaults are a good start.",
    "clone": "With the settings of {}.",
    "continue": "Goes on from the weights of {}.",
}
_SWEEP_HINT = "Tick several choices, or type values with commas between them (semicolons between lists)."
_SFT_FIRST, _SFT_DATASET, _SFT_KEYS = "has_sft_stage", "sft_dataset", ("training.epochs", "training.learning_rate")
_SAME_DATASET = "same"
_SFT_HELP = (
    "The settings above then go on from its weights. Both stages are measured on this dataset's held-out prompts."
)
_BUNDLE_STEPS = (
    "<p>It holds the settings, the examples and any model that is not on the Hub. Unzip it where this package is "
    "installed, and in its folder run:</p>{}<p>Or, on Slurm:</p>{}"
    "<p>Then zip its <b>run</b> folder, and press <b>Import a run</b> under Experiments.</p>"
)
_BASICS = (*_MAIN_SETTINGS, "name", "model.name", QUANTIZATION, GROUP_BY, *RUN_ON_KEYS)


class ExperimentSetupPage(ConfigFilesMixin, EndpointPickerMixin, RewardPickerMixin, ExperimentActionsMixin):
    """The experiment form. The mode `new` starts from a dataset; `clone` and `continue` start from an experiment."""

    nav_item, title = "experiments", "New experiment"
    renders_on_input, dataset_was_lost, shows_config_files = True, False, False

    def __init__(self, context: PageContext, mode: str, source_id: str) -> None:
        super().__init__(context)
        experiments = self.studio.experiments
        values: dict[str, Any]
        if mode == "new":
            dataset_id, values = int(source_id), {"model": {"name": suggested_models(self.studio.gpus())[0]}}
            values = _with_adapter_lora_settings(values | self.studio.pairs.training_settings(dataset_id))
            if (dataset := self.studio.datasets.get(dataset_id)).kind == "prompts":
                raise InputError(ONLY_PROMPTS)
            if dataset.name == example.NAME:
                values |= example.RECIPE
        else:
            dataset_id = self._usable_dataset(experiments.get(int(source_id)).dataset_id)
            values = (experiments.config if mode == "clone" else experiments.continuation)(int(source_id))
            if self.studio.run_folder(int(source_id)).metadata().rate_is_default:
                values["training"]["learning_rate"] = None  # It goes on following the model and objective.
        source = "" if mode == "new" else link(experiments.get(int(source_id)).title, f"experiment/{source_id}")
        self.subtitle, self.continues = html(_SUBTITLES[mode], source), mode == "continue"
        self.form = SettingsForm(self.state, objectives_for(self.studio.datasets.get(dataset_id).kind), values)
        self.state["dataset"], self.run_on = str(dataset_id), RunOnPicker(self.studio, self.form)
        self.rules = RulePicker(self.studio, self.state, values.get("rules", ()), dataset_id if mode == "new" else None)
        self._guide = ""  # That of the chosen rule set, which the baseline prompt follows until the user edits it.
        self._follow_guide()
        self.is_new = mode == "new"  # Then the address names the dataset, and no draft overrules it.
        self.state.transient |= {SEARCH, "dataset"} if self.is_new else {SEARCH}
        self.advanced, self.shows_advanced = AdvancedSettings(self.form, _BASICS), False
        self.model_info, self.num_previews = ModelInfoPanel(self.studio), 0
        self.preview: tuple[object, TokenInspection] | None = None  # Its inputs, and its result.

    def sync_with_state(self) -> None:
        if self.get_text("dataset") not in [str(dataset.id) for dataset in self._get_datasets()]:
            self.state.reset("dataset")
            self.dataset_was_lost = True
        self.dataset = self.studio.datasets.get(int(self.get_text("dataset")))
        self._guide = self.rules.guide
        self.form.objectives = objectives_for(self.dataset.kind)
        self.form.has_validation_file = self.studio.datasets.audit(self.dataset.id)["validation_examples"] is not None

    def render(self) -> Cards:
        form, dataset = self.form, self.dataset
        labels = dataset_labels(usable := self._get_datasets())
        datasets = [ui.choice(str(item.id), f"{labels[str(item.id)]} ({item.examples:,})") for item in usable]
        implied = ("model.adapter", "model.revision") if self.continues else ()
        hidden = [truncate(change, 48) for key, change in self.advanced.get_changes().items() if key not in implied]
        advice = OBJECTIVES[form.get_selected(OBJECTIVE)[0]].advice
        audit = link(f"Review the audit's {pluralize(dataset.findings, 'finding')}.", f"dataset/{dataset.id}")
        pairs = link("Or make pairs of its answers first.", f"dataset/{dataset.id}/make-pairs")
        hints = [self.subtitle, audit if dataset.findings else "", pairs if dataset.kind == "answers" else ""]
        picker = ui.dropdown("dataset", "Dataset", value=str(dataset.id), choices=datasets, trigger=True, width=HALF)
        chips = [
            chip("Advanced", "advanced", self.shows_advanced),
            chip("Sweep several values", "sweep", form.is_sweep),
            chip("SFT, then preferences", "sft_first", self._has_sft_stage) if self._can_have_sft_stage else "",
            chip("Recipes and config files", "config_files", self.shows_config_files),
        ]
        basics = card(
            "top",
            title("Set up the experiment", joined(hints, " ")),
            notice("Its dataset is missing. Check the one chosen here.", "warning") if self.dataset_was_lost else None,
            ui.inline([picker, form.control("name", HALF)]),
            self.model_controls(),
            html('<div class="columns small"><div>{}</div>{}</div>', self.model_suggestions(), muted(advice)),
            ui.inline([form.control(key, QUARTER) for key in _MAIN_SETTINGS]),
            ui.inline(self.run_on.controls()),
            ui.inline(self.answer_controls()) if form.generates else None,
            ui.inline(self._sft_controls(datasets)) if self._has_sft_stage else None,
            joined([*chips, muted(f"Set under Advanced: {'; '.join(hidden)}.") if hidden else ""]),
        )
        model_card, cost = self.render_model_info()
        return {
            "basics": basics,
            "config_files": self.config_files_card(has_sft_stage=self._has_sft_stage)
            if self.shows_config_files
            else None,
            "advanced_settings": self.advanced.render() if self.shows_advanced else None,
            "launch": self._launch_card(cost),
            "model_facts": model_card,
            **self._token_preview(),
        }

    @property
    def _can_have_sft_stage(self) -> bool:
        return "sft" not in self.form.get_selected(OBJECTIVE)

    @property
    def _has_sft_stage(self) -> bool:
        return bool(self.state.get(_SFT_FIRST)) and self._can_have_sft_stage

    def _sft_controls(self, datasets: list[Choice]) -> list[Component]:
        others = [each for each in datasets if each.name != str(self.dataset.id)]
        choices = [ui.choice(_SAME_DATASET, "This dataset's chosen answers"), *others]
        return [
            ui.dropdown(
                _SFT_DATASET,
                "First, SFT on",
                value=self.get_text(_SFT_DATASET) or _SAME_DATASET,
                choices=choices,
                trigger=True,
                width=HALF,
                tooltip=_SFT_HELP,
            ),
            self.textbox("sft.training.epochs", "SFT epochs", "1", width=QUARTER),
            self.textbox("sft.training.learning_rate", "SFT learning rate", "by model size", width=QUARTER),
        ]

    def model_controls(self) -> Component:
        return ui.inline([self.form.control(key, width) for key, width in _MODEL_ROW.items()], align="start")

    def answer_controls(self) -> list[Component]:
        kinds = self.form.get_selected("judge.kind")
        return present(
            self.rules.control(HALF),
            self.form.control(GROUP_BY, QUARTER),
            self.endpoint_picker("judge.model", QUARTER, label="Judge model") if "endpoint" in kinds else None,
            self.reward_picker("judge.model", QUARTER) if "reward_model" in kinds else None,
        )

    def _get_datasets(self) -> list[Dataset]:
        return filter_trainable(self.studio.datasets.list())

    def _usable_dataset(self, dataset_id: int) -> int:
        """Returns this dataset's id, or another's if it is lost: a run's settings and weights are still useful."""
        usable_ids = [dataset.id for dataset in self._get_datasets()]
        if not usable_ids:
            raise MissingFilesError("The experiment's dataset is missing, and there is no other. Add one first.")
        self.dataset_was_lost = dataset_id not in usable_ids
        return usable_ids[0] if self.dataset_was_lost else dataset_id

    def handle_change(self, name: str) -> None:
        if name == "dataset" and self.is_new:
            self.move_to(f"new/{int(self.get_text('dataset'))}")
        elif name == "dataset":
            self.dataset_was_lost = False
            self.sync_with_state()
        elif name in (RULE_SET, OBJECTIVE):
            self._follow_guide()

    def _follow_guide(self) -> None:
        guide = self.rules.guide if self.form.generates else ""
        if self.get_text(BASELINE_PROMPT) in ("", self._guide):
            self.state[BASELINE_PROMPT] = guide
        self._guide = guide

    def get_settings(self) -> tuple[dict[str, Any], sweeps.SweepGrid]:
        values, grid = self.form.to_settings()
        return values | {"rules": self.rules.to_settings() if self.form.generates else []}, grid

    def can_reveal(self, key: str) -> bool:
        return key in self.form.get_fields()

    def on_setting(self, key: str) -> None:
        super().on_setting(key)
        if key in self.advanced:
            self.shows_advanced = True
            self.advanced.reveal(key)

    def on_model(self, name: str) -> None:
        self.state["model.name"] = name

    def on_advanced(self) -> None:
        self.shows_advanced = not self.shows_advanced

    def on_config_files(self) -> None:
        self.shows_config_files = not self.shows_config_files

    def on_sft_first(self) -> None:
        self.state[_SFT_FIRST] = not self.state.get(_SFT_FIRST)

    def on_section(self, name: str) -> None:
        self.advanced.open_sections ^= {name}

    def on_only_changes(self) -> None:
        self.advanced.shows_only_changes = not self.advanced.shows_only_changes

    def on_default(self, key: str) -> None:
        self.form.reset_to_default(key)

    def on_sweep(self) -> None:
        self.form.set_sweep(not self.form.is_sweep)

    def on_tokens(self) -> None:
        dataset_id, model, limits = inputs = self._preview_inputs()
        self.preview = inputs, self.studio.datasets.inspect(dataset_id, model, **limits)
        self.num_previews += 1

    def on_start(self) -> None:
        self._queue(*self.get_settings())

    def on_methods(self) -> None:
        objectives = [
            name for name in comparable_objectives(self.dataset.kind) if name != "sft" or not self._has_sft_stage
        ]
        values, grid = sweeps.sweep_over_objectives(*self.get_settings(), objectives)
        names = ", ".join(OBJECTIVES[name].label for name in objectives)
        note = f"This queues {names}, each with its own defaults and learning rate, on the same held-out data."
        self._queue(values, grid, note)

    def on_bundle(self) -> None:
        values, grid = self.get_settings()
        if grid or self._has_sft_stage:
            raise InputError("A bundle holds one run. Turn off the sweep and the SFT stage.")
        planned = self.studio.bundles.plan(values, self.dataset, self.run_on.cards)
        route = f"bundles/{self.studio.bundles.keep(planned)}"
        warnings = [notice(warning, "warning") for warning in planned.warnings]
        steps = html(_BUNDLE_STEPS, snippet("llm-studio train config.yaml"), snippet("sbatch job.sbatch"))
        download = self.download_button("Download", route, "download_bundle", primary=True)
        self.open_dialog("The bundle", lambda: markup(*warnings, steps), [ui.button("close", "Close"), download])

    def _queue(self, values: dict[str, Any], grid: sweeps.SweepGrid, note: str = "") -> None:
        if self.run_on.cards is not None:
            raise InputError("The studio cannot start a run on other hardware. Make a bundle, or change Run on.")
        if self._has_sft_stage:
            sft = {key: text for key in _SFT_KEYS if (text := self.get_text(f"sft.{key}").strip())}
            sft_dataset = int(chosen) if (chosen := self.get_text(_SFT_DATASET)).isdecimal() else None
            submission = self.studio.stages.plan(values, self.dataset, grid, sft, sft_dataset)
        else:
            submission = self.studio.submissions.plan(values, self.dataset, grid)
        self.start_experiments(submission, note, self.state.mark_submitted)

    def _preview_inputs(self) -> tuple[int, dict[str, Any], dict[str, Any]]:
        values = sweeps.expand_grid(*self.form.to_settings())[0][0]
        keys = ("train_on", *LengthSettings.model_fields)
        limits = {key: value for key, value in values.get("data", {}).items() if key in keys}
        return self.dataset.id, values["model"], limits

    def _token_preview(self) -> Cards:
        """Returns the token preview, but only while the form still has the settings that it was made with."""
        with suppress(InputError):
            if self.preview and self.preview[0] == self._preview_inputs():
                return token_cards(self.preview[1], self.dataset.id, scroll_anchor(self.num_previews))
        return {}

    def model_suggestions(self) -> str:
        if self.continues:
            return muted("The earlier weights fit this model alone.")
        try:
            machine = self.run_on.machine()
        except InputError:  # The cost line says what is wrong.
            return ""
        chips = (chip(name.split("/")[-1], f"model:{name}") for name in suggested_models(machine.gpus))
        return html("{}<br>{}", muted(f"{machine.describe()}. These suit it:"), joined(chips))

    def render_model_info(self) -> tuple[FormCard | None, str]:
        """Returns the model's card, and the cost line beside the buttons. For a sweep, both are about the first run."""
        try:
            runs = sweeps.expand_grid(*self.form.to_settings())
            config = _build_config(runs[0][0])
            preflight.check_machine(config, machine := self.run_on.machine())
        except InputError as error:
            self.poll_seconds = None
            return None, html('<span class="fault">{}</span>', link_settings(str(error)))
        panel = self.model_info.render(config, self.dataset.id, machine)
        self.poll_seconds = self.model_info.poll_seconds
        prefix = muted("The first run:") if runs[1:] and not self.poll_seconds else ""
        cost = joined([prefix, self.model_info.cost], " ")
        return card("top", heading("About this model", config.model.name), panel), cost

    def _launch_card(self, cost: str) -> FormCard:
        label, hint = "Start experiment", ""
        if self.form.is_sweep:
            with suppress(InputError):  # The cost line says what is wrong.
                runs = pluralize(len(sweeps.expand_grid(*self.form.to_settings())), "run")
                label = f"Start {runs}"
                hint = f"{runs}, of at most {sweeps.MAX_RUNS}. {_SWEEP_HINT}"
        if self._has_sft_stage:
            label, cost = "Start both stages", joined([muted("The second stage:"), cost], " ")
        unused = " ".join(self.form.describe_ignored())
        can_start = self.run_on.cards is None
        buttons = present(
            ui.button("start", label, primary=True) if can_start else None,
            ui.button("methods", "Try several methods", disabled=len(self.form.objectives) < 2) if can_start else None,
            ui.button("bundle", "Make a bundle", primary=not can_start) if self.form.runs_elsewhere else None,
            ui.button("tokens", "Preview tokens"),
        )
        return card(
            "top",
            joined([hint and notice(hint), unused and notice(f"{unused} What you entered is kept.", "warning")]),
            ui.inline([ui.buttons(buttons), markup(cost, name="outlook")], justify="between"),
        )


def _build_config(values: dict[str, Any]) -> Config:
    return preflight.with_adapter_settings(load_config(with_overrides(values, {"data.train": "any"})))


def _with_adapter_lora_settings(values: dict[str, Any]) -> dict[str, Any]:
    with suppress(InputError):  # The form says what is wrong.
        if values["model"].get("adapter") and (lora := _build_config(values).lora):
            return values | {"lora": lora.model_dump()}
    return values
