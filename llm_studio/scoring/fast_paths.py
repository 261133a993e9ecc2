"""Turns on each of the scorer's fast paths only after the loaded model has shown that it changes no score."""

from collections.abc import Sequence

import torch
from torch import Tensor

from llm_studio.encoding.tokens import Tokens, as_ids
from llm_studio.errors import InputError
from llm_studio.explanations import is_out_of_memory
from llm_studio.models.adapters import unwrapped
from llm_studio.scoring.fused import fuse, unfuse
from llm_studio.scoring.head import Head
from llm_studio.scoring.packing import sort_key
from llm_studio.scoring.scorer import Scorer
from llm_studio.wording import listed

_SHAREABLE_LAYERS = {"full_attention", "sliding_attention"}


@torch.no_grad()
def enable_fast_paths(scorer: Scorer, layout: str, sample: Tokens, *, exact: bool) -> list[str]:
    """Returns a note on each fast path that stays off. `exact`: the model computes in fp32, unquantized."""
    tolerance = 1e-3 if exact else 0.25  # A token. The leak test below is far stricter in any precision.
    batch = [sample] if sample.pictures else _probe_batch(sample)
    stock = _per_token(scorer, batch)
    notes = []

    def fault() -> str | None:
        try:
            scores = _per_token(scorer, batch)
            if not (scores - stock).abs().max() <= tolerance:
                return "its scores differ from the stock model's"
            return (
                "one answer's tokens reach another's score"
                if scorer.layout == "shared" and _leaks(scorer, batch, scores)
                else None
            )
        except Exception as error:  # Any model code may run here; the stock path has already worked.
            if is_out_of_memory(error):
                raise
            return f"the model does not support it ({type(error).__name__}: {str(error)[:120]})"

    obstacle = _obstacle(scorer) if layout != "padded" else None
    shares = layout != "padded" and not obstacle
    scorer.head = Head.of(unwrapped(scorer.model))
    fuse(scorer.model)
    scorer.use_layout("shared" if shares else "padded")
    if fault():  # Most models pass at once. For the others, find which path is to blame.
        scorer.use_layout("padded")
        unfuse(scorer.model)
        if reason := fault():
            scorer.head = None
            notes.append(
                f"The model's own output head is used, which needs more memory. With the chunked one, {reason}."
            )
        fuse(scorer.model)
        if reason := fault():
            unfuse(scorer.model)
            notes.append(f"The model's own layers are used. With the fused ones, {reason}.")
        scorer.use_layout("shared" if shares else "padded")
        if shares and (obstacle := fault()):
            scorer.use_layout("padded")
    if obstacle and layout == "shared":
        raise InputError(f"The shared layout does not suit this model: {obstacle}. Set hardware.layout to auto.")
    return notes + ([f"The padded layout is used in place of the shared one, because {obstacle}."] if obstacle else [])


def _obstacle(scorer: Scorer) -> str | None:
    model = unwrapped(scorer.model)
    config = model.config.get_text_config()
    if scorer.chat.kind != "decoder":
        return "the model reads images" if scorer.chat.kind == "vision" else "the model is an encoder-decoder"
    if others := set(getattr(config, "layer_types", None) or ()) - _SHAREABLE_LAYERS:
        return f"the model has layers that cannot branch ({listed(sorted(others))})"
    if getattr(model, "_is_stateful", False):
        return "the model has recurrent layers"
    if getattr(config, "attn_temperature_tuning", False) or not model._can_set_attn_implementation():
        return "the model's attention cannot be replaced"
    return None


def _probe_batch(sample: Tokens) -> list[Tokens]:
    """Two answers to one prompt and one to another, of real tokens."""
    pool = list(dict.fromkeys(sample.ids.tolist()))
    ids = as_ids([pool[index % len(pool)] for index in range(14)])
    return [Tokens(ids[:3], ids[3:7]), Tokens(ids[:3], ids[7:10]), Tokens(ids[10:12], ids[12:14])]


def _per_token(scorer: Scorer, batch: Sequence[Tokens]) -> Tensor:
    return scorer(batch).logp.cpu() / torch.tensor([len(tokens.answer) for tokens in batch])


def _leaks(scorer: Scorer, batch: list[Tokens], before: Tensor) -> bool:
    """Changes a middle token of the earlier answer, which keeps the row's shape and order, and so its rounding."""
    # Experts round by how many tokens they get, and 8-bit layers pick their outliers over the whole row.
    is_int8 = getattr(unwrapped(scorer.model), "is_loaded_in_8bit", False)
    limit = 0.25 if is_int8 else 0.05 if scorer.aux_weight else 1e-3
    index = min((0, 1), key=lambda index: sort_key(batch[index].ids))
    answer = batch[index].answer.copy()
    answer[1] = batch[index].prompt[0]
    changed = [Tokens(t.prompt, answer) if place == index else t for place, t in enumerate(batch)]
    drift = (_per_token(scorer, changed) - before).abs()
    drift[index] = 0
    return not drift.max() <= limit
