"""The kinds of problem that the audit and the encoder find, with why each matters and what its fix does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import TypeAdapter

from llm_studio.data.examples import Example
from llm_studio.utils.wording import comma_list


class FindingKind(NamedTuple):
    title: str
    why: str
    fix: str | None = "Remove them"
    severity: str = "warning"
    skips_rows: bool = False


def _skip(title: str, why: str, severity: str = "warning") -> FindingKind:
    return FindingKind(title, why, severity=severity, skips_rows=True)


FINDING_KINDS = {
    "empty": _skip("Empty prompt or answer", "Skipped: there is nothing to learn from."),
    "identical": _skip("Identical answers", "Skipped: they state no preference."),
    "unreadable": _skip("Unreadable cells", "Skipped until the cells are corrected.", "error"),
    "tie": _skip("Ties", "Skipped: neither answer is preferred.", "info"),
    "small_gap": _skip("Scores too close", "Skipped: they differ by less than the min score margin.", "info"),
    "unpaired": _skip("Rows in no pair", "Skipped: no other answer is ranked against them.", "info"),
    "unused_judgement": FindingKind(
        "Unused judgements", "If it says which answer is better, map it: the pairs may be wrong.", fix=None
    ),
    "answer_in_prompt": FindingKind("An answer inside the prompt", "The model would learn to copy it.", fix=None),
    "json_answers": FindingKind(
        "Answers that are JSON lists",
        "They are trained as written. If they hold several rounds or answers, say so for lists in cells.",
        fix=None,
    ),
    "formatted_cells": FindingKind(
        "Numbers or dates in a formatted sheet",
        "They are trained as stored: 15% as 0.15, and 007 as 7. Save the sheet as CSV to keep what it shows.",
        fix=None,
    ),
    "equal_scores": _skip("Equal scores", "The scores state no preference for the answer."),
    "reversed_scores": _skip("Reversed scores", "The rejected answer has the higher score."),
    "garbled_text": FindingKind(
        "Garbled text, now repaired",
        "Some program read it in the wrong encoding. To train on it as it was, set data.garbled_text to keep.",
        fix=None,
        severity="info",
    ),
    "lost_characters": _skip(
        "Lost characters", "Skipped: the answer has \ufffd in place of a letter, which cannot be repaired."
    ),
    "undefined_tool": FindingKind(
        "Calls to a tool that is not defined", "The model would learn to invent tools. Map the column of definitions."
    ),
    "template_marks": FindingKind(
        "A chat template's marks in the text",
        "The model's own template would be put around them. Give the plain text, or messages.",
    ),
    "personal_data": FindingKind(
        "Personal data",
        "A model can repeat what it was trained on. Earlier versions and the table as imported keep the originals.",
        "Replace them with placeholders",
    ),
    "duplicate": FindingKind("Duplicates", "A repeated example counts more than once.", "Keep the first of each"),
    "contradictory": FindingKind(
        "Contradictions", "The same answers are also judged the other way, which cancels out."
    ),
    "orphan": FindingKind(
        "Missing parents",
        "Each starts a conversation of its own, without the context it was written for.",
        "Remove those conversations",
    ),
    "unused_inner": FindingKind(
        "Unused judgements inside chains",
        "Only a chain's last row is trained, so these rows' own rejected answers or labels go unused.",
        "Train them too",
        severity="info",
    ),
    "different_prompts": FindingKind(
        "Sides with different prompts", "The preference may come from the prompt, not the answer.", severity="info"
    ),
    "shared_prompts": FindingKind(
        "Prompts in both training and validation",
        "Held-out results would look better than they are.",
        "Remove them from training",
    ),
    "length_bias": FindingKind(
        "Length bias", "The model may learn length instead of quality.", "Remove enough to balance"
    ),
    "label_balance": FindingKind(
        "Unbalanced labels", "KTO needs both labels, and weights to offset a gap.", "Remove enough to balance"
    ),
    "model_labelled": FindingKind(
        "Model-labelled pairs", "They carry its taste, and its mistakes.", fix=None, severity="info"
    ),
    "cut": FindingKind("Cut to fit", "Raise the max length to keep them whole."),
    "answer_too_long": _skip(
        "Answers that do not fit",
        "Skipped, since a cut answer teaches no ending. To cut them, set data.long_answers.",
    ),
    "identical_when_cut": _skip("Identical once cut", "Skipped: the sides differ only past the limit."),
    "too_long": _skip(
        "Too long to cut",
        "Skipped: images, tools and the template's own text are never cut. Raise the max lengths.",
    ),
    "template_error": _skip("Refused by the chat template", "Skipped for this model.", "error"),
    "template_mismatch": FindingKind(
        "Training differs from inference",
        "The template renders the prompt differently once the answer follows, so training starts where they part.",
    ),
    "reasoning_lost": FindingKind("Reasoning is not trained", "To train it, set model.thinking to on."),
    "no_reasoning": FindingKind(
        "Answers with no reasoning, while thinking is on",
        "They teach the model to skip its thinking. Set model.thinking to off, or give them reasoning.",
    ),
    "text_dropped": FindingKind(
        "The template changes the answer", "What it leaves out is not trained. Preview the tokens."
    ),
    "template_adapted": FindingKind(
        "Chat template supplied or extended",
        "That template is saved with the export, for other tools.",
        fix=None,
        severity="info",
    ),
    "special_tokens": FindingKind("Special tokens in the text", "The model reads them as turn markers, not as text."),
}


@dataclass(frozen=True)
class RowIssue:
    """A problem with some rows. The audit groups the issues of one kind into a finding."""

    kind: str
    key: str
    rows: tuple[int, ...]
    detail: str = ""
    file: str = "training"


FindingSummary = dict[str, str | int | list[int] | None]
FindingFields = dict[str, str | int | Sequence[int] | Sequence[str]]  # As JSON carries them from a child process.


@dataclass(frozen=True)
class Finding:
    kind: str
    count: int
    rows: tuple[int, ...]
    detail: str = ""
    keys: tuple[str, ...] = ()  # The keys of the examples that the fix acts on.
    file: str = "training"

    @classmethod
    def from_examples(cls, kind: str, examples: Iterable[Example], detail: str = "") -> "Finding":
        examples = list(examples)
        rows = sorted({row for example in examples for row in example.rows})
        return cls(kind, len(examples), tuple(rows), detail, tuple(example.key for example in examples))

    @classmethod
    def from_dict(cls, values: FindingFields) -> "Finding":
        return TypeAdapter(cls).validate_python(values)

    @property
    def severity(self) -> str:
        return FINDING_KINDS[self.kind].severity

    @property
    def title(self) -> str:
        return FINDING_KINDS[self.kind].title + (" in the validation file" if self.file == "validation" else "")

    @property
    def explanation(self) -> str:
        return f"{self.detail} {FINDING_KINDS[self.kind].why}".strip()

    @property
    def message(self) -> str:
        return f"{self.title} ({self.count:,}). {self.explanation}"

    @property
    def message_with_rows(self) -> str:
        return f"{self.message} Rows: {comma_list(self.rows)}." if self.rows else self.message

    @property
    def skips_rows(self) -> bool:
        return FINDING_KINDS[self.kind].skips_rows

    @property
    def fix(self) -> str | None:
        return FINDING_KINDS[self.kind].fix if self.keys else None

    def to_dict(self) -> FindingSummary:
        names = ("kind", "severity", "count", "message", "file", "fix")
        return {name: getattr(self, name) for name in names} | {"rows": list(self.rows)}
