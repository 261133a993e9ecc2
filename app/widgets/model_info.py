"""The setup form's panel about the model: its size, whether it fits in memory, and how it will be trained."""

import time
from collections.abc import Iterator
from concurrent.futures import Future

from llm_studio.errors import InputError
from llm_studio.models.hardware import Machine
from llm_studio.models.quantization import DEQUANTIZED_ON_LOAD, checkpoint_quantization
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import Config
from llm_studio.studio import Studio
from llm_studio.studio.models import ModelInfo
from llm_studio.studio.time_estimates import TimeEstimate, TimeEstimator
from llm_studio.training import preflight
from llm_studio.training.memory_estimate import MemoryEstimate, count_trainable_parameters, estimate_memory, uses_gpu
from llm_studio.utils.explanations import explain_error
from llm_studio.utils.wording import pluralize

from ..formatting import format_bytes, format_duration
from .html import html, joined, muted, notice, tag
from .page import run_in_background
from .setting_labels import link_settings

_RETRY_SECONDS = 30  # After that, the next change of the form retries a model that could not be read.
_NO_EARLIER_RUNS = "a rough guess until a run has finished"
_UNITS = ((1e9, "B"), (1e6, "M"), (1e3, "K"))
_THINKING_SUPPORT = {
    "never": "It answers at once, with no reasoning.",
    "by_default": "It reasons before it answers, unless that is turned off.",
    "on_request": "It can reason before it answers, when that is turned on.",
    "always": "It may reason before it answers, and its template has no switch for that.",
}
_THINKING_SETTING = {"auto": "Training follows most of your answers.", "on": "Here it is on.", "off": "Here it is off."}


class ModelInfoPanel:
    def __init__(self, studio: Studio) -> None:
        self._studio = studio
        self._survey_key: tuple[ModelRef, int] | None = None
        self._survey: Future[ModelInfo] | None = None
        self._surveyed_at = 0.0
        self._estimator: TimeEstimator | None = None
        self.poll_seconds: float | None = None
        self.cost = ""  # The time and the memory that the last rendered config needs.

    def render(self, config: Config, dataset_id: int, machine: Machine) -> str:
        """Returns the panel. It starts a survey of the model if needed: one at a time, however fast a name is typed."""
        key = (ModelRef.from_settings(config.model).with_changes(quantization="none", thinking="auto"), dataset_id)
        has_failed = self._survey and self._survey.done() and self._survey.exception()
        should_retry = has_failed and time.monotonic() > self._surveyed_at + _RETRY_SECONDS
        if self._survey is None or should_retry or (key != self._survey_key and self._survey.done()):
            self._survey_key, self._survey = key, run_in_background(lambda: self._studio.models.survey(*key))
            self._surveyed_at = time.monotonic()
        is_waiting = key != self._survey_key or not self._survey.done()
        self.poll_seconds = 0.5 if is_waiting else None
        if is_waiting:
            self.cost = muted("Working out the time and the memory. You need not wait.")
            return muted("Looking at the model.")
        self.cost = tag("See the problem with the model, below", "error")
        if error := self._survey.exception():
            return notice(explain_error(error), "warning")
        model_config, survey, longest = info = self._survey.result()
        try:
            preflight.check_hf_config(config, model_config)
            preflight.check_model(config, model_config, survey, machine)
        except InputError as refusal:
            return notice(str(refusal), "error")
        if self._estimator is None or self._estimator.dataset_id != dataset_id:
            self._estimator = self._studio.time_estimator(dataset_id)
        estimate = self._estimator.estimate(config, survey, machine)
        memory = estimate_memory(config, survey, model_config, machine, longest)
        duration, size = format_duration(estimate.seconds), format_bytes(memory.needed_bytes)
        figures = html("About <b>{}</b>, with <b>{}</b> of memory", duration, size)
        self.cost = joined([figures, "" if memory.fits else tag("Too large", "error")], " ")
        rows = self._rows(config, info, machine, memory, estimate)
        return html('<dl class="facts">{}</dl>', joined(html("<dt>{}</dt><dd>{}</dd>", *row) for row in rows))

    def _rows(
        self, config: Config, info: ModelInfo, machine: Machine, memory: MemoryEstimate, estimate: TimeEstimate
    ) -> Iterator[tuple[str, str]]:
        model_config, survey, _ = info
        experts = f", {_format_count(survey.in_experts)} of them in experts" if survey.in_experts else ""
        trained = _format_count(count_trainable_parameters(config, survey)) if config.lora else "All"
        yield "Size", f"{_format_count(survey.parameters)} parameters{experts}. {trained} are trained."
        yield "Steps", f"About {estimate.steps:,}." if config.training.max_steps is None else f"{estimate.steps:,}."
        runs, place = estimate.earlier_runs, f"on {machine.cluster}" if machine.cluster else "here"
        basis = f"at the pace of {pluralize(runs, 'earlier run')} {place}" if runs else _NO_EARLIER_RUNS
        duration = format_duration(estimate.seconds)
        extras = "harness tasks" if machine.is_local else "any wait in a queue"
        yield "Time", f"About {duration}, {basis}. Downloads, a judge and {extras} come on top."
        stored = checkpoint_quantization(model_config)
        expanded = f" Its {stored} weights are expanded for training." if stored in DEQUANTIZED_ON_LOAD else ""
        too_large = "" if memory.fits else tag("Too large", "error")
        yield "Memory", joined([too_large, link_settings(memory.message + expanded)], " ")
        obstacle = survey.sharing_obstacle if config.hardware.layout != "padded" else "hardware.layout is padded"
        shared = "Each is computed once for all its answers, after a check on the loaded model."
        yield (
            "Prompts",
            link_settings(f"They are not shared, which is slower, because {obstacle}." if obstacle else shared),
        )
        if survey.thinks:
            choice = "" if survey.thinks == "never" else _THINKING_SETTING[config.model.thinking]
            yield "Thinking", f"{_THINKING_SUPPORT[survey.thinks]} {choice}"
        if survey.faster_with and machine.is_local and uses_gpu(config, machine):
            packages = " ".join(survey.faster_with)
            yield "To install", f"Nothing is needed, but it is far faster after: pip install {packages}"


def _format_count(number: int) -> str:
    scale, unit = next(((scale, unit) for scale, unit in _UNITS if number >= scale), (1, ""))
    return f"{number / scale:.{0 if number >= 100 * scale else 1}f}{unit}"
