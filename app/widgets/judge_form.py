"""The form that configures a judge."""

from collections.abc import Callable

from h2o_wave import Component, ui

from llm_studio.settings.answers import DEFAULT_RUBRIC, JUDGE_KEYS, JudgeSettings
from llm_studio.studio.permissions import has_role
from llm_studio.utils.endpoint_keys import url_origin

from .endpoint_picker import EndpointPickerMixin
from .html import chip, joined, muted
from .reward_picker import RewardPickerMixin

JUDGE_KINDS = {"endpoint": "An LLM at an endpoint", "model": "An LLM on this machine", "reward_model": "A reward model"}
_DESCRIPTIONS = {
    "endpoint": "Any OpenAI-compatible server. It reads each pair in both orders, and gives its reasons.",
    "model": "A Hub name or a folder. It reads each pair in both orders. Small models judge poorly.",
    "reward_model": "An experiment's id, a Hub name or a folder: a reward model, or a classifier with a wanted label.",
}
_WIDTHS = {"url": "38%", "model": "30%", "label": "24%", "concurrency": "160px", "reply_tokens": "160px"}


class JudgeFormMixin(EndpointPickerMixin, RewardPickerMixin):
    """Adds a judge's fields to a page. In the form state, each field has the name of its setting."""

    judge_kinds: tuple[str, ...] = tuple(JUDGE_KINDS)
    _has_last_judge = False

    def on_kind(self, kind: str) -> None:
        """Switches the kind of judge. Each kind remembers its own model."""
        self.state[f"model of {self.state['kind']}"] = self.get_text("model")
        self.state |= {"kind": kind, "judge_key": "", "model": self.state.pop(f"model of {kind}", "")}

    def input_name(self, key: str) -> str:
        return key.removeprefix("judge.")

    def prefill_judge(self, judge: JudgeSettings) -> None:
        self.state.set_defaults(_to_fields(judge))

    def prefill_last_judge(self, find: Callable[[], JudgeSettings | None]) -> None:
        """Prefills the form only once, since `find` reads other jobs' folders, and a live page renders often."""
        if self._has_last_judge:
            return
        last, self._has_last_judge = find(), True
        self.state.pinned = {"kind", "url", "model"}
        self.state.set_defaults(_to_fields(last) if last else _to_fields(JudgeSettings()) | {"kind": "endpoint"})

    def get_judge_settings(self) -> dict[str, str]:
        values = {name: self.get_text(name).strip() for name in JUDGE_KEYS[self.state["kind"]]}
        return {"kind": self.state["kind"]} | {name: value for name, value in values.items() if value}

    def save_judge_key(self, judge: dict[str, str]) -> None:
        """Saves the endpoint's API key. It is called only once the user has agreed to what will be sent."""
        if judge["kind"] == "endpoint" and self.get_text("judge_key").strip():
            self.studio.keys.set_endpoint_key(judge["url"], self.get_text("judge_key"))
            self.state["judge_key"] = ""

    def judge_chips(self, none_label: str = "") -> str:
        """Returns a chip for each kind of judge. `none_label` adds one for having no judge."""
        kinds = ({"none": none_label} if none_label else {}) | {kind: JUDGE_KINDS[kind] for kind in self.judge_kinds}
        return joined(chip(label, f"kind:{name}", name == self.state["kind"]) for name, label in kinds.items())

    def judge_fields(self, rubric: str | None = DEFAULT_RUBRIC) -> list[Component | str | None]:
        """`rubric` says what a blank one means. None is for a rule's questions, which take no rubric."""
        kind, fields = self.state["kind"], JudgeSettings.model_fields
        if kind == "none":
            return []
        boxes = {
            name: self.textbox(name, fields[name].title, tooltip=fields[name].description, width=width)
            for name, width in _WIDTHS.items()
            if name in JUDGE_KEYS[kind]
        }
        limits = [boxes.pop(name) for name in ("concurrency", "reply_tokens") if name in boxes]
        if kind == "endpoint" and has_role("admin"):
            is_saved = url_origin(self.get_text("url").strip()) in self.studio.keys.endpoints()
            hint = "One is saved for this address" if is_saved else "It will be saved"
            boxes["key"] = self.textbox("judge_key", "Key, if it needs one", hint, password=True, width="28%")
        rubric_box = self.textbox("rubric", "Rubric: what makes an answer better?", rubric, multiline=True)
        return [
            muted(_DESCRIPTIONS[kind]) if rubric else None,
            self.endpoint_picker("model", "38%", label="A saved endpoint's model") if kind == "endpoint" else None,
            self.reward_picker("model", "38%") if kind == "reward_model" else None,
            ui.inline(list(boxes.values()), align="start"),
            rubric_box if rubric and "rubric" in JUDGE_KEYS[kind] else None,
            ui.inline(limits) if limits else None,
        ]


def _to_fields(judge: JudgeSettings) -> dict[str, str | bool]:
    return {name: value if isinstance(value, bool) else str(value or "") for name, value in judge.model_dump().items()}
