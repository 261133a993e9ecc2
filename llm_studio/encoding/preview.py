"""A dataset as one model will see it. The studio runs this module as a side process, since it imports torch."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from llm_studio.data.examples import Example
from llm_studio.data.findings import Finding
from llm_studio.data.stored import read_examples
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.encoder import Account, Attempt, Encoder
from llm_studio.encoding.loading import load_encoder
from llm_studio.encoding.tokens import Ids, Tokens, common_prefix
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import LengthSettings

_VIEWS = 12  # Of whole examples, and again of cut ones.
_SHOWN_CUT = 400


def inspect(encoder: Encoder, examples: Sequence[Example], validation: Sequence[Example] = ()) -> dict[str, Any]:
    """Findings, token counts, a suggested limit, and token views of the first whole and the first cut examples."""
    findings, lengths = [], []
    views: dict[bool, list[dict[str, Any]]] = {False: [], True: []}
    for file, part in (("training", examples), ("validation", validation)):
        account = Account()
        for attempt in encoder.attempts(part):
            account.add(attempt)
            if attempt.whole:
                lengths.append(max(map(len, attempt.whole)))
            if attempt.kept and len(shown := views["cut" in attempt.remarks]) < _VIEWS:
                shown.append(token_view(encoder.chat, attempt) | {"file": file})
        findings += [replace(finding, file=file) for finding in account.findings()]
    if encoder.chat.notes:
        findings.append(Finding("template_adapted", len(examples) + len(validation), (), " ".join(encoder.chat.notes)))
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


def handle(request: dict[str, Any]) -> dict[str, Any]:
    parts = [read_examples(Path(file)) for file in request["files"]]
    examples = [example for part in parts for example in part]
    return inspect(load_encoder(ModelRef(**request["model"]), LengthSettings(**request["limits"]), examples), *parts)
