"""The page that sets up an evaluation."""

import re
from itertools import chain

from h2o_wave import Component, FormCard, ui

from llm_studio.errors import AmbiguousTableError, InputError
from llm_studio.settings.evaluation import EvaluationConfig
from llm_studio.studio.inputs import DataChoice, UploadRef

from ..widgets.dataset_page import dataset_labels
from ..widgets.endpoint_picker import EndpointPickerMixin
from ..widgets.fields import (
    BASELINE_PROMPT,
    GROUP_BY,
    HALF,
    MODEL_HINT,
    QUARTER,
    dropdown_choices,
    present,
    setting_box,
    table_upload,
)
from ..widgets.html import action, card, html, muted, title
from ..widgets.page import Cards, PageContext
from ..widgets.rule_picker import INHERITED, RULE_SET, RulePicker

_OTHER, _START, _HELD_OUT, _FILE = "other", "start", "held_out", "file"
_SETTINGS = (
    ("evaluation.prompts", "generation.max_tokens", "generation.temperature", "generation.top_p"),
    ("generation.seed", "evaluation.tasks", "evaluation.task_examples", "evaluation.concurrency"),
)
_SUBTITLE = "Both models answer the same prompts. Then you or a judge can read them."
_COLUMN_HINT = "Type the prompt's column or the sheet. To say more, import the file as a dataset, and choose that here."


class EvaluationSetupPage(EndpointPickerMixin):
    nav_item, title = "evaluations", "New evaluation"

    def __init__(self, context: PageContext, experiment_id: str | None) -> None:
        super().__init__(context)
        self.runs = {str(run.id): run.title for run in self.studio.serving.experiments()}
        model = experiment_id if experiment_id in self.runs else next(iter(self.runs), _OTHER)
        is_run = model != _OTHER
        self.state |= {"model": model, "against": _START if is_run else _OTHER, "data": _HELD_OUT if is_run else _FILE}
        self.state["evaluation.skip_trained"] = True
        self.rules = RulePicker(self.studio, self.state)
        self.rules.inherited_label, self.state[RULE_SET] = "The run's own, if it has any", INHERITED
        self.state.pinned = {"model", "against", "data"}
        if experiment_id:  # The address names the model, and no draft overrules it.
            self.state.transient.add("model")

    @property
    def upload(self) -> UploadRef | None:
        return UploadRef(self.get_text("file")) if self.get_text("file") else None

    def sync_with_state(self) -> None:
        for name, choices in self._get_choices().items():
            if self.state[name] not in choices:
                self.state.reset(name)
        if self.upload and not self.studio.uploads.exists(self.upload.id):
            self.state.reset("file")

    def render(self) -> Cards:
        choices = self._get_choices()
        sides = [self._dropdown(side, side.capitalize(), choices[side]) for side in ("model", "against")]
        names = [
            self.textbox(f"{side}_name", label, MODEL_HINT, width=HALF, spellcheck=False)
            for side, label in (("model", "The model's name"), ("against", "The name of the model to compare against"))
            if self.state[side] == _OTHER
        ]
        pickers = present(
            *(self.endpoint_picker(f"{side}_name", HALF) for side in ("model", "against") if self.state[side] == _OTHER)
        )
        baseline_hint = "The model to compare against also answers with it. Blank: none."
        boxes = ([setting_box(EvaluationConfig, key, self.get_text(key)) for key in row] for row in _SETTINGS)
        skip = self.state["evaluation.skip_trained"]
        return {
            "what": card(
                "top",
                title("Set up the evaluation", _SUBTITLE),
                ui.inline(sides),
                ui.inline(names) if names else None,
                ui.inline(pickers) if pickers else None,
                self._dropdown("data", "Prompts", choices["data"]),
            ),
            "file": self._file_card() if self.state["data"] == _FILE else None,
            "launch": card(
                "top",
                ui.inline([self.rules.control(HALF), setting_box(EvaluationConfig, GROUP_BY, self.get_text(GROUP_BY))]),
                self.textbox(BASELINE_PROMPT, "Baseline system prompt", baseline_hint, multiline=True),
                *map(ui.inline, boxes),
                ui.checkbox("evaluation.skip_trained", "Leave out prompts that these runs were trained on", skip),
                ui.buttons([ui.button("start", "Start evaluation", primary=True)]),
            ),
        }

    def handle_change(self, name: str) -> None:
        if name == RULE_SET:
            self.state[BASELINE_PROMPT] = self.get_text(BASELINE_PROMPT) or self.rules.guide
        if name == "model" and name in self.state.transient:
            self.state.transient.remove(name)
            self.move_to(f"evaluate/{self.state[name]}" if self.state[name] in self.runs else "evaluate")

    def on_upload(self) -> None:
        self.state["file"] = self.state["upload"][0]

    def on_other_file(self) -> None:
        self.state["file"] = ""

    def on_start(self) -> None:
        keys = [BASELINE_PROMPT, GROUP_BY, *chain.from_iterable(_SETTINGS)]
        settings: dict[str, object] = {key: self.get_text(key).strip() for key in keys}
        settings["evaluation.tasks"] = re.findall(r"[^\s,]+", self.get_text("evaluation.tasks"))
        if self.state["data"] == _FILE:
            settings["data.columns.prompt"] = self.get_text("column").strip()
            settings["data.sheet"] = self.get_text("sheet").strip()
        settings = {key: value for key, value in settings.items() if value}
        settings["evaluation.skip_trained"] = self.state["evaluation.skip_trained"]
        if self.state[RULE_SET] != INHERITED:
            settings["rules"] = self.rules.to_settings()
        against = None if self.state["against"] == _START else self._get_model("against")
        try:
            pending = self.studio.evaluations.plan(self._get_model("model"), self._get_data(), against, settings)
        except AmbiguousTableError as error:
            raise InputError(f"{error.problem} {_COLUMN_HINT}") from None

        def start() -> None:
            self.redirect = f"evaluation/{self.studio.evaluations.submit(pending)}"
            self.state.mark_submitted()

        self.confirm_start(pending.planned.warnings, start)

    def _get_choices(self) -> dict[str, dict[str, str]]:
        models = self.runs | {_OTHER: "Another model…"}
        datasets = dataset_labels([dataset for dataset in self.studio.datasets.list() if not dataset.problem])
        data = {_HELD_OUT: "The held-out prompts of these runs", _FILE: "A file of prompts…", **datasets}
        return {"model": models, "against": {_START: "Its starting model"} | models, "data": data}

    def _get_model(self, side: str) -> str:
        return self.get_model_name(f"{side}_name") if self.state[side] == _OTHER else self.get_text(side)

    def _get_data(self) -> DataChoice:
        if self.state["data"] != _FILE:
            return None if self.state["data"] == _HELD_OUT else int(self.state["data"])
        if self.upload is None:
            raise InputError("Pick the file, and press Upload.")
        return self.upload

    def _dropdown(self, name: str, label: str, choices: dict[str, str]) -> Component:
        options = dropdown_choices(choices)
        return ui.dropdown(name, label, value=self.state[name], choices=options, trigger=True, width=HALF)

    def _file_card(self) -> FormCard:
        if self.upload is None:
            hint = muted("Any table that could be trained on, or one with a column named 'prompt' and no answers.")
            return card("top", hint, table_upload("230px"))
        name = html("<b>{}</b> &nbsp; {}", self.studio.uploads.name(self.upload.id), action("Change", "other_file"))
        column = self.textbox("column", "The prompt's column", "guessed", width=QUARTER)
        return card("top", name, ui.inline([column, self.textbox("sheet", "Sheet", "guessed", width=QUARTER)]))
