"""A scorer at work: on its device, among its processes, and within its memory budget."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from llm_studio.encoding.tokens import Tokens
from llm_studio.models.runtime import Runtime
from llm_studio.scoring.budget import Budget
from llm_studio.scoring.layouts import Sides, alone, distinct
from llm_studio.scoring.scorer import Scorer, Scores
from llm_studio.scoring.tables import ScoreTable, merged, tabulate

T = TypeVar("T")


@dataclass(frozen=True)
class Engine:
    scorer: Scorer
    runtime: Runtime
    budget: Budget

    def own_share(self, items: Iterable[T], sides: Sides[T]) -> Sequence[T]:
        """This process's part of the work, in the layout's order."""
        layout = self.scorer.layout
        return layout.share(layout.ordered(items, sides), self.runtime.rank, self.runtime.processes)

    @torch.no_grad()
    def score_all(self, sequences: Iterable[Tokens], keep_going: Callable[[float], bool] | None = None) -> ScoreTable:
        """`keep_going` hears the share done after each micro-batch, and can end the pass, with a partial table."""
        mine = self.own_share(distinct(sequences), alone)
        parts: list[tuple[list[Tokens], Scores]] = []

        def score_the_rest() -> None:
            done = sum(len(batch) for batch, _ in parts)
            for batch in self.budget.batches(mine[done:], alone):
                scores = self.scorer(self.budget.take(batch, alone))
                # Progress is of work that is done, so only then is the device waited for.
                parts.append((batch, Scores(*(each.cpu() for each in scores)) if keep_going else scores))
                done += len(batch)
                if keep_going and not keep_going(done / len(mine)):
                    return

        self.budget.retrying(score_the_rest)
        return merged(self.runtime.gather(tabulate(parts)))
