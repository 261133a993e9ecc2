"""How long a run will take, told before any tokenizer or weight is loaded. Nothing here imports torch.

Work is counted in parameters times tokens scored. What a device does in a second is taken from its earlier runs.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from llm_studio.data.examples import Example, Message, text_of
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings.config import Config

SAMPLE = 200  # The examples whose lengths stand for all.
_BYTES_A_TOKEN = 4
_TOKENS_A_TURN = 10  # The template's.
_WRITTEN_TOKENS = 200  # An instruction-tuned model's usual answer.
# Against scoring a token. Samples are written a few at a time, and the last answers in large batches.
_ADAPTING, _TRAINING_ALL, _SAMPLING, _ANSWERING = 2, 3, 15, 4
EVALUATIONS = 3  # In a run, unless evaluation.every is set.


class Work(NamedTuple):
    training: float  # With the reference pass and the evaluations on the way.
    answering: float  # At the end, by both models.


def work_of(config: Config, survey: ModelSurvey, sample: Sequence[Example], *, trained: int, held_out: int) -> Work:
    training, evaluation = config.training, config.evaluation
    shares_prompts = config.hardware.may_share_prompts and not survey.sharing_obstacle
    tokens = fmean(_tokens(example, config, shares_prompts) for example in sample)
    seen = training.max_steps * training.batch_size if training.max_steps else trained * training.epochs
    rounds = 1 + (seen / training.batch_size / evaluation.every if evaluation.every else EVALUATIONS)
    scored = rounds * min(held_out, evaluation.max_examples or held_out)
    scored += min(seen, trained) if config.objective.needs_reference else 0
    sampled = rounds * min(held_out, evaluation.samples) * evaluation.sample_tokens
    written = 2 * min(held_out, evaluation.prompts) * min(config.generation.max_tokens, _WRITTEN_TOKENS)
    learning = (_ADAPTING if config.lora else _TRAINING_ALL) * seen
    return Work(
        training=survey.parameters * ((learning + scored) * tokens + _SAMPLING * sampled),
        answering=survey.parameters * _ANSWERING * written,
    )


def _tokens(example: Example, config: Config, shares_prompts: bool) -> float:
    limit, prompt = config.data.max_length, sum(map(_length, example.prompt))
    answers = [example.answer, *([example.rejected] if example.rejected and config.objective.name != "sft" else [])]
    whole = sum(min(limit, prompt + _length(answer)) for answer in answers)
    repeated = min(prompt, limit / 2) * (len(answers) - 1)
    return whole - repeated if shares_prompts else whole


def _length(message: Message) -> float:
    return _TOKENS_A_TURN + len(text_of(message).encode(errors="replace")) / _BYTES_A_TOKEN
