"""An export is checked by using it as a stranger would: it must give the studio's token ids and scores."""

import math
from datetime import date
from typing import Any

import torch

from llm_studio.data.examples import Example
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.encoder import Encoder
from llm_studio.encoding.model_inputs import padded_inputs
from llm_studio.encoding.tokens import Pictures, Tokens, as_ids

# The mean difference in log-probability a token.
EXACT, HALF_PRECISION, QUANTIZED = 0.001, 0.05, 0.1
# Rounding in 16 bits averages out over an answer, by the root of its length. Shorter answers than this get more room.
_AVERAGED_OVER = 25


def make_probe(encoder: Encoder, example: Example, tokens: Tokens, score: float) -> dict[str, Any]:
    return {
        "messages": encoder.chat.template_messages(example.prompt),
        "tools": list(example.tools),
        "images": list(example.images),
        "inference_ids": encoder.prompt(example.prompt, example.tools, example.images).prompt.tolist(),
        "prompt_ids": tokens.prompt.tolist(),
        "answer_ids": tokens.answer.tolist(),
        "score": score,
        "date": encoder.chat.today.isoformat(),
    }


@torch.no_grad()
def verify(model: Any, processor: Any, kind: str, probes: list[dict[str, Any]], tolerance: float) -> dict[str, Any]:
    """`model` and `processor` were freshly loaded from the export."""
    chat, same_ids, difference = ChatFormat(processor, kind), True, 0.0
    for probe in probes:
        chat.today = date.fromisoformat(probe.get("date", chat.today.isoformat()))
        options = {"tools": probe["tools"] or None, "add_generation_prompt": True, **chat.clock}
        pictures = None
        if probe["images"]:
            text = processor.apply_chat_template(probe["messages"], tokenize=False, **options)
            pictures = Pictures(text, tuple(probe["images"]))
            ids = chat.with_images(pictures)["input_ids"]
        else:
            ids = processor.apply_chat_template(probe["messages"], tokenize=True, return_dict=True, **options)[
                "input_ids"
            ]
        same_ids &= torch.as_tensor(ids).flatten().tolist() == probe["inference_ids"]
        tokens = Tokens(as_ids(probe["prompt_ids"]), as_ids(probe["answer_ids"]), pictures)
        inputs, (reads,) = padded_inputs([tokens], chat, model)
        logp = model(**inputs, use_cache=False).logits[0, reads].float().log_softmax(-1)
        difference += abs(logp[range(len(reads)), probe["answer_ids"]].sum().item() - probe["score"])
    size = sum(len(probe["answer_ids"]) for probe in probes)
    difference /= size
    if tolerance > EXACT:
        tolerance = round(tolerance * max(1, math.sqrt(_AVERAGED_OVER * len(probes) / size)), 3)
    return {
        "passed": same_ids and difference <= tolerance,
        "same_token_ids": same_ids,
        "score_difference": difference if math.isfinite(difference) else None,
        "tolerance": tolerance,
        "examples": len(probes),
    }
