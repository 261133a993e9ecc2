"""The trained model's scores on a few short examples, against which its exports are verified."""

from itertools import takewhile

import peft
import torch

from llm_studio.encoding.tokens import TokenSequence
from llm_studio.records.verification import VerificationProbe
from llm_studio.scoring.fused import disable_fused_layers
from llm_studio.scoring.scorer import LogProbScorer
from llm_studio.training.prepared_data import PreparedData
from llm_studio.training.train_step import require_finite


@torch.no_grad()
def build_probes(data: PreparedData, scorer: LogProbScorer, precision: str) -> list[VerificationProbe]:
    probes, encoder, pad = [], data.encoder, data.encoder.chat.pad_token_id
    for example, encoded in data.probes:
        tokens = encoded.sides[0]
        score = scorer([tokens]).logp.item()
        require_finite({"score": score}, "in the last step", precision)
        messages, inference_ids = encoder.encode_for_inference(example)
        probe = VerificationProbe(
            messages=encoder.chat.template_messages(messages),
            tools=list(example.tools),
            images=list(example.images),
            inference_ids=inference_ids.tolist(),
            prompt_ids=tokens.prompt_ids.tolist(),
            answer_ids=tokens.completion_ids.tolist(),
            padding_ids=list(takewhile(lambda token: token == pad, reversed(inference_ids.tolist()))),
            score=score,
            date=encoder.chat.today.isoformat(),
            effect=_measure_adapter_effect(scorer, tokens),
        )
        probes.append(probe)
    return probes


def _measure_adapter_effect(scorer: LogProbScorer, tokens: TokenSequence) -> float | None:
    """Returns the adapter's log-ratio, through peft's own layers, so that an adapter of zeros gives exactly zero."""
    if not isinstance(scorer.model, peft.PeftModel):
        return None
    with disable_fused_layers(scorer.model):
        tuned = scorer([tokens]).logp.item()
        with scorer.model.disable_adapter():
            return tuned - scorer([tokens]).logp.item()
