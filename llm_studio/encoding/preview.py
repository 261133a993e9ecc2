"""A dataset as one model will see it. The studio runs this module as a side process, since it imports torch."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from llm_studio.config import LengthSettings, ModelSettings
from llm_studio.data.examples import Example
from llm_studio.data.findings import Finding
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.encoder import Account, Attempt, Encoder
from llm_studio.encoding.tokens import Ids, Tokens, common_prefix
from llm_studio.errors import InputError, explain
from llm_studio.files import read_json, read_lines, write_json
from llm_studio.pretrained import Pretrained

_VIEWS = 12  # Of whole examples, and again of cut ones.
_SHOWN_CUT = 400


def encoder_for(model: Pretrained, limits: LengthSettings, examples: Sequence[Example]) -> Encoder:
    if model.kind != "vision" and any(example.images for example in examples):
        raise InputError(f"{model.settings.name} reads no images. Choose a vision-language model.")
    chat = ChatFormat(model.load_processor(), model.kind)
    chat.adapt_to(examples, model.settings.split_images)
    if model.positions and limits.max_length > model.positions:
        chat.notes.append(f"The model has {model.positions:,} positions, so that is the longest example.")
        limits = limits.model_copy(update={"max_length": model.positions})
    return Encoder(chat, limits)


def load_encoder(model: ModelSettings, limits: LengthSettings, examples: Sequence[Example]) -> Encoder:
    return encoder_for(Pretrained.find(model, images=any(example.images for example in examples)), limits, examples)


def inspect(encoder: Encoder, examples: Sequence[Example]) -> dict[str, Any]:
    """Findings, token counts, a suggested limit, and token views of the first whole and the first cut examples."""
    account, lengths = Account(), []
    views: dict[bool, list[dict[str, Any]]] = {False: [], True: []}
    for attempt in encoder.attempts(examples):
        account.add(attempt)
        if attempt.whole:
            lengths.append(max(map(len, attempt.whole)))
        if attempt.kept and len(shown := views["cut" in attempt.remarks]) < _VIEWS:
            shown.append(token_view(encoder.chat, attempt))
    findings = account.findings()
    if encoder.chat.notes:
        findings.append(Finding("template_adapted", len(examples), (), " ".join(encoder.chat.notes)))
    return {
        "findings": [asdict(finding) for finding in findings],
        "lengths": lengths,
        "suggested_max_length": int(-(-np.percentile(lengths or [1], 99, method="higher") // 64) * 64),
        "views": views[True] + views[False],
    }


def token_view(chat: ChatFormat, attempt: Attempt) -> dict[str, Any]:
    """Each side as runs of [state, text], where the state is masked, trained or cut."""
    sides = [_runs(chat, whole, kept) for whole, kept in zip(attempt.whole, attempt.kept, strict=True)]
    return {"rows": list(attempt.example.rows), "cut": "cut" in attempt.remarks, "sides": sides}


def _runs(chat: ChatFormat, whole: Tokens, kept: Tokens) -> list[list[str]]:
    trained = len(kept.answer)
    states = [
        *_prompt_states(whole.prompt, kept.prompt),
        *["trained"] * trained,
        *["cut"] * (len(whole.answer) - trained),
    ]
    runs = []
    for state, pairs in groupby(zip(states, whole.ids.tolist(), strict=True), key=lambda pair: pair[0]):
        ids = [token for _, token in pairs]
        text = chat.tokenizer.decode(ids)
        if state == "cut" and len(text) > 2 * _SHOWN_CUT:
            text = f"{text[:_SHOWN_CUT]} … ({len(ids):,} tokens cut) … {text[-_SHOWN_CUT:]}"
        runs.append([state, text])
    return runs


def _prompt_states(whole: Ids, kept: Ids) -> list[str]:
    back = common_prefix(whole[::-1], kept[::-1])
    states = ["cut"] * (len(whole) - back) + ["masked"] * back
    front = SequenceMatcher(
        None, whole[: len(whole) - back].tolist(), kept[: len(kept) - back].tolist(), autojunk=False
    )
    for block in front.get_matching_blocks():
        states[block.a : block.a + block.size] = ["masked"] * block.size
    return states


def _serve(request_file: Path) -> None:
    request = read_json(request_file)
    try:
        examples = [Example.restored(record) for file in request["files"] for record in read_lines(Path(file))]
        encoder = load_encoder(ModelSettings(**request["model"]), LengthSettings(**request["limits"]), examples)
        reply = inspect(encoder, examples)
    except Exception as error:
        reply = {"error": explain(error)}
    write_json(request_file.with_name("reply.json"), reply, durable=False)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
