"""An evaluation: the objective's metrics on held-out data, sample answers, and the report."""

from collections.abc import Sequence
from typing import Any

from llm_studio.encoding.tokens import Encoded, Tokens
from llm_studio.evaluation.report import build_report, with_statuses
from llm_studio.explanations import is_out_of_memory
from llm_studio.files import read_lines, write_json, write_lines
from llm_studio.generation.sampler import generate
from llm_studio.scoring.budget import Budget
from llm_studio.scoring.tables import ScoreTable, figures, score_all
from llm_studio.scoring.units import Unit
from llm_studio.settings.config import Config
from llm_studio.training.journal import Journal
from llm_studio.training.step import require_finite


class HeldOut:
    def __init__(
        self,
        config: Config,
        budget: Budget,
        journal: Journal,
        examples: Sequence[Encoded],
        units: Sequence[Unit],
        prompts: dict[str, str],
    ) -> None:
        """`prompts` are the texts of the examples to answer, by key."""
        self.config, self.budget, self.journal = config, budget, journal
        self.examples, self.units, self.prompts = examples, units, prompts

    @property
    def sequences(self) -> list[Tokens]:
        return [*(side for e in self.examples for side in e.sides), *(t for unit in self.units for t in unit.scored)]

    def scores(self) -> ScoreTable:
        return score_all(self.budget, self.sequences)

    def evaluate(self, step: int, reference: ScoreTable) -> tuple[float, ScoreTable]:
        """The held-out loss and the scores. Before step 1 the model is the reference, so nothing is scored again."""
        self.journal.progress("evaluating")
        table = self.scores() if step else {t.digest: reference[t.digest] for t in self.sequences}
        found = figures(self.config.objective, self.units, table, reference, self.budget.scorer.aux_weight)
        require_finite(found, f"in the evaluation after step {step}")
        self.journal.metrics(step, "validation", found)
        if self.prompts and self.journal.writes:
            self._sample(step)
        if step:
            self.report(step, table, reference, picked=False)
        return found["loss"], table

    def report(self, step: int, table: ScoreTable, reference: ScoreTable, *, picked: bool) -> None:
        if not self.journal.writes:
            return
        results: list[dict[str, Any]] = [
            {
                "key": example.key,
                "rows": list(example.rows),
                "prompt": example.prompt_key,
                "label": example.label,
                "tokens": [len(side.answer) for side in example.sides],
                "before": [reference[side.digest][0] for side in example.sides],
                "after": [table[side.digest][0] for side in example.sides],
            }
            for example in self.examples
        ]
        run = self.journal.run
        samples = {line["step"]: line["samples"] for line in read_lines(run.samples_file)}
        write_lines(run.held_out_file, with_statuses(results))
        write_json(run.report_file, build_report(results, step, samples.get(0), samples.get(step), picked=picked))

    def _sample(self, step: int) -> None:
        scorer, chosen = self.budget.scorer, [e for e in self.examples if e.key in self.prompts]
        try:
            with scorer.stock_attention(), scorer.autocast():
                answers = generate(
                    scorer.model, scorer.chat, [e.sides[0] for e in chosen], self.config.evaluation.sample_tokens
                )
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self.journal.note("Sample answers did not fit in memory. Lower evaluation.samples or sample_tokens.")
            return
        described = zip(chosen, answers, strict=True)
        self.journal.samples(step, [{"rows": list(e.rows), "prompt": self.prompts[e.key], **a} for e, a in described])
