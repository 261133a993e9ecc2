"""Turns on each of the scorer's fast paths only after the loaded model has shown that it changes no score."""

from collections.abc import Sequence

import torch
from torch import Tensor

from llm_studio.encoding.tokens import Tokens, as_ids
from llm_studio.errors import InputError
from llm_studio.explanations import is_out_of_memory
from llm_studio.models.adapters import unwrapped
from llm_studio.models.parts import is_expert
from llm_studio.scoring.fast_paths import FAST_PATHS, SHARED_PROMPTS, FastPath
from llm_studio.scoring.layouts import PADDED, SHARED
from llm_studio.scoring.packing import sort_key
from llm_studio.scoring.scorer import Scorer


@torch.no_grad()
def enable_fast_paths(scorer: Scorer, layout: str, sequences: Sequence[Tokens], *, exact: bool) -> list[str]:
    """Returns a note on each that stays off. `layout` is the setting; `exact`: the model is unquantized fp32."""
    sample = next((tokens for tokens in sequences if tokens.pictures), sequences[0])
    check = _Check(scorer, sample, exact)
    wanted = [path for path in FAST_PATHS if not (path is SHARED_PROMPTS and layout == PADDED.name)]
    reasons: dict[FastPath, str] = {path: reason for path in wanted if (reason := path.obstacle(scorer))}
    candidates = [path for path in wanted if path not in reasons]
    if check.try_turning_on(candidates):  # Most models pass at once. For the others, find which path is to blame.
        for path in candidates:
            if fault := check.try_turning_on([path]):
                reasons[path] = fault
    if SHARED_PROMPTS in reasons and layout == SHARED.name:
        raise InputError(
            f"The shared layout does not suit this model: {reasons[SHARED_PROMPTS]}. Set hardware.layout to auto."
        )
    return [path.note.format(reasons[path]) for path in wanted if path in reasons]


class _Check:
    """Made while every fast path is off."""

    def __init__(self, scorer: Scorer, sample: Tokens, exact: bool) -> None:
        self._scorer = scorer
        self._tolerance = 1e-3 if exact else 0.25  # A token. The leak test is far stricter in any precision.
        self._batch = [sample] if sample.pictures else _check_batch(sample)
        self._stock = _per_token(scorer, self._batch)

    def try_turning_on(self, paths: Sequence[FastPath]) -> str | None:
        """Returns the fault, if there is one, and then they are off again."""
        try:
            for path in paths:
                path.turn_on(self._scorer)
            fault = self._fault()
        except Exception as error:  # Any model code may run here; the stock path has already worked.
            if is_out_of_memory(error):
                raise
            fault = f"the model does not support it ({type(error).__name__}: {str(error)[:120]})"
        if fault:
            for path in paths:
                path.turn_off(self._scorer)
        return fault

    def _fault(self) -> str | None:
        scores = _per_token(self._scorer, self._batch)
        if not (scores - self._stock).abs().max() <= self._tolerance:
            return "its scores differ from the stock model's"
        if self._scorer.layout is SHARED and _leaks(self._scorer, self._batch, scores):
            return "one answer's tokens reach another's score"
        return None


def _check_batch(sample: Tokens) -> list[Tokens]:
    """Two answers to one prompt and one to another, of real tokens."""
    pool = list(dict.fromkeys(sample.ids.tolist()))
    ids = as_ids([pool[index % len(pool)] for index in range(14)])
    return [Tokens(ids[:3], ids[3:7]), Tokens(ids[:3], ids[7:10]), Tokens(ids[10:12], ids[12:14])]


def _per_token(scorer: Scorer, batch: Sequence[Tokens]) -> Tensor:
    return scorer(batch).logp.cpu() / torch.tensor([len(tokens.answer) for tokens in batch])


def _leaks(scorer: Scorer, batch: list[Tokens], before: Tensor) -> bool:
    """Changes a middle token of the earlier answer, which keeps the row's shape and order, and so its rounding."""
    if getattr(unwrapped(scorer.model), "is_loaded_in_8bit", False):
        limit = 0.25  # 8-bit layers pick their outliers over the whole row.
    else:
        has_experts = any(is_expert(name) for name, _ in scorer.model.named_parameters())
        limit = 0.05 if has_experts else 1e-3  # Experts round by how many tokens they get.
    index = min((0, 1), key=lambda index: sort_key(batch[index].ids))
    answer = batch[index].answer.copy()
    answer[1] = batch[index].prompt[0]
    changed = [Tokens(t.prompt, answer) if place == index else t for place, t in enumerate(batch)]
    drift = (_per_token(scorer, changed) - before).abs()
    drift[index] = 0
    return not drift.max() <= limit
