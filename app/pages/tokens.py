"""A dataset as a chosen model will see it: lengths, cuts, template trouble and the token view."""

from typing import Any

from h2o_wave import ui

from llm_studio.data.findings import Finding
from llm_studio.models.hardware import suggested_models
from llm_studio.settings.config import LengthSettings
from llm_studio.studio.records import Dataset

from ..parts.charts import histogram
from ..parts.html import answer, card, columns, heading, html, joined, muted, notice, rows_label, section
from ..parts.page import Cards, Context
from .dataset import DatasetPage, finding_notice

_LEGEND = (
    '<span class="trained">trained</span>, <span class="masked">masked</span> and <span class="cut">cut</span> tokens'
)


def token_cards(seen: dict[str, Any], *, fixable: bool = False) -> Cards:
    """`seen` is what `Datasets.inspect` returned."""
    findings = [Finding.restored(values) for values in seen["findings"]]
    advice = f"With 'Longest example' at {seen['suggested_max_length']:,} tokens, 99% of the examples stay whole."
    notices = [finding_notice(finding, fixable=fixable) for finding in findings]
    return {
        "token_findings": card(
            "top",
            heading("Fit", advice),
            joined(notices) or notice("Every example fits, and the template takes them all.", "good"),
        ),
        "token_lengths": histogram("row1", "Tokens in each example's longer side", seen["lengths"])
        if seen["lengths"]
        else None,
        "token_view": card("bottom", heading("What the model sees", html(_LEGEND)), joined(map(_view, seen["views"]))),
    }


def _view(view: dict[str, Any]) -> Any:
    sides = (
        answer(
            name,
            html('<div class="code">{}</div>', joined(html('<span class="{}">{}</span>', *run) for run in runs)),
        )
        for name, runs in zip(("Answer", "Rejected"), view["sides"], strict=False)
    )
    origin = rows_label(view["rows"]) + " of the validation file" * (view["file"] == "validation")
    return section(html('<div class="small">{}</div>', muted(origin)), columns(*sides))


class TokensPage(DatasetPage):
    tab = "tokens"

    def __init__(self, context: Context, key: str) -> None:
        super().__init__(context, key)
        self.draft |= {
            "model": suggested_models(list(self.studio.gpus()))[0],
            "max_length": str(LengthSettings().max_length),
        }
        self.seen: dict[str, Any] | None = None

    def cards(self) -> Cards:
        controls = [
            ui.textbox("model", "Model", value=self.typed("model"), width="420px"),
            ui.textbox("max_length", "Longest example", value=self.typed("max_length"), width="160px"),
            ui.button("check", "Check", primary=True),
        ]
        hint = muted("See lengths in tokens, what would be cut, and what is trained. Only the tokenizer is loaded.")
        results = token_cards(self.seen, fixable=True) if self.seen else {}
        return {"header": self.header(), "model_choice": card("top", ui.inline(controls, align="end"), hint), **results}

    def on_check(self) -> None:
        self.seen = None  # If this check fails, another model's results must not stand under its name.
        self.seen = self.studio.datasets.inspect(
            self.dataset.id, self.typed("model").strip(), max_length=self.typed("max_length")
        )

    def fixed(self, kind: str, file: str) -> Dataset:
        assert self.seen is not None
        found = (each for each in self.seen["findings"] if (each["kind"], each["file"]) == (kind, file))
        return self.studio.datasets.edit(self.dataset.id, drop=[key for each in found for key in each["keys"]])
