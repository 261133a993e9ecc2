"""A dataset's versions. Each is made from stored examples, so no change in how tables are read can alter them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from llm_studio.data.audit import Audit, audit_tables
from llm_studio.data.example_checks import dedup_hash
from llm_studio.data.examples import KIND_NAMES, Example
from llm_studio.data.findings import RowIssue
from llm_studio.data.parts import TABLES, DatasetPart, find_part_by_key
from llm_studio.data.personal_data import mask_example
from llm_studio.data.renumbering import renumber
from llm_studio.data.split_history import SplitHistory
from llm_studio.data.stored_tables import read_tables
from llm_studio.data.table import Table, as_text
from llm_studio.errors import InputError
from llm_studio.settings.config import ReadingSettings
from llm_studio.utils.files import fingerprint

Tables = tuple[Table, Table | None]
TableLoader = Callable[[DatasetPart], Tables]

_ANSWER_ISSUES = ("equal_scores", "reversed_scores", "formatted_cells", "garbled_text")  # An edit resolves these.


class NothingNewError(InputError):
    """A table that was to be appended has no example that the dataset lacks."""


@dataclass(frozen=True)
class DatasetVersion:
    audit: Audit
    tables: Mapping[str, Tables | Path]  # By the name of their file: just read, or in an earlier version's folder.
    split_history: SplitHistory | None = None  # A first version needs none.
    dropped: frozenset[str] = frozenset()  # The keys of examples, over all versions.
    flipped: frozenset[str] = frozenset()
    retired: frozenset[str] = frozenset()  # The hashes that dropped or edited examples had.

    @classmethod
    def from_tables(cls, table: Table, validation: Table | None = None, reading: ReadingSettings | None = None) -> Self:
        return cls(audit_tables(table, validation, reading or ReadingSettings()), {TABLES: (table, validation)})

    @cached_property
    def content_hash(self) -> str:
        files = (self.audit.examples, self.audit.validation or [])
        return fingerprint([[fingerprint(example.to_stored_dict()) for example in examples] for examples in files])

    @property
    def all_examples(self) -> list[Example]:
        return [*self.audit.examples, *(self.audit.validation or [])]

    def without_extras(self) -> Self:
        """Returns the version without metadata and turn fields, which an earlier release did not store."""
        audit, validation = self.audit, self.audit.validation
        examples = [replace(each, metadata={}, turn_fields={}) for each in audit.examples]
        held_out = validation and [replace(each, metadata={}, turn_fields={}) for each in validation]
        return replace(self, audit=replace(audit, examples=examples, validation=held_out))

    def get_split_history(self) -> SplitHistory:
        return self.split_history or SplitHistory.from_examples(self.audit.examples, self.audit.validation)

    def edit(
        self, dropped: Collection[str] = (), flipped: Collection[str] = (), changed: Mapping[str, Example] | None = None
    ) -> Self:
        changes = dict(changed or {})
        changes |= {e.key: changes.get(e.key, e).flipped() for e in self.all_examples if e.key in flipped}

        def apply(examples: list[Example]) -> list[Example]:
            return [changes.get(example.key, example) for example in examples if example.key not in dropped]

        touched = [example for example in self.all_examples if example.key in changes or example.key in dropped]
        before = _without_answer_issues(self.audit, touched)
        issues = [issue for issue in before.issues if issue.key not in dropped]
        validation = None if before.validation is None else apply(before.validation)
        after = replace(before, examples=apply(before.examples), validation=validation, issues=issues)
        return replace(
            self._next_version(after),
            dropped=self.dropped | set(dropped),
            flipped=self.flipped ^ set(flipped),
            retired=self.retired | set(map(dedup_hash, touched)),
        )

    def mask_personal_data(self, keys: Collection[str]) -> Self:
        """Returns the version with these examples masked. A pair whose answers differed in nothing else is dropped."""
        masked = {example.key: mask_example(example) for example in self.all_examples if example.key in keys}
        same = {key for key, example in masked.items() if example.sides[1:] == example.sides[:1]}
        return self.edit(same, changed=masked)

    def append(self, other: Self) -> Self:
        """Appends the examples that the dataset neither has nor had, so a file that has grown can be appended whole."""
        self.check_kind(other, "The file")
        if other.audit.validation:
            raise InputError("A validation file cannot be appended: what is held out would change. Leave it out.")
        known, number = self.retired.union(map(dedup_hash, self.all_examples)), len(self.audit.parts) + 1
        added = renumber(other.audit, self.last_row(), f"{number}:")
        if not (examples := [example for example in added.examples if dedup_hash(example) not in known]):
            raise NothingNewError(
                "Nothing is new: the dataset has each example of this file, or has deleted or changed it."
            )
        before, file = self.audit, TABLES.replace(".", f"-{number}.", 1)
        after = Audit(
            parts=(*before.parts, added.parts[0].with_changes(tables=file)),
            examples=before.examples + examples,
            validation=before.validation,
            issues=before.issues + self._new_issues(added, examples, other.tables[TABLES], before.parts),
            notes=(*before.notes, *(f"{added.parts[0].name}: {note}" for note in added.notes)),
        )
        return replace(self._next_version(after), tables={**self.tables, file: other.tables[TABLES]})

    def replace_part(
        self, part: DatasetPart, other: Self, load_tables: TableLoader, *, keeps_split: bool = True
    ) -> Self:
        """Returns the version in which `other`, the same table read again, replaces all that came from `part`.

        An example that reads as it did keeps its edits, or stays deleted. One that another part has is passed over.
        """
        before, new = self.audit, renumber(other.audit, part.offset, part.prefix)
        if is_one_of_several := len(before.parts) > 1:
            self.check_kind(other, "With these columns, the file")

        def is_own(key: str) -> bool:
            return find_part_by_key(before.parts, key) == part

        own = {example.key: example for example in self.all_examples if is_own(example.key)}
        others = {dedup_hash(example) for example in self.all_examples if example.key not in own}
        known = (self.retired | others) - set(map(dedup_hash, own.values()))
        as_read = _hash_as_read(part, load_tables(part)) if self.retired else {}
        edited: dict[str, Example] = {}

        def carry_over(example: Example) -> Example | None:
            content = dedup_hash(example)
            if content not in self.retired or as_read.get(example.key, content) != content:
                return None if content in known else example
            if example.key not in own:
                return None
            kept = own[example.key]
            fields = example.with_prompt(kept.prompt).turn_fields | kept.turn_fields
            return edited.setdefault(example.key, replace(kept, metadata=example.metadata, turn_fields=fields))

        examples, held_out = ([*filter(None, map(carry_over, each))] for each in (new.examples, new.validation or []))
        keys, earlier = {e.key for e in (*examples, *held_out)}, before.parts[: before.parts.index(part)]
        dropped = self.dropped - keys
        issues = [
            issue
            for issue in self._new_issues(new, [*examples, *held_out], other.tables[TABLES], earlier)
            if issue.key not in dropped
        ]
        kept = part.model_dump(include={"name", "tables", *(("validation", "last_row") if is_one_of_several else ())})
        after = Audit(
            parts=tuple(new.parts[0].with_changes(**kept) if old == part else old for old in before.parts),
            examples=_sort_by_row([example for example in before.examples if example.key not in own] + examples),
            validation=[example for example in before.validation or [] if example.key not in own] + held_out,
            issues=[issue for issue in before.issues if not is_own(issue.key)] + issues,
            notes=tuple(dict.fromkeys([*before.notes, *new.notes])) if is_one_of_several else new.notes,
        )
        return replace(
            self._next_version(_without_answer_issues(after, edited.values()), keeps_split=keeps_split),
            tables={**self.tables, str(part.tables): other.tables[TABLES]},
            dropped=dropped,
            flipped=frozenset(key for key in self.flipped if key in edited or not is_own(key)),
        )

    def with_inner_rows(self, load_tables: TableLoader) -> Self:
        """Returns the version that also trains the rows inside chains. Only the new examples come from the tables."""
        after = self.audit
        unused = [issue for issue in after.issues if issue.kind == "unused_inner"]
        rows = {(issue.file, issue.rows) for issue in unused}
        known = self.retired.union(map(dedup_hash, self.all_examples))

        def select(file: str, examples: list[Example] | None) -> list[Example]:
            return [e for e in examples or [] if (file, e.rows) in rows and dedup_hash(e) not in known]

        for part in [part for part in after.parts if any(find_part_by_key(after.parts, r.key) == part for r in unused)]:
            tables = load_tables(part)
            reading = part.get_reading_settings(tables[0]).model_copy(update={"inner_rows": True})
            new = renumber(audit_tables(*tables, reading), part.offset, part.prefix)
            trained = part.with_changes(reading=part.reading.model_copy(update={"inner_rows": True}))
            after = replace(
                after,
                parts=tuple(trained if old == part else old for old in after.parts),
                examples=_sort_by_row(after.examples + select("training", new.examples)),
                validation=after.validation and _sort_by_row(after.validation + select("validation", new.validation)),
                issues=after.issues
                + [issue for issue in new.issues if (issue.file, issue.rows) in rows and issue not in after.issues],
            )
        issues = [issue for issue in after.issues if issue.kind != "unused_inner"]
        return self._next_version(replace(after, issues=issues))

    def _new_issues(
        self, added: Audit, taken: list[Example], tables: Tables | Path, earlier: Sequence[DatasetPart]
    ) -> list[RowIssue]:
        """Returns a part's issues, except those of examples that were not `taken`, and of `earlier` parts' rows."""
        keys = {example.key for example in taken}
        passed_over = {example.key for example in (*added.examples, *(added.validation or []))} - keys
        issues = [issue for issue in added.issues if issue.key not in passed_over]
        if not (earlier and any(issue.rows for issue in issues)):
            return issues
        stored = (_hash_rows(part, self.tables[part.tables]).values() for part in earlier if part.tables)
        seen = set().union(*stored)
        old_rows = {row for row, content in _hash_rows(added.parts[0], tables).items() if content in seen}
        return [issue for issue in issues if issue.key in keys or not (issue.rows and old_rows.issuperset(issue.rows))]

    def _next_version(self, after: Audit, *, keeps_split: bool = True) -> Self:
        """Returns the next version. A new example whose prompt is in the validation file moves there."""
        if not after.examples:
            raise InputError("No example would be left to train on.")
        if not keeps_split:
            return replace(self, audit=replace(after, validation=after.validation or None), split_history=None)
        split_history = self.get_split_history().update(after.examples, after.validation or [])
        held_out = split_history.always_held_out()
        moved = [example for example in after.examples if example.key in held_out]
        if after.validation and 0 < len(moved) < len(after.examples):
            examples = [example for example in after.examples if example.key not in held_out]
            after = replace(after, examples=examples, validation=after.validation + moved)
        return replace(self, audit=replace(after, validation=after.validation or None), split_history=split_history)

    def last_row(self) -> int:
        """Returns the highest row number. Pairs that the studio made have the row numbers of their prompts' table."""
        return max(self.audit.parts[-1].last_row, *(max(example.rows, default=0) for example in self.all_examples))

    def check_kind(self, other: Self, subject: str) -> None:
        if (theirs := other.audit.kind) != (ours := self.audit.kind):
            problem = f"{subject} holds {KIND_NAMES[theirs]}, and the dataset {KIND_NAMES[ours]}."
            raise InputError(f"{problem} They must be of one kind.")


