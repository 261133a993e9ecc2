"""The page that sets up a job to generate pairs from a dataset's prompts."""

from typing import Any

from h2o_wave import Component, FormCard, ui

from llm_studio.models.hardware import suggested_models
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import flatten_config
from llm_studio.settings.pairs import PairsConfig
from llm_studio.utils.wording import pluralize

from ..widgets.fields import HALF, MODEL_HINT, QUARTER, dropdown_choices, present, setting_box
from ..widgets.html import action, card, chip, heading, joined, muted, small, title
from ..widgets.judge_form import JudgeFormMixin
from ..widgets.page import Cards, FieldValue, PageContext
from ..widgets.rule_picker import NO_RULES, RULE_SET, RulePicker

_TRIAL_PROMPTS = 10
_TRIAL_HINT = "A trial shows its pairs and the time for the rest, and its work is kept."
_METHODS = {
    "answers": (
        "Against my good answers",
        "Your answers are chosen, and the model's own are rejected. So it learns to stop writing as it does now.",
    ),
    "guide": (
        "From a style guide",
        "A stronger model, or the same one reading your guide, writes the chosen answer. "
        "The guide is not included in the training pairs.",
    ),
    "candidates": (
        "Rank several answers",
        "One or more models answer each prompt several times, and a judge or people say which are better.",
    ),
}
_SAMPLING = ("generation.answers", "generation.temperature", "generation.max_tokens")
_ADVANCED = ("generation.top_p", "generation.seed", "pairs.concurrency", "model.chat_template")
_CHOICES = {  # The first is the default.
    "model.quantization": ("Quantization", {"none": "none", "nf4": "nf4", "int8": "int8"}),
    "pairs.keep_cut": (
        "Keep truncated answers",
        {"auto": "With the template 'continue'", "true": "Yes", "false": "No"},
    ),
}


