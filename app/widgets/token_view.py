"""The cards that show a dataset as a tokenizer sees it: lengths, truncation, template errors and the tokens."""

from llm_studio.data.findings import Finding
from llm_studio.encoding.inspection import TokenInspection, TokenView

from .charts import histogram
from .dataset_page import finding_notice
from .html import card, columns, heading, html, joined, list_item, muted, notice, small
from .messages import answer_box, rows_label
from .page import Cards

_LEGEND = (
    '<span class="trained">trained</span>, <span class="masked">masked</span> and <span class="cut">cut</span> tokens'
)


def token_cards(inspection: TokenInspection, dataset_id: int, anchor: str = "", *, fixable: bool = False) -> Cards:
    findings = [Finding.from_dict(values) for values in inspection["findings"]]
    advice = f"With a max length of {inspection['suggested_max_length']:,} tokens, 99% of the examples stay whole."
    lengths, views = inspection["lengths"], joined(map(_token_view, inspection["views"]))
    notices = [finding_notice(finding, fixable=fixable, dataset_id=dataset_id) for finding in findings]
    return {
        "token_findings": card(
            "top",
            joined([anchor, heading("Fit", advice)]),
            joined(notices) or notice("Every example fits, and the template takes them all.", "good"),
        ),
        "token_lengths": histogram("row1", "Tokens in each example's longer side", lengths) if lengths else None,
        "token_view": card("bottom", heading("What the model sees", html(_LEGEND)), views),
    }


def _token_view(view: TokenView) -> str:
    sides = [_box(name, spans) for name, spans in zip(("Answer", "Rejected"), view["sides"], strict=False)]
    earlier = [_box("Earlier, as it would be generated", spans) for spans in view["earlier_turns"]]
    origin = rows_label(view["rows"]) + (" of the validation file" if view["file"] == "validation" else "")
    return list_item(small(muted(origin)), *map(columns, earlier), columns(*sides))


def _box(name: str, spans: list[list[str]]) -> str:
    tokens = joined(html('<span class="{}">{}</span>', *span) for span in spans)
    return answer_box(name, html('<div class="code">{}</div>', tokens))
