"""The Results tab of an experiment, and that of an evaluation."""

from functools import cached_property

from h2o_wave import FormCard

from llm_studio.records.results import AnyReport, Report, SampleAnswer
from llm_studio.studio.judging import AnswerJudging
from llm_studio.studio.votes import LinkTarget

from ..widgets.evaluation_page import EvaluationPage
from ..widgets.experiment_page import NOT_EVALUATED
from ..widgets.html import card, chip, columns, heading, joined, list_item, text
from ..widgets.links import LinksMixin
from ..widgets.messages import answer_box, markdown_text, message_row
from ..widgets.next_steps import NextStepsMixin
from ..widgets.page import Cards
from ..widgets.result_summary import result_verdict
from ..widgets.results import ResultsMixin


class EvaluationResultsPage(ResultsMixin, LinksMixin, EvaluationPage):
    tab = "results"

    def render_tab(self, report: AnyReport) -> Cards:
        links = self.links_card("bottom", LinkTarget(kind="evaluation", id=self.id))
        return {**self.results_cards(report, f"evaluation/{self.id}"), "links": links}


class ResultsPage(ResultsMixin, LinksMixin, NextStepsMixin):
    tab = "results"
    step: int | None = None

    @cached_property
    def judging(self) -> AnswerJudging:  # type: ignore[override]
        return self.studio.results.judging(self.id)

    def tab_status(self) -> str:
        if not (report := self.run.report()):
            return ""
        step = "" if self.experiment.status == "finished" else f"At step {report.step:,}. "
        return joined([result_verdict(report, step), "" if self.experiment.active else self.next_steps(report)])

    def render_tab(self) -> Cards:
        if not (report := self.run.report()):
            return {"measures": card("bottom", self.empty_tab("No results", *NOT_EVALUATED))}
        links = self.links_card("bottom", LinkTarget(kind="experiment", id=self.id))
        cards = self.results_cards(report, f"experiment/{self.id}")
        return {**cards, "samples": self._samples_card(report), "links": links}

    def _samples_card(self, report: Report) -> FormCard | None:
        """Returns the samples from during training. Once there are full answers, they show only for a picked step."""
        samples = self.run.samples()
        if 0 not in samples or not (steps := [step for step in samples if step]):
            return None
        step = next(option for option in (self.step, report.step, steps[-1]) if option is not None and option in steps)
        pairs = (
            list_item(
                message_row("Prompt", text(before.prompt)),
                columns(
                    answer_box("Starting model", _sample_text(before)),
                    answer_box(f"Tuned, step {step:,}", _sample_text(after), "info"),
                ),
            )
            for before, after in zip(samples[0], samples[step], strict=False)
        )
        is_open = self.step is not None or not report.answers
        picker = joined(chip(f"Step {n:,}", f"step:{n}", is_open and n == step) for n in steps[-30:])
        return card("bottom", heading("Short samples from during training", picker), joined(pairs) if is_open else None)

    def on_step(self, step: str) -> None:
        self.step = int(step)


def _sample_text(sample: SampleAnswer) -> str:
    return markdown_text(f"{sample.text} …" if sample.cut else sample.text)
