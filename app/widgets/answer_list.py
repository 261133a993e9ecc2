"""The list of both models' answers on a Results tab, with its filters and its search."""

from collections import Counter

from h2o_wave import FormCard

from llm_studio.data.examples import message_text
from llm_studio.records.answers import AnswerLength, JudgedAnswerPair
from llm_studio.records.results import AnyReport
from llm_studio.reports import display
from llm_studio.studio.judging import AnswerJudging

from .html import (
    card,
    chip,
    columns,
    details,
    empty_state,
    heading,
    html,
    joined,
    list_item,
    muted,
    pager,
    scroll_anchor,
    small,
    tag,
    text,
)
from .messages import answer_box, markdown_text, prompt_view, rows_caption
from .page import Page

_PAGE_SIZE = 4
_LABELS = {"pass": True, "fail": False, "undo": None}


def generated_answer(value: str, extent: AnswerLength) -> str:
    if not value:
        return muted("Nothing")
    return joined([markdown_text(value), muted(f"Cut at {extent.tokens:,} tokens") if extent.cut else ""])


class AnswerListMixin(Page):
    judging: AnswerJudging
    group = "all"  # One of `display.GROUPS`, or all.
    rule: str | None = None  # The rule whose verdicts are shown, failures first.
    _jumps = 0

    def answers_card(self, report: AnyReport) -> FormCard:
        """Lists a harmed model's worst answers first. Otherwise the first page is a fair sample."""
        query = _normalize(self.get_text("search"))
        lines = [line for line in self.judging.folder.answers() if not query or query in _searched_text(line)]
        rule = self.rule if any(each.name == self.rule for each in report.rules) else None
        counts = Counter(group for line in lines for group in display.groups_of(line)) + Counter(all=len(lines))
        group = self.group if counts[self.group] else "all"
        if rule:  # An answer that the user has labelled keeps its place.
            matches = sorted(
                lines, key=lambda line: line.rules[rule].tuned is True and not line.rules[rule].is_labelled
            )
        else:
            ordered = display.worst_first(lines) if report.harms else lines
            matches = [line for line in ordered if group in ("all", *display.groups_of(line))]
        filters = [
            chip(f"{label} ({counts[name]:,})", f"group:{name}", name == group and not rule)
            for name, label in {"all": "All", **display.group_labels(report)}.items()
            if counts[name]
        ]
        filters += [chip(f"{rule}: failures first", f"failures:{rule}", True)] if rule else []
        items = joined(_answer_pair(line, report, rule) for line in self.paginate(matches, _PAGE_SIZE))
        return card(
            "bottom",
            joined([scroll_anchor(self._jumps) if self._jumps else "", heading("The answers", joined(filters))]),
            self.search_box("Words in a prompt or an answer"),
            items or empty_state("Nothing matches", "Search for other words."),
            pager(self.offset, _PAGE_SIZE, len(matches)),
        )

    def on_group(self, group: str) -> None:
        self.group, self.rule, self.offset = group, None, 0

    def on_failures(self, rule: str) -> None:
        self.on_search_for("")
        self.rule = rule

    def on_search_for(self, words: str) -> None:
        self.on_group("all")
        self.state["search"], self._jumps = words, self._jumps + 1

    def on_label(self, argument: str) -> None:
        label, key = argument.split(":")
        self.judging.label(str(self.rule), key, passes=_LABELS[label])


def _normalize(words: str) -> str:
    return " ".join(words.casefold().replace("’", "'").split())


def _searched_text(line: JudgedAnswerPair) -> str:
    answers = [line.start, line.tuned, line.baseline.text if line.baseline else ""]
    return _normalize(" ".join([*map(message_text, line.prompt), *answers]))


def _answer_pair(line: JudgedAnswerPair, report: AnyReport, rule: str | None) -> str:
    outcome, names = line.outcome or "unjudged", report.names
    tags = [
        tag(display.group_labels(report)[outcome], outcome),
        *(tag(display.HARM_LABELS[harm], "harm") for harm in line.harms),
        *(tag(f"Breaks: {name}", "harm") for name in display.broken_rules(line)),
        muted(line.group) if line.group else "",
    ]
    baseline = line.baseline and answer_box(
        display.BASELINE_HEADING, generated_answer(line.baseline.text, line.baseline)
    )
    return list_item(
        rows_caption(line.rows, joined(tags, " ")),
        prompt_view(line.prompt, line.tools, line.images),
        columns(
            answer_box(display.heading_for(names.start), generated_answer(line.start, line.start_extent)),
            baseline,
            answer_box(display.heading_for(names.tuned), generated_answer(line.tuned, line.tuned_extent), "info"),
            answer_box("Chosen", text(line.chosen)) if line.chosen is not None else "",
        ),
        _rule_verdict(line, rule) if rule else "",
        details("The judge's reasons", text(line.reason)) if line.reason and line.start != line.tuned else "",
    )


def _rule_verdict(line: JudgedAnswerPair, rule: str) -> str:
    """Returns the verdict on the tuned answer, with the chips that confirm or correct it."""
    outcome = line.rules[rule]
    own = outcome.tuned if outcome.is_labelled else None
    chips = (
        chip(label, f"label:{'undo' if own is _LABELS[name] else name}:{line.key}", own is _LABELS[name])
        for name, label in (("pass", "It passes"), ("fail", "It fails"))
    )
    reason = small(text(outcome.reason)) if outcome.reason else ""
    return html("{}<p>{} {}</p>", reason, muted(f"Your own verdict on “{rule}”:"), joined(chips))
