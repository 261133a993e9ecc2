"""An export is checked by using it as a stranger would: it must give the studio's token ids and scores."""

import math
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from llm_studio.data.examples import Example
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.encoder import Encoder
from llm_studio.encoding.model_inputs import padded_inputs
from llm_studio.encoding.tokens import Pictures, Tokens, as_ids
from llm_studio.models.pretrained import Pretrained
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import VERIFICATION, Probe, Verification

# The mean difference in log-probability a token.
_EXACT, _HALF_PRECISION, _QUANTIZED = 0.001, 0.05, 0.1
# Rounding in 16 bits averages out over an answer, by the root of its length. Shorter answers than this get more room.
_AVERAGED_OVER = 25


def make_probe(encoder: Encoder, example: Example, tokens: Tokens, score: float) -> Probe:
    return Probe(
        messages=encoder.chat.template_messages(example.prompt),
        tools=list(example.tools),
        images=list(example.images),
        inference_ids=encoder.prompt(example.prompt, example.tools, example.images).prompt.tolist(),
        prompt_ids=tokens.prompt.tolist(),
        answer_ids=tokens.answer.tolist(),
        score=score,
        date=encoder.chat.today.isoformat(),
    )


def verify(run: RunFolder, folder: Path, device: torch.device, *, quantized: bool) -> Verification:
    """Load an export of the run afresh, check it, and leave the result in its folder."""
    precision = run.facts().precision
    source = Pretrained.find(run.tuned_model(folder))
    model, chat = source.load_model(precision, device), ChatFormat(source.load_processor(), source.kind)
    probes = run.probes()
    checks = [_check(model, chat, probe) for probe in probes]
    size = sum(len(probe.answer_ids) for probe in probes)
    same_ids = all(check.same_ids for check in checks)
    difference = sum(check.difference for check in checks) / size
    if quantized or precision != "fp32":
        room = max(1, math.sqrt(_AVERAGED_OVER * len(probes) / size))
        tolerance = round((_QUANTIZED if quantized else _HALF_PRECISION) * room, 3)
    else:
        tolerance = _EXACT
    result = Verification(
        passed=same_ids and difference <= tolerance,
        same_token_ids=same_ids,
        score_difference=difference if math.isfinite(difference) else None,
        tolerance=tolerance,
        examples=len(probes),
    )
    result.write(folder / VERIFICATION)
    return result


class _Check(NamedTuple):
    same_ids: bool
    difference: float  # In the answer's summed log-probability.


@torch.no_grad()
def _check(model: Any, chat: ChatFormat, probe: Probe) -> _Check:
    if probe.date:
        chat.today = date.fromisoformat(probe.date)
    options = {"tools": probe.tools or None, "add_generation_prompt": True, **chat.clock}
    render = partial(chat.processor.apply_chat_template, probe.messages, **options)
    pictures = Pictures(render(tokenize=False), tuple(probe.images)) if probe.images else None
    sent = chat.with_images(pictures) if pictures else render(tokenize=True, return_dict=True)
    tokens = Tokens(as_ids(probe.prompt_ids), as_ids(probe.answer_ids), pictures)
    inputs, (reads,) = padded_inputs([tokens], chat, model)
    logp = model(**inputs, use_cache=False).logits[0, reads].float().log_softmax(-1)
    score = logp[range(len(reads)), probe.answer_ids].sum().item()
    return _Check(
        torch.as_tensor(sent["input_ids"]).flatten().tolist() == probe.inference_ids, abs(score - probe.score)
    )
