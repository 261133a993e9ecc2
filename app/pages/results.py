"""The verdict's grounds, and sample answers from before and after."""

from llm_studio.evaluation.measures import measures

from ..parts.experiment_page import NOT_EVALUATED, ExperimentPage
from ..parts.html import answer, card, chip, columns, heading, html, joined, muted, nowrap, section, table, text, turn
from ..parts.page import Cards


class ResultsPage(ExperimentPage):
    tab = "results"
    step: int | None = None

    def body(self) -> Cards:
        report, samples = self.studio.results.report(self.id), self.studio.results.samples(self.id)
        if not report:
            return {"grounds": card("bottom", self.nothing("No results", *NOT_EVALUATED))}
        rows = (
            [nowrap(name), html('<b class="nowrap">{}</b>', value), muted(meaning)]
            for name, value, meaning in measures(report)
        )
        basis = (
            f"{report['examples']:,} held-out examples with {report['prompts']:,} distinct prompts, against "
            "the starting model. Ranges are 95% intervals."
        )
        cards = {
            "grounds": card(
                "bottom", heading("Grounds for the verdict", basis), table(["Measure", "Result", "Meaning"], rows)
            )
        }
        steps = [step for step in samples if step]
        if steps and 0 in samples:
            step = self.step if self.step in steps else report["step"] if report["step"] in steps else steps[-1]
            pairs = (
                section(
                    turn("Prompt", text(before["prompt"])),
                    columns(
                        *(
                            answer(name, text(each["text"] + " …" * each["cut"]), tone)
                            for name, each, tone in (
                                ("Starting model", before, ""),
                                (f"Tuned, step {step:,}", after, "info"),
                            )
                        )
                    ),
                )
                for before, after in zip(samples[0], samples[step], strict=False)
            )
            picker = joined(chip(f"Step {each:,}", f"step:{each}", each == step) for each in steps[-30:])
            cards["samples"] = card("bottom", heading("Sample answers", picker), joined(pairs))
        return cards

    def on_step(self, step: str) -> None:
        self.step = int(step)