def _hash_as_read(part: DatasetPart, tables: Tables) -> dict[str, str]:
    """Returns the hashes of a part's examples before any edit, by their keys, unless its table is now refused."""
    with suppress(InputError):
        audit = renumber(audit_tables(*tables, part.get_reading_settings(tables[0])), part.offset, part.prefix)
        return {example.key: dedup_hash(example) for example in (*audit.examples, *(audit.validation or []))}
    return {}


def _hash_rows(part: DatasetPart, tables: Tables | Path) -> dict[int, str]:
    """Returns a hash of each row's mapped cells, by its number in the dataset."""
    table, _ = read_tables(tables) if isinstance(tables, Path) else tables
    rows = table.rows(filter(table.has, part.columns()))
    return {part.offset + n: fingerprint([as_text(cell).strip() for cell in row.values()]) for n, row in rows}


def _without_answer_issues(audit: Audit, edited: Iterable[Example]) -> Audit:
    """Returns the audit without what it found in the answers of examples that the user has since changed."""
    in_validation = {example.key for example in audit.validation or []}
    keys = {
        example.key: ("validation" if example.key in in_validation else "training", example.rows) for example in edited
    }
    rows = set(keys.values())

    def is_resolved(issue: RowIssue) -> bool:
        return issue.kind in _ANSWER_ISSUES and (issue.key in keys or (issue.file, issue.rows) in rows)

    return replace(audit, issues=[issue for issue in audit.issues if not is_resolved(issue)])


def _sort_by_row(examples: list[Example]) -> list[Example]:
    return sorted(examples, key=lambda example: example.rows[0])
