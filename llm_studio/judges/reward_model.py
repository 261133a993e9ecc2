"""A reward model, or any other sequence classifier, as a judge. It scores each answer alone."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from scipy.special import expit

from llm_studio.data.contamination import filter_untrained
from llm_studio.data.examples import NO_ANSWER, Example, message_text
from llm_studio.data.run_history import is_tuned, model_history
from llm_studio.errors import InputError
from llm_studio.judges.checks import find_reward_model, label_index
from llm_studio.judges.loop import JudgeContext
from llm_studio.models.device import resolve_device, resolve_precision
from llm_studio.models.loader import ModelLoader
from llm_studio.models.overflow import not_finite_error
from llm_studio.records.answers import Comparison, Judgement
from llm_studio.settings.answers import JudgeSettings
from llm_studio.utils.files import default_home, fingerprint


class _Reward(NamedTuple):
    value: float
    truncated: bool


def judge(settings: JudgeSettings, comparisons: Sequence[Comparison], context: JudgeContext) -> Iterator[Judgement]:
    model = _RewardModel(settings, context)
    for comparison in comparisons:
        context.poll()
        first, second = model.score(comparison, comparison.first), model.score(comparison, comparison.second)
        reason = f"It scores A {first.value:.2f} and B {second.value:.2f}."
        if first.truncated or second.truncated:
            reason += f" It could read only the last {model.max_length:,} tokens."
        preference, is_trained = float(expit(first.value - second.value)), model.was_trained_on(comparison)
        yield Judgement(comparison=comparison.key, preference=preference, reason=reason, is_trained_prompt=is_trained)


class _RewardModel:
    def __init__(self, settings: JudgeSettings, context: JudgeContext) -> None:
        ref, run = find_reward_model(settings, default_home())
        self._history = model_history(ref)
        self._was_trained_here = bool(run) or is_tuned(ref)
        # A whole classifier is loaded as it is, with all its labels.
        loader = ModelLoader.from_ref(ref if ref.adapter else ref.with_changes(kind="decoder"))
        self._label = label_index(settings, loader.config.id2label)
        self._tokenizer = loader.load_processor()
        self._tokenizer.truncation_side = "left"  # The answer comes last, and matters most.
        self.max_length: int = min(self._tokenizer.model_max_length, loader.max_position_embeddings or 16_384)
        device = resolve_device(context.hardware.device)
        # A CPU takes fp32, since close scores can tie in 16 bits. A GPU keeps its usual precision.
        precision = resolve_precision(device, context.hardware.precision) if device != "cpu" else "fp32"
        load = loader.load_model if ref.adapter else loader.load_classifier
        self._model = load(precision, torch.device(device))
        if ref.adapter:
            self._model.config.get_text_config().pad_token_id = loader.get_pad_token_id(self._tokenizer)
        self._scores: dict[str, _Reward] = {}

    def was_trained_on(self, comparison: Comparison) -> bool:
        return not filter_untrained([Example("", (), tuple(comparison.prompt), NO_ANSWER)], self._history)

    @torch.no_grad()
    def score(self, comparison: Comparison, answer: str) -> _Reward:
        """Returns the single logit, or the wanted label's log-odds if there are several."""
        if (key := fingerprint([comparison.prompt, comparison.tools, answer])) not in self._scores:
            inputs = self._inputs(comparison, answer).to(self._model.device)
            logits = self._model(**inputs).logits[0].float()
            others = torch.cat([logits[: self._label], logits[self._label + 1 :]])
            is_softmax = len(others) > 0 and self._model.config.problem_type in (None, "single_label_classification")
            value = float(logits[self._label] - (others.logsumexp(0) if is_softmax else 0))
            if not math.isfinite(value):
                raise not_finite_error("The judge's scores are not finite numbers.", self._model.dtype)
            self._scores[key] = _Reward(value, inputs["input_ids"].shape[1] >= self.max_length)
        return self._scores[key]

    def _inputs(self, comparison: Comparison, answer: str) -> Any:
        options = {"truncation": True, "max_length": self.max_length, "return_tensors": "pt"}
        if not self._tokenizer.chat_template:
            return self._tokenizer(["\n\n".join(map(message_text, comparison.prompt)) + "\n\n"], [answer], **options)
        turns, tools = [{"role": turn["role"], "content": message_text(turn)} for turn in comparison.prompt], None
        if self._was_trained_here:  # It reads tools and their calls as it was trained to. Another's template may not.
            turns = [
                own if isinstance(own["content"], str) else flat
                for own, flat in zip(comparison.prompt, turns, strict=True)
            ]
            tools = comparison.tools or None
        try:
            messages = [*turns, {"role": "assistant", "content": answer}]
            text = self._tokenizer.apply_chat_template(messages, tools=tools, tokenize=False)
        except Exception as error:  # A template is a program, and can raise anything.
            raise InputError(f"The judge's chat template refuses a conversation ({error}). Choose another.") from None
        return self._tokenizer(text, add_special_tokens=False, **options)
