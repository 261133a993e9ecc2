"""What the verdict rests on, and sample answers from before and after."""

from typing import Any

from llm_studio.evaluation.measures import measures
from llm_studio.records.results import Sample

from ..parts.experiment_page import NOT_EVALUATED, ExperimentPage
from ..parts.html import answer, card, chip, columns, heading, html, joined, muted, nowrap, section, table, text, turn
from ..parts.page import Cards


class ResultsPage(ExperimentPage):
    tab = "results"
    step: int | None = None

    def body(self) -> Cards:
        if not (report := self.run.report()):
            return {"measures": card("bottom", self.nothing("No results", *NOT_EVALUATED))}
        rows = (
            [nowrap(name), html('<b class="nowrap">{}</b>', value), muted(meaning)]
            for name, value, meaning in measures(report)
        )
        basis = (
            f"{report.examples:,} held-out examples with {report.prompts:,} distinct prompts, against "
            "the starting model. Ranges are 95% intervals."
        )
        body = table(["Measure", "Result", "Meaning"], rows)
        return {
            "measures": card("bottom", heading("What the verdict rests on", basis), body),
            "samples": self._samples(report.step),
        }

    def _samples(self, reported_step: int) -> Any:
        samples = self.run.samples()
        if 0 not in samples or not (steps := [step for step in samples if step]):
            return None
        step = next(each for each in (self.step, reported_step, steps[-1]) if each is not None and each in steps)
        pairs = (
            section(
                turn("Prompt", text(before.prompt)),
                columns(
                    answer("Starting model", _shown(before)), answer(f"Tuned, step {step:,}", _shown(after), "info")
                ),
            )
            for before, after in zip(samples[0], samples[step], strict=False)
        )
        picker = joined(chip(f"Step {each:,}", f"step:{each}", each == step) for each in steps[-30:])
        return card("bottom", heading("Sample answers", picker), joined(pairs))

    def on_step(self, step: str) -> None:
        self.step = int(step)


def _shown(sample: Sample) -> Any:
    return text(f"{sample.text} …" if sample.cut else sample.text)