class PairsSetupPage(JudgeFormMixin):
    """The form for a dataset or, with `again`, for the dataset and the settings of an earlier pairs job."""

    nav_item, title = "pairs", "Make pairs"

    def __init__(self, context: PageContext, dataset_or_job_id: str, *, again: bool = False) -> None:
        super().__init__(context)
        plan = self.studio.pairs.folder(int(dataset_or_job_id)).plan() if again else None
        self.dataset = self.studio.datasets.get((plan.dataset_id or 0) if plan else int(dataset_or_job_id))
        self.methods = [name for name in _METHODS if name != "answers" or self.dataset.kind != "prompts"]
        self.suggested_models, self.shows_advanced = suggested_models(list(self.studio.gpus())), False
        self.state["method"] = plan.method if plan else "candidates" if self.dataset.kind == "prompts" else "answers"
        config = plan.config if plan else PairsConfig()
        self.prefill_judge(config.judge if plan else JudgeSettings())
        self.state |= {"writer": plan.asked_model if plan else self.suggested_models[0], "model.quantization": "none"}
        self.state["pairs.keep_cut"] = "auto"
        self.previous_settings = flatten_config(
            config.model_dump(exclude_defaults=True, exclude={"judge", "data", "rules"})
        )
        self.state |= {name: _to_form_value(name, value) for name, value in self.previous_settings.items()}
        self.rules = RulePicker(self.studio, self.state, config.rules, None if plan else self.dataset.id)
        self._fill_guide()

    @property
    def method(self) -> str:
        return self.get_text("method")

    def sync_with_state(self) -> None:
        is_chosen = any(self.get_text(key) != next(iter(choices)) for key, (_, choices) in _CHOICES.items())
        self.shows_advanced = is_chosen or any(map(self.get_text, self._advanced_keys()))

    def render(self) -> Cards:
        methods = joined(chip(_METHODS[name][0], f"method:{name}", name == self.method) for name in self.methods)
        models = joined(chip(name.split("/")[-1], f"writer_chip:{name}") for name in self.suggested_models)
        subtitle = f"From {self.dataset.title}, with {pluralize(self.dataset.examples, 'example')}."
        second_model_key = "pairs.teacher" if self.method == "guide" else "pairs.other_models"
        hint = "The same model" if self.method == "guide" else "None. Put spaces between several"
        model_box = self.textbox("writer", "The model that you will train", width=HALF)
        pickers = present(self.endpoint_picker("writer", HALF), self.endpoint_picker(second_model_key, HALF))
        sampling = [self._setting_box(key, QUARTER, "auto" if key == "generation.answers" else "") for key in _SAMPLING]
        buttons = [ui.button("try", "Try ten prompts", primary=True), ui.button("use_all", "Use all at once")]
        return {
            "how": card("top", title("Make pairs", subtitle), methods, muted(_METHODS[self.method][1])),
            "writers": card(
                "top",
                heading("Who writes", f"{MODEL_HINT}."),
                ui.inline([model_box, self._setting_box(second_model_key, HALF, hint)]),
                ui.inline(pickers) if pickers else None,
                small(models),
                self._guide_box() if self.method == "guide" else None,
                ui.inline(sampling),
                *(self._advanced_rows() if self.shows_advanced else [action("Advanced", "advanced")]),
            ),
            "judge": self._judge_card(),
            "launch": card("top", ui.buttons(buttons), muted(_TRIAL_HINT)),
        }

    def handle_change(self, name: str) -> None:
        if name == RULE_SET:
            self._fill_guide()

    def _fill_guide(self) -> None:
        self.state["pairs.guide"] = self.get_text("pairs.guide") or self.rules.guide

    def on_method(self, method: str) -> None:
        self.state["method"] = method if method in self.methods else self.method

    def on_writer_chip(self, name: str) -> None:
        self.state["writer"] = name

    def on_advanced(self) -> None:
        self.shows_advanced = True

    def can_reveal(self, key: str) -> bool:
        return key in (*self._advanced_keys(), *_CHOICES)

    def on_setting(self, key: str) -> None:
        super().on_setting(key)
        self.shows_advanced |= self.can_reveal(key)

    def on_try(self) -> None:
        self._start(_TRIAL_PROMPTS)

    def on_use_all(self) -> None:
        self._start(None)

    def _start(self, prompts: int | None) -> None:
        model = self.get_model_name("writer")
        guide_keys = ("pairs.guide", "pairs.teacher") if self.method == "guide" else ()
        keys = (*_SAMPLING, *self._advanced_keys(), *guide_keys, "model.quantization")
        entered: dict[str, FieldValue] = {key: self.get_text(key).strip() for key in keys}
        entered["pairs.other_models"] = self.get_text("pairs.other_models").split() if self.method != "guide" else []
        entered["pairs.keep_cut"] = self.get_text("pairs.keep_cut").replace("auto", "")
        entered["pairs.every_pair"] = self._judge_ranks() and self.state.get("pairs.every_pair")
        judge = self.get_judge_settings()
        carried_over = {key: value for key, value in self.previous_settings.items() if not key.startswith("pairs.")}
        settings = {key: value for key, value in (carried_over | entered).items() if value}
        settings |= {
            "pairs.method": self.method,
            "pairs.prompts": prompts,
            "judge": judge,
            "rules": self.rules.to_settings(),
        }
        planned = self.studio.pairs.plan(model, self.dataset, settings)
        self.start_pairs(planned, lambda: self.save_judge_key(judge), self.state.mark_submitted)

    def _advanced_keys(self) -> list[str]:
        """A judge at an endpoint has the box for the requests at once, which holds for the whole job."""
        return [key for key in _ADVANCED if key != "pairs.concurrency" or self.state["kind"] != "endpoint"]

    def _judge_ranks(self) -> bool:
        return self.method == "candidates" and (self.state["kind"] != "none" or self.state[RULE_SET] != NO_RULES)

    def _judge_card(self) -> FormCard:
        if self.method == "candidates":
            header = heading(
                "Who chooses", self.judge_chips("People" if self.state[RULE_SET] == NO_RULES else "The rules alone")
            )
            hint = "You or your colleagues, a key press a pair. With a judge, you can still check its least sure ones."
            hint = (
                hint
                if self.state[RULE_SET] == NO_RULES
                else "The answer that breaks fewer is chosen, required ones first."
            )
        else:
            header = heading("Who checks", self.judge_chips("Nobody"))
            hint = "A judge would discard the pairs in which it does not prefer the chosen answer."
        label = "Keep every pair, and not only the best against the worst"
        keep_all = ui.checkbox("pairs.every_pair", label, bool(self.state.get("pairs.every_pair")))
        fields = self.judge_fields("Blank: the style guide") if self.method == "guide" else self.judge_fields()
        return card(
            "top",
            header,
            *(fields or [muted(hint)]),
            self.rules.control(HALF),
            keep_all if self._judge_ranks() else None,
        )

    def _guide_box(self) -> Component:
        hint = "Answer in two warm sentences, and end with one practical next step."
        return self.textbox("pairs.guide", "Style guide", hint, multiline=True)

    def _advanced_rows(self) -> list[Component]:
        dropdowns = [
            ui.dropdown(key, label, value=self.get_text(key), choices=dropdown_choices(choices), width=QUARTER)
            for key, (label, choices) in _CHOICES.items()
        ]
        return [ui.inline([self._setting_box(key, QUARTER) for key in self._advanced_keys()]), ui.inline(dropdowns)]

    def _setting_box(self, key: str, width: str, hint: str = "") -> Component:
        return setting_box(PairsConfig, key, self.get_text(key), width, hint)


def _to_form_value(name: str, value: Any) -> str | bool:
    if isinstance(value, bool):
        return str(value).lower() if name in _CHOICES else value
    return " ".join(value) if isinstance(value, list) else str(value)
