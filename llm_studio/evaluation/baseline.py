"""The starting model's answers with `evaluation.baseline_prompt`, to show whether a prompt would have done."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from llm_studio.inference.backend import ModelBackend
from llm_studio.inference.params import CompletionOutput, SamplingParams
from llm_studio.inference.prompts import with_system_text
from llm_studio.records.answers import GeneratedAnswer, PromptRecord


class BaselineAnswers(NamedTuple):
    answers: dict[str, GeneratedAnswer]  # By the key of the prompt without it.
    added_tokens: float | None
    cautions: list[str]


def baseline_prompts(prompts: Sequence[PromptRecord], text: str | None) -> list[PromptRecord]:
    """Returns the prompts with the baseline prompt. The starting model's backend must be made with these too."""
    return [with_system_text(each, text).with_changes(key=f"{each.key} baseline") for each in prompts] if text else []


def generate_baseline(
    model: ModelBackend, prompts: Sequence[PromptRecord], text: str | None, params: SamplingParams
) -> BaselineAnswers:
    if not text:
        return BaselineAnswers({}, None, [])
    fitting = [pair for pair in zip(prompts, baseline_prompts(prompts, text), strict=True) if model.accepts(pair[1])]
    results = model.generate_cached([prompted for _, prompted in fitting], params, "answering_start")
    answers = {
        plain.key: GeneratedAnswer(**result._asdict())
        for plain, prompted in fitting
        if isinstance(result := results[prompted.key], CompletionOutput)
    }
    counts = [tuple(map(model.count_prompt_tokens, pair)) for pair in fitting]
    added = [prompted - plain for plain, prompted in counts if plain and prompted]
    lacking = len(prompts) - len(answers)
    caution = f"With the baseline prompt, {lacking:,} of {len(prompts):,} prompts did not fit, or got no answer."
    return BaselineAnswers(answers, fmean(added) if added else None, [caution] if lacking else [])
