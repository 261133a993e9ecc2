"""A dataset's Tokens tab, which shows it as a chosen model will see it."""

from h2o_wave import ui

from llm_studio.data.findings import Finding
from llm_studio.encoding.inspection import TokenInspection
from llm_studio.models.hardware import suggested_models
from llm_studio.studio.descriptions import Dataset

from ..widgets.dataset_page import DatasetPage
from ..widgets.html import card, muted
from ..widgets.page import Cards, PageContext
from ..widgets.token_view import token_cards


class TokensPage(DatasetPage):
    tab = "tokens"

    def __init__(self, context: PageContext, dataset_id: str) -> None:
        super().__init__(context, dataset_id)
        self.state["model"] = suggested_models(list(self.studio.gpus()))[0]
        self.inspection: TokenInspection | None = None

    def render(self) -> Cards:
        controls = [
            self.textbox("model", "Model", width="420px"),
            self.textbox("max_length", "Max length (tokens)", "The model's", width="160px"),
            ui.button("check", "Check", primary=True),
        ]
        hint = muted("See lengths in tokens, what would be cut, and what is trained. Only the tokenizer is loaded.")
        results = token_cards(self.inspection, self.dataset.id, fixable=True) if self.inspection else {}
        return {"header": self.header(), "model_choice": card("top", ui.inline(controls, align="end"), hint), **results}

    def on_check(self) -> None:
        self.inspection = None  # If this check fails, another model's results must not stand under its name.
        model, max_length = self.get_text("model").strip(), self.get_text("max_length").strip() or None
        self.inspection = self.studio.datasets.inspect(self.dataset.id, model, max_length=max_length)
        self.state.mark_submitted()

    def apply_fix(self, kind: str, file: str) -> Dataset:
        assert self.inspection is not None
        findings = map(Finding.from_dict, self.inspection["findings"])
        keys = [key for finding in findings if (finding.kind, finding.file) == (kind, file) for key in finding.keys]
        return self.studio.datasets.edit(self.dataset.id, drop=keys)
