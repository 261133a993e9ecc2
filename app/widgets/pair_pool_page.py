"""The pairs so far, with their audit and their labellers, for generated pairs and for a chat's votes."""

from collections.abc import Callable

from h2o_wave import Component, ui

from llm_studio.pairing.labels import LabelledPairs, resolve_labels
from llm_studio.pairing.summary import PairsSummary, audit_findings, discard_text, summarize
from llm_studio.records.pairs import DISCARD_REASONS, GenerationCounts
from llm_studio.studio.descriptions import Dataset
from llm_studio.studio.votes import LinkTarget
from llm_studio.utils.wording import pluralize, upper_first

from ..formatting import format_agreement, format_judge_agreement
from .dataset_page import finding_notice
from .html import card, details, heading, html, joined, muted, notice, pager, stats, text
from .links import LinksMixin
from .messages import answer_box, example_view, rows_label
from .page import Cards
from .setting_labels import link_settings

_PAGE_SIZE = 10


class PairPoolPage(LinksMixin):
    nav_item = "pairs"
    target: LinkTarget
    _cache: tuple[tuple[GenerationCounts, int], PairsSummary, LabelledPairs, str] | None = None

    def save_dataset(self) -> Dataset:
        raise NotImplementedError

    def on_train(self) -> None:
        self.redirect = f"new/{self.save_dataset().id}"

    def on_save(self) -> None:
        self.redirect = f"dataset/{self.save_dataset().id}"

    def get_summary(self, counts: GenerationCounts) -> tuple[PairsSummary, LabelledPairs, str]:
        """Returns the summary, the pairs and the audit's notices. They are cached, since a live page asks often."""
        pool = self.studio.votes.pool(self.target)
        cache_key = counts, len(pool.votes.history)
        if self._cache is None or self._cache[0] != cache_key:
            labelled = resolve_labels(pool)
            findings = joined(map(finding_notice, audit_findings(labelled)))
            self._cache = cache_key, summarize(counts, pool, labelled), labelled, findings
        return self._cache[1:]

    def pool_cards(self, counts: GenerationCounts, *extra_buttons: Component, primary: bool = True) -> Cards:
        """Returns the cards of the pairs. `primary` says whether the page's next step is among their buttons."""
        summary, labelled, findings = self.get_summary(counts)
        figures = {
            "Prompts": f"{summary.prompts:,} of {summary.all_prompts:,}" if summary.all_prompts else None,
            "Pairs": f"{summary.pairs:,}",
            "Held-out pairs": summary.validation_pairs or None,
            "Waiting for people": summary.waiting or None,
            **{label.capitalize(): f"{count:,}" for label, count in summary.labels.items()},
            "Longer answer wins": None if summary.longer_wins is None else f"{summary.longer_wins:.0%}",
        }
        location, unlabelled = f"#{self.target.kind}/{self.target.id}/label", bool(summary.waiting)
        buttons = [
            ui.button("train", "Train on these pairs", primary=primary and not unlabelled, disabled=not summary.pairs),
            ui.button(location, "Label them yourself", primary=primary and unlabelled),
            ui.button("save", "Save as a dataset", disabled=not summary.pairs),
            *extra_buttons,
        ]
        notes = joined(notice(note, "warning") for note in summary.notes)
        items = joined(map(example_view, labelled.pairs[self.offset : self.offset + _PAGE_SIZE]))
        return {
            "result": card(
                "top", stats(figures), joined([findings, notes, _discards(summary, counts)]), ui.buttons(buttons)
            ),
            "labellers": card(
                "top", heading("Labellers"), _labellers_summary(summary, self.studio.votes.describe_labeller)
            )
            if summary.votes
            else None,
            "pairs": card("bottom", items, pager(self.offset, _PAGE_SIZE, summary.pairs)) if summary.pairs else None,
            "links": self.links_card("top" if primary else "bottom", self.target),
        }


def _discards(summary: PairsSummary, counts: GenerationCounts) -> str:
    if not summary.set_aside:
        return ""
    examples = html("")
    for discard in counts.discards:
        label = joined([DISCARD_REASONS[discard.reason], rows_label(discard.rows), discard.writer], " · ")
        examples += html("<p>{}</p>", answer_box(label, text(discard.text)))
    collapsed = details("See some", examples) if examples else ""
    return notice(html("<b>Discarded</b> &nbsp;{}{}", link_settings(discard_text(summary)), collapsed), "same")


def _labellers_summary(summary: PairsSummary, describe: Callable[[str], str]) -> str:
    votes = {describe(labeller): count for labeller, count in summary.votes.items()}
    counts = (f"{upper_first(name)}: {pluralize(count, 'vote')}" for name, count in votes.items())
    lines = [
        " · ".join(counts),
        *(
            f"{' and '.join(map(describe, overlap.labellers))} agree on {format_agreement(overlap)}."
            for overlap in summary.overlaps
        ),
        format_judge_agreement(summary.judge_agreement) if summary.judge_agreement else "",
    ]
    rule = muted("Where several label one pair, more than half must agree. People's votes go before a judge's.")
    return joined([*(html("<p>{}</p>", line) for line in lines if line), rule])
