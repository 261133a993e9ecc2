"""A local LLM judge. It generates nothing: its preference comes from its log-probabilities of the verdicts."""

from collections.abc import Iterator, Sequence

import torch
from scipy.special import expit

from llm_studio.data.examples import Example
from llm_studio.encoding.loading import build_encoder
from llm_studio.judges.loop import JudgeContext
from llm_studio.judges.prompt import judge_prompt, reply_format
from llm_studio.models.device import resolve_device, resolve_precision
from llm_studio.models.loader import ModelLoader
from llm_studio.models.ref import ModelRef
from llm_studio.records.answers import Judgement, JudgeQuestion
from llm_studio.scoring.engine import build_frozen_scorer, iter_logps
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import LengthSettings

_MAX_TOKENS = 16_384


def judge(settings: JudgeSettings, questions: Sequence[JudgeQuestion], context: JudgeContext) -> Iterator[Judgement]:
    loader = ModelLoader.from_ref(ModelRef(base=str(settings.model), thinking="off"))
    encoder = build_encoder(loader, LengthSettings(max_length=_MAX_TOKENS), [])
    limit = encoder.limits.max_length
    encoded = list(encoder.encode_each([_verdict_example(each, settings.rubric) for each in questions]))
    fitting = [each for each in encoded if each.untruncated and max(map(len, each.untruncated)) <= limit]
    too_long = f"It reads at most {limit:,} tokens, too few for these answers. Choose another judge."
    for key in {each.example.key for each in encoded} - {each.example.key for each in fitting}:
        yield Judgement(comparison=key, preference=None, problem=too_long)
    if not fitting:
        return
    device = resolve_device(context.hardware.device)
    precision = resolve_precision(device, context.hardware.precision)
    model = loader.load_model(precision, torch.device(device))
    scorer = build_frozen_scorer(model, encoder.chat, precision, fitting[0].untruncated)
    for result in fitting:
        context.poll()
        logps = {key: logp for batch in iter_logps(scorer, result.untruncated) for key, logp in batch.items()}
        first, second = (logps[verdict.digest] for verdict in result.untruncated)
        preference = float(expit(first - second))
        words = [answer["content"] for _, answer in result.example.sides]
        reason = f"It gives {words[0]} {preference:.0%} and {words[1]} {1 - preference:.0%}."
        yield Judgement(comparison=result.example.key, preference=preference, reason=reason)


def _verdict_example(question: JudgeQuestion, rubric: str | None) -> Example:
    """Returns the two verdicts as a pair, so that they get whatever the chat template puts before an answer."""
    kind = reply_format(question)
    prompt = ({"role": "user", "content": judge_prompt(question, rubric, kind.verdict_only)},)
    first, second = ({"role": "assistant", "content": word} for word in list(kind.preferences)[:2])
    return Example(question.key, (0,), prompt, first, second)
