"""Scores without gradients, for any number of sequences and processes; and scores as the objectives take them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from llm_studio.encoding.tokens import Tokens
from llm_studio.objectives.losses import Answers, Totals
from llm_studio.objectives.metrics import measure
from llm_studio.scoring.batching import distinct, in_sharing_order
from llm_studio.scoring.budget import Budget
from llm_studio.scoring.scorer import Scores
from llm_studio.scoring.units import Unit
from llm_studio.settings.config import Objective

# By digest: the summed log-probability, the mean logit and the routers' balance loss.
ScoreTable = dict[str, list[float]]


def alone(tokens: Tokens) -> list[Tokens]:
    return [tokens]


def tabulate(parts: Sequence[tuple[Sequence[Tokens], Scores]]) -> ScoreTable:
    """The one place where scores leave the device, so that it is waited for once."""
    if not parts:
        return {}
    rows = torch.cat([torch.stack(scores, dim=1).detach() for _, scores in parts]).tolist()
    return dict(zip((tokens.digest for batch, _ in parts for tokens in batch), rows, strict=True))


@torch.no_grad()
def score_all(
    budget: Budget, sequences: Iterable[Tokens], keep_going: Callable[[float], bool] = lambda share: True
) -> ScoreTable:
    """`keep_going` hears the share done after each micro-batch, and can end the pass early, with a partial table."""
    scorer, runtime = budget.scorer, budget.runtime
    mine = runtime.share(in_sharing_order(distinct(sequences), alone, scorer.layout), scorer.layout)
    table: ScoreTable = {}

    def score_the_rest() -> None:
        for batch in budget.batches([tokens for tokens in mine if tokens.digest not in table], alone):
            table.update(tabulate([(batch, scorer(budget.take(batch, alone)))]))
            if not keep_going(len(table) / len(mine)):
                return

    budget.retrying(score_the_rest)
    return merged(runtime.gather(table))


def merged(tables: Iterable[ScoreTable]) -> ScoreTable:
    return {digest: row for table in tables for digest, row in table.items()}


def answers(
    units: Sequence[Unit], logp: Tensor, places: Mapping[str, int], reference: ScoreTable
) -> tuple[Answers, Answers]:
    """The chosen and the rejected answers, whose scores lie in `logp` at `places`."""

    def side(sequences: list[Tokens]) -> Answers:
        # Reference-free objectives have no reference scores, and never read them.
        known = [reference[t.digest][0] if t.digest in reference else 0.0 for t in sequences]
        index = torch.tensor([places[t.digest] for t in sequences], dtype=torch.long, device=logp.device)
        return Answers(logp[index], logp.new_tensor([len(t.answer) for t in sequences]), logp.new_tensor(known))

    return (
        side([unit.chosen for unit in units if unit.chosen is not None]),
        side([unit.rejected for unit in units if unit.rejected is not None]),
    )


def totals(units: Sequence[Unit], table: ScoreTable, reference: ScoreTable) -> Totals:
    """`table` needs only KTO's mismatched answers."""
    digests = [unit.mismatched.digest for unit in units if unit.mismatched is not None]
    kl = sum(table[digest][0] - reference[digest][0] for digest in digests) / max(1, len(digests))
    return Totals(len(units), sum(len(u.chosen.answer) for u in units if u.chosen is not None), max(kl, 0.0))


def figures(
    objective: Objective, units: Sequence[Unit], table: ScoreTable, reference: ScoreTable, aux_weight: float
) -> dict[str, float]:
    """The line of metrics.jsonl for a step or an evaluation."""
    logp = torch.tensor([row[0] for row in table.values()], dtype=torch.float64)
    chosen, rejected = answers(units, logp, {digest: place for place, digest in enumerate(table)}, reference)
    found = measure(objective, chosen, rejected, totals(units, table, reference))
    for name in ("chosen", "rejected"):
        if side := [tokens for unit in units if (tokens := getattr(unit, name)) is not None]:
            total = sum(table[tokens.digest][1] * len(tokens.answer) for tokens in side)
            found[f"logits/{name}"] = total / sum(len(tokens.answer) for tokens in side)
    if aux_weight:
        balance = [table[tokens.digest][2] for unit in units for tokens in unit.trained]
        found["aux_loss"] = sum(balance) / len(balance)
        found["loss"] += aux_weight * found["aux_loss"]
    return found
