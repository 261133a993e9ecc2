"""A language model on this machine. It is read from its probabilities for the two letters, and writes nothing."""

from collections.abc import Iterator, Sequence

import torch
from scipy.special import expit

from llm_studio.data.examples import Example
from llm_studio.encoding.loading import encoder_for
from llm_studio.errors import InputError
from llm_studio.judges.asking import Place
from llm_studio.judges.question import LETTER_ONLY, question
from llm_studio.models.pretrained import Pretrained
from llm_studio.models.ref import ModelRef
from llm_studio.models.runtime import pick_device, pick_precision
from llm_studio.records.answers import Comparison, Judgement
from llm_studio.scoring.reading import log_probabilities, reading_scorer
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import LengthSettings

_MAX_TOKENS = 16_384


def judge(settings: JudgeSettings, comparisons: Sequence[Comparison], place: Place) -> Iterator[Judgement]:
    source = Pretrained.find(ModelRef(base=str(settings.model), thinking="off"))
    encoder = encoder_for(source, LengthSettings(max_length=_MAX_TOKENS), [])
    limit = encoder.limits.max_length
    attempts = list(encoder.attempts([_letters(each, settings.rubric) for each in comparisons]))
    fitting = [each for each in attempts if each.whole and max(map(len, each.whole)) <= limit]
    if not (fitting or place.is_retry):
        raise InputError(f"{settings.title} reads at most {limit:,} tokens, too few for these answers. Choose another.")
    for key in {each.example.key for each in attempts} - {each.example.key for each in fitting}:
        yield Judgement(comparison=key, preference=None, reason=f"It is longer than the judge's {limit:,} tokens.")
    if not fitting:
        return
    device = pick_device(place.hardware.device)
    precision = pick_precision(device, place.hardware.precision)
    model = source.load_model(precision, torch.device(device))
    scorer = reading_scorer(model, encoder.chat, precision, fitting[0].whole)
    for attempt in fitting:
        scores = {key: score for part in log_probabilities(scorer, attempt.whole) for key, score in part.items()}
        first, second = (scores[letter.digest] for letter in attempt.whole)
        preference = float(expit(first - second))
        reason = f"It gives A {preference:.0%} and B {1 - preference:.0%}."
        yield Judgement(comparison=attempt.example.key, preference=preference, reason=reason)


def _letters(comparison: Comparison, rubric: str | None) -> Example:
    """The two replies that it could give. As a pair, they get whatever the template puts before an answer."""
    prompt = ({"role": "user", "content": question(comparison, rubric, LETTER_ONLY)},)
    first, second = ({"role": "assistant", "content": letter} for letter in "AB")
    return Example(comparison.key, (0,), prompt, first, second)
