"""Read a dataset and say what is wrong with it, before any model is loaded."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from llm_studio.data.examples import Example, kind_of, text_of
from llm_studio.data.findings import KINDS, Finding
from llm_studio.data.mapping import guess
from llm_studio.data.progress import tracked
from llm_studio.data.readers.sources import SheetChoiceError, Source, read_table
from llm_studio.data.shapes.building import Reading, Remark, read_examples
from llm_studio.data.table import Table
from llm_studio.errors import InputError
from llm_studio.files import fingerprint
from llm_studio.records.provenance import BY_MODEL
from llm_studio.settings.config import ReadingSettings
from llm_studio.settings.loading import validated
from llm_studio.wording import listed

S = TypeVar("S")
_LENGTH_BIAS = 0.65  # The share of pairs beyond which length alone is a good guess.


@dataclass(frozen=True)
class Audit:
    rows: int
    shape: str
    mapping: dict[str, Any]
    examples: list[Example]
    validation: list[Example] | None
    findings: list[Finding]
    numbering: str
    notes: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        labels = [example.label for example in self.examples]
        return {
            "rows": self.rows,
            "examples": len(self.examples),
            "validation_examples": None if self.validation is None else len(self.validation),
            "shape": self.shape,
            "kind": kind_of(self.examples[0]),
            "mapping": self.mapping,
            "findings": [finding.record() for finding in self.findings],
            "longer_wins": longer_wins(self.examples),
            "labels": None if labels[0] is None else {"good": labels.count(True), "bad": labels.count(False)},
            "numbering": self.numbering,
            "notes": list(self.notes),
        }


def check(data: Source, *, validation: Source | None = None, **reading: Any) -> dict[str, Any]:
    """Audit a file or DataFrame. `reading` takes the data settings from `columns` to `threshold`."""
    return audit_sources(data, validation, validated(ReadingSettings, reading)).summary()


def audit_sources(train: Source, validation: Source | None, settings: ReadingSettings) -> Audit:
    return audit(*read_tables(train, validation, settings, read_table), settings)


def read_tables(
    train: S, validation: S | None, settings: ReadingSettings, read: Callable[[S, str | None], Table]
) -> tuple[Table, Table | None]:
    """A validation sheet with no source of its own is a sheet of the training source."""
    table = read(train, settings.sheet)
    if validation is None and settings.validation_sheet is None:
        return table, None
    try:
        return table, read(train if validation is None else validation, settings.validation_sheet)
    except SheetChoiceError as choice:
        raise InputError(
            f"The validation file holds several tables. Set validation_sheet to one of: {listed(choice.sheets)}."
        ) from None


def audit(
    table: Table,
    validation: Table | None,
    settings: ReadingSettings,
    dropped: Collection[str] = (),
    flipped: Collection[str] = (),
) -> Audit:
    """`dropped` and `flipped` are the keys of examples that fixes have changed."""
    reading = _edited(read_examples(table, settings), "", dropped, flipped)
    findings = _findings(reading)
    held_out = None
    if validation is not None:
        try:
            # A validation table with no chains has no inner rows, which is no mistake.
            inner_rows = settings.inner_rows and "parent_id" in guess(validation, settings.columns)[1]
            own = settings.model_copy(update={"inner_rows": inner_rows})
            other = _edited(read_examples(validation, own), "v", dropped, flipped)
            findings += [replace(finding, file="validation") for finding in _findings(other)]
        except InputError as error:
            raise InputError(f"In the validation file: {error}") from None
        held_out = other.examples
        if kind_of(held_out[0]) != kind_of(reading.examples[0]):
            raise InputError(
                "The validation file has another shape than the training file. Give both the same columns."
            )
        prompts = {example.prompt_key for example in held_out}
        findings.append(Finding.about("shared_prompts", (e for e in reading.examples if e.prompt_key in prompts)))
    order = ("error", "warning", "info")
    return Audit(
        rows=len(table.frame),
        shape=reading.shape,
        mapping={role: names if role == "prompt" else names[0] for role, names in reading.columns.items()},
        examples=reading.examples,
        validation=held_out,
        findings=sorted((f for f in findings if f.count), key=lambda finding: order.index(finding.severity)),
        numbering=table.numbering,
        notes=(*table.notes, *(validation.notes if validation else ()), *reading.notes),
    )


def longer_wins(examples: Sequence[Example]) -> float | None:
    """How often the longer answer is the chosen one, among pairs whose lengths differ."""
    longer, shorter = _by_length(examples)
    return len(longer) / (len(longer) + len(shorter)) if longer or shorter else None


def _edited(reading: Reading, prefix: str, dropped: Collection[str], flipped: Collection[str]) -> Reading:
    examples, remarks = reading.examples, reading.remarks
    if prefix and reading.shape != "stored":
        examples = [replace(example, key=prefix + example.key) for example in examples]
        remarks = [replace(remark, key=prefix + remark.key) for remark in remarks]
    examples = [e.flipped() if e.key in flipped else e for e in examples if e.key not in dropped]
    return replace(reading, examples=examples, remarks=[remark for remark in remarks if remark.key not in dropped])


def _findings(reading: Reading) -> list[Finding]:
    remarks: dict[str, list[Remark]] = defaultdict(list)
    for remark in reading.remarks:
        remarks[remark.kind].append(remark)
    findings = [_gathered(kind, found) for kind, found in remarks.items()]
    if not reading.examples:
        reasons = " ".join(f"{KINDS[f.kind].title}: rows {listed(f.rows, 5)}. {f.detail}".strip() for f in findings)
        noun = {"labelled": "example", "answers": "example", "prompts": "prompt"}.get(reading.shape, "pair")
        raise InputError(f"No {noun} is left to train on. {reasons} Fill in the cells, or correct the column mapping.")
    examples = reading.examples
    findings += [*_repeats(examples), *_imbalances(examples), _model_labelled(examples)]
    if "rejected_prompt" not in reading.columns:
        findings.append(Finding.about("different_prompts", (e for e in examples if e.rejected_prompt)))
    return findings


def _gathered(kind: str, remarks: list[Remark]) -> Finding:
    rows = tuple(sorted({row for remark in remarks for row in remark.rows}))
    details = list(dict.fromkeys(remark.detail for remark in remarks if remark.detail))
    count = len(rows) if kind == "orphan" else len(remarks)
    return Finding(kind, count, rows, " ".join(details[:2]), tuple(remark.key for remark in remarks))


def _repeats(examples: Sequence[Example]) -> Iterator[Finding]:
    def identity(example: Example) -> str:
        return fingerprint(
            [example.prompt_key, example.answer, example.rejected, example.rejected_prompt, example.label]
        )

    identities = [identity(example) for example in tracked(examples, "Looking for repeats", len(examples))]
    first: dict[str, Example] = {}
    repeats = [
        (e, first[key]) for e, key in zip(examples, identities, strict=True) if first.setdefault(key, e) is not e
    ]
    if repeats:
        detail = f"Row {repeats[0][0].rows[0]} repeats row {repeats[0][1].rows[0]}."
        yield Finding.about("duplicate", (example for example, _ in repeats), detail)
    if kind_of(examples[0]) in ("pairs", "labelled"):
        prompts = Counter(example.prompt_key for example in examples)
        checked = (e for e in examples if prompts[e.prompt_key] > 1 or e.rejected_prompt)
        yield Finding.about("contradictory", (e for e in checked if identity(e.flipped()) in first))


def _model_labelled(examples: Sequence[Example]) -> Finding:
    judges = {e.key: e.provenance.judged_by for e in examples if e.provenance and e.provenance.label == BY_MODEL}
    detail = f"The judge was {listed(sorted(set(judges.values())))}."
    return Finding.about("model_labelled", (example for example in examples if example.key in judges), detail)


def _by_length(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    gaps = [(e, len(text_of(e.answer)) - len(text_of(e.rejected))) for e in examples if e.rejected]
    return [e for e, gap in gaps if gap > 0], [e for e, gap in gaps if gap < 0]


def _imbalances(examples: Sequence[Example]) -> Iterator[Finding]:
    longer, shorter = _by_length(examples)
    share = len(longer) / max(1, len(longer) + len(shorter))
    if len(longer) + len(shorter) >= 10 and max(share, 1 - share) >= _LENGTH_BIAS:
        yield _surplus("length_bias", longer, shorter, f"The longer answer wins {share:.0%} of the time.")
    good, bad = ([e for e in examples if e.label is label] for label in (True, False))
    if max(len(good), len(bad)) > 1.5 * min(len(good), len(bad)):
        yield _surplus("label_balance", good, bad, f"Good answers: {len(good):,}; bad ones: {len(bad):,}.")


def _surplus(kind: str, first: list[Example], second: list[Example], detail: str) -> Finding:
    """A finding on the larger class. Its fix removes a fixed, arbitrary part of it, unless that leaves nothing."""
    fewer, more = sorted((first, second), key=len)
    spare = sorted((example.key for example in more), key=fingerprint)[len(fewer) :] if fewer else []
    return replace(Finding.about(kind, more, detail), keys=tuple(spare))
