"""Scores by sequence, and scores as the objectives take them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from llm_studio.encoding.tokens import Tokens
from llm_studio.objectives.losses import Answers, Totals
from llm_studio.objectives.metrics import measure
from llm_studio.scoring.layouts import sequences_of
from llm_studio.scoring.packing import as_tensor
from llm_studio.scoring.scorer import Scores
from llm_studio.scoring.units import Unit, trained
from llm_studio.settings.objectives import Objective


class Score(NamedTuple):
    """One sequence's entry in `Scores`."""

    logp: float
    logit: float
    aux: float


ScoreTable = dict[str, Score]  # By digest.


def tabulate(parts: Sequence[tuple[Sequence[Tokens], Scores]]) -> ScoreTable:
    """All parts leave the device together, so that it is waited for once."""
    if not parts:
        return {}
    rows = torch.cat([torch.stack(scores, dim=1).detach() for _, scores in parts]).tolist()
    digests = (tokens.digest for batch, _ in parts for tokens in batch)
    return {digest: Score(*row) for digest, row in zip(digests, rows, strict=True)}


def merged(tables: Iterable[ScoreTable]) -> ScoreTable:
    return {digest: row for table in tables for digest, row in table.items()}


def answers(
    units: Sequence[Unit], logp: Tensor, places: Mapping[str, int], reference: ScoreTable
) -> tuple[Answers, Answers]:
    """The chosen and the rejected answers, whose scores lie in `logp` at `places`."""

    def side(sequences: list[Tokens]) -> Answers:
        # Reference-free objectives have no reference scores, and never read them.
        known = [reference[t.digest].logp if t.digest in reference else 0.0 for t in sequences]
        index = as_tensor([places[t.digest] for t in sequences], logp.device)
        sizes, before = as_tensor([[len(t.answer) for t in sequences], known], logp.device, logp.dtype)
        return Answers(logp[index], sizes, before)

    return (
        side([unit.chosen for unit in units if unit.chosen is not None]),
        side([unit.rejected for unit in units if unit.rejected is not None]),
    )


def totals(units: Sequence[Unit], table: ScoreTable, reference: ScoreTable) -> Totals:
    """`table` needs only KTO's mismatched answers."""
    digests = [unit.mismatched.digest for unit in units if unit.mismatched is not None]
    kl = sum(table[digest].logp - reference[digest].logp for digest in digests) / max(1, len(digests))
    return Totals(len(units), sum(len(u.chosen.answer) for u in units if u.chosen is not None), max(kl, 0.0))


def figures(
    objective: Objective, units: Sequence[Unit], table: ScoreTable, reference: ScoreTable, aux_weight: float
) -> dict[str, float]:
    """The line of metrics.jsonl for a step or an evaluation."""
    logp = torch.tensor([score.logp for score in table.values()], dtype=torch.float64)
    chosen, rejected = answers(units, logp, {digest: place for place, digest in enumerate(table)}, reference)
    found = measure(objective, chosen, rejected, totals(units, table, reference))
    for name in ("chosen", "rejected"):
        if side := [tokens for unit in units if (tokens := getattr(unit, name)) is not None]:
            total = sum(table[tokens.digest].logit * len(tokens.answer) for tokens in side)
            found[f"logits/{name}"] = total / sum(len(tokens.answer) for tokens in side)
    if aux_weight:
        balance = [table[tokens.digest].aux for tokens in sequences_of(units, trained)]
        found["aux_loss"] = sum(balance) / len(balance)
    return found
