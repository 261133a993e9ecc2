"""A dataset's audit."""

from llm_studio.data.examples import NO_ANSWER, text_of
from llm_studio.data.mapping import SHAPES

from ..parts.charts import histogram
from ..parts.dataset_page import DatasetPage, finding_notice
from ..parts.html import (
    card,
    joined,
    muted,
    notice,
    stats,
)
from ..parts.page import Cards


class AuditPage(DatasetPage):
    tab = "audit"

    def cards(self) -> Cards:
        summary, examples = self.version.summary(), self.version.examples()
        figures = {
            "Shape": SHAPES[summary["shape"]].title if summary["shape"] in SHAPES else None,
            "Validation examples": summary["validation_examples"],
            "Longer answer wins": None if summary["longer_wins"] is None else f"{summary['longer_wins']:.0%}",
            "Labels": summary["labels"] and "{good:,} good, {bad:,} bad".format(**summary["labels"]),
        }
        findings = [finding_notice(finding, fixable=True) for finding in self.version.findings()]
        footnote = muted(
            f"Row numbers are {summary['numbering']}. A fix makes a new version, and this one stays as it is."
        )
        more = "" if self.dataset.kind == "prompts" else "The Tokens tab checks the data against a model."
        body = [*findings, footnote] if findings else [notice(f"No problems were found. {more}", "good")]
        lengths = {
            "Prompts": [sum(len(text_of(message)) for message in example.prompt) for example in examples],
            "Answers": [len(text_of(example.answer)) for example in examples if example.answer != NO_ANSWER],
            "Rejected answers": [len(text_of(example.rejected)) for example in examples if example.rejected],
        }
        charts = {
            f"lengths_{n}": histogram("row1", f"{name}: characters", values)
            for n, (name, values) in enumerate(lengths.items())
            if values
        }
        return {
            "header": self.header(),
            "audit": card("top", stats(figures), joined([*map(notice, summary["notes"]), *body])),
            **charts,
        }
