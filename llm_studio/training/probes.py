"""The trained model's scores on a few short examples, against which its exports are verified."""

import peft
import torch

from llm_studio.encoding.tokens import Tokens
from llm_studio.records.verification import Probe
from llm_studio.scoring.fused import unfused
from llm_studio.scoring.scorer import Scorer
from llm_studio.training.prepare import Prepared
from llm_studio.training.step import require_finite


@torch.no_grad()
def make_probes(data: Prepared, scorer: Scorer) -> list[Probe]:
    probes, encoder = [], data.encoder
    for example, encoded in data.probes:
        tokens = encoded.sides[0]
        score = scorer([tokens]).logp.item()
        require_finite({"score": score}, "in the last step")
        probe = Probe(
            messages=encoder.chat.template_messages(example.prompt),
            tools=list(example.tools),
            images=list(example.images),
            inference_ids=encoder.prompt(example.prompt, example.tools, example.images).prompt.tolist(),
            prompt_ids=tokens.prompt.tolist(),
            answer_ids=tokens.answer.tolist(),
            score=score,
            date=encoder.chat.today.isoformat(),
            effect=_effect(scorer, tokens),
        )
        probes.append(probe)
    return probes


def _effect(scorer: Scorer, tokens: Tokens) -> float | None:
    """Through peft's own layers, so that an adapter of zeros has an effect of exactly zero."""
    if not isinstance(scorer.model, peft.PeftModel):
        return None
    with unfused(scorer.model):
        tuned = scorer([tokens]).logp.item()
        with scorer.model.disable_adapter():
            return tuned - scorer([tokens]).logp.item()
