"""Converts a mapped table to examples, and records an issue for every row that gives none."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from llm_studio.data.cell_values import read_score
from llm_studio.data.column_mapping import SHAPES, applicable_options, resolve_mapping
from llm_studio.data.examples import NO_ANSWER, Example, Message, message_text
from llm_studio.data.findings import RowIssue
from llm_studio.data.garbled_text import has_lost_letters, is_checked, repair_garbled_text
from llm_studio.data.messages import CHAT_ROLES
from llm_studio.data.metadata import with_metadata
from llm_studio.data.progress import track_progress
from llm_studio.data.roles import Columns, used_columns
from llm_studio.data.shapes.answer_lists import read_answers, read_scores
from llm_studio.data.shapes.cells import AnsweredPrompt, CellReader, SkipRowError
from llm_studio.data.shapes.conversation_chains import ConversationChains, link_conversation_chains
from llm_studio.data.shapes.label_mapping import GOOD, TIE, LabelMapping, answer_index, build_label_mapping
from llm_studio.data.shapes.mapping_checks import check_formatted_cells, check_mapping, unused_column_notes
from llm_studio.data.table import CellError, Table, as_text, is_blank
from llm_studio.errors import AmbiguousTableError, InputError
from llm_studio.settings.config import ReadingSettings
from llm_studio.utils.files import fingerprint
from llm_studio.utils.wording import comma_list

MAX_ANSWERS = 64  # For one prompt: they make 2,016 pairs.


class TooFewRowsError(AmbiguousTableError):
    """The rows that were read give no example, though more of the table might."""


@dataclass
class ConversionResult:
    shape: str
    columns: Columns
    examples: list[Example] = field(default_factory=list)
    issues: list[RowIssue] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)  # An ordered set of the assumptions that were made.
    labels: LabelMapping | None = None


class _ScoredAnswer(NamedTuple):
    key: str
    row: int
    side: AnsweredPrompt
    score: float


def convert_table(table: Table, settings: ReadingSettings) -> ConversionResult:
    if "studio_origin" in table.columns and not settings.columns:
        records = ({name: cell for name, cell in row.items() if cell is not None} for _, row in table.rows())
        try:
            return ConversionResult("stored", {}, [Example.from_stored_dict(record) for record in records])
        except (LookupError, TypeError):
            raise InputError("The column 'studio_origin' is for the studio's own files. Remove or rename it.") from None
    shape, columns = resolve_mapping(table, settings.columns)
    table, issues = repair_garbled_text(table, used_columns(columns), settings)
    issues += check_formatted_cells(table, columns, allowed=settings.raw_numbers)
    labels = build_label_mapping(table, columns, settings.values)
    options = applicable_options(shape, columns)
    _check_options(shape, [*options, "values"] if labels else options, settings)
    result = ConversionResult(shape, columns, issues=issues, notes=dict.fromkeys(table.notes), labels=labels)
    if labels:
        labels.check_complete()
        if settings.values and not labels.uses_given_values:
            result.notes[f"No cell of '{labels.column}' holds {comma_list(settings.values)}."] = None
    cells = CellReader(table, columns, settings.cells)
    _ExampleBuilder(cells, settings, result).build()
    if is_checked(table, settings):
        lost = {example.key: example.rows[:1] for example in result.examples if has_lost_letters(example)}
        result.issues += [RowIssue("lost_characters", key, rows) for key, rows in lost.items()]
        result.examples = [example for example in result.examples if example.key not in lost]
    result.examples = with_metadata(result.examples, table, columns)
    result.issues += check_mapping(cells)
    result.notes |= dict.fromkeys(unused_column_notes(table, shape, columns))
    return result


def _check_options(shape: str, options: list[str], settings: ReadingSettings) -> None:
    if settings.inner_rows and "inner_rows" not in options:
        raise InputError("inner_rows is for rounds chained by id and parent id, and this table has none. Clear it.")
    for name in ("min_gap", "threshold", "comparisons", "values"):
        if getattr(settings, name) != ReadingSettings.model_fields[name].default and name not in options:
            raise InputError(f"{name} does not apply to this table ({SHAPES[shape].title.lower()}). Clear it.")
    if settings.ignore_scores and settings.min_gap:
        raise InputError("A min score margin uses the scores, so they cannot also be ignored. Clear one of the two.")
    if settings.threshold is not None and (settings.min_gap or settings.comparisons):
        raise InputError(
            "A threshold makes labelled answers, so a min score margin and comparisons do not apply. Clear one."
        )


class _ExampleBuilder:
    def __init__(self, cells: CellReader, settings: ReadingSettings, result: ConversionResult) -> None:
        self.cells, self.settings, self.result = cells, settings, result

    def build(self) -> None:
        match self.result.shape:
            case "winner":
                self._build_winners()
            case "prompts":
                self._build_prompts()
            case "list":
                self._build_lists()
            case "messages":
                self._build_message_tree()
            case "scored" | "ranked" if self.settings.threshold is None:
                self._build_scored()
            case _:
                self._build_rounds()

    def _build_prompts(self) -> None:
        for row in self._iter_rows():
            with self._record_skip(str(row), row):
                if (example := self.cells.prompt_example(row)).answer != NO_ANSWER:
                    self.result.notes["Where a conversation ends with an answer, that answer is left out."] = None
                self.result.examples.append(replace(example, answer=NO_ANSWER))

    def _build_rounds(self) -> None:
        """Builds from one round a row, which may end a conversation chain: a pair, a labelled answer or an answer."""
        cells, chains = self.cells, self._link_chains()
        inner = set(chains.parent.values())
        trees = {chains.root[row] for row in inner}
        ends = [row for row in cells.rows if row not in inner or self._trains_inner_row(row)]
        chains.check_length(ends)
        for row in track_progress(ends, "Making examples", len(ends)):
            with self._record_skip(str(row), row):
                tree = str(root) if (root := chains.root.get(row)) in trees else None
                for key, answers in self._answers_by_key(row).items():
                    with self._record_skip(key, row):
                        sides = [cells.side(row, role, turns) for role, turns in answers.items()]
                        fields = {"label": self._read_label(row), "tree": tree, "provenance": cells.provenance(row)}
                        example = cells.example(key, [row], sides, chains.ancestors(row), **fields)
                        self._check_gap(row, key)
                        self.result.examples.append(example)
        self._report_orphans(chains)

    def _answers_by_key(self, row: int) -> dict[str, dict[str, list[Message]]]:
        """Returns each side's turns, by the key of each of the row's examples. Alternatives are paired by position."""
        roles = [role for role in ("answer", "rejected_answer") if role in self.cells.columns]
        sides = {role: self.cells.alternatives(row, role) for role in roles}
        count = max(map(len, sides.values()))
        if any(len(options) not in (1, count) for options in sides.values()):
            raise SkipRowError("unreadable", f"Row {row} has not as many chosen answers as rejected ones.")
        keys = [f"{row}.{index + 1}" for index in range(count)] if count > 1 else [str(row)]
        return {key: {role: options[n % len(options)] for role, options in sides.items()} for n, key in enumerate(keys)}

    def _check_gap(self, row: int, key: str) -> None:
        if "chosen_score" not in self.cells.columns:
            return
        chosen, rejected = (self._read_number(row, role) for role in ("chosen_score", "rejected_score"))
        if chosen is None or rejected is None:
            return
        if self.settings.min_gap and chosen - rejected < self.settings.min_gap - 1e-9:
            raise SkipRowError("small_gap")
        if chosen <= rejected:
            kind = "equal_scores" if chosen == rejected else "reversed_scores"
            if not self.settings.ignore_scores:
                raise SkipRowError(kind, "Skipped, unless the scores are ignored (data.ignore_scores).")
            self._add_issue(kind, key, row)

    def _trains_inner_row(self, row: int) -> bool:
        cells = self.cells
        rejected = cells.cell(row, "rejected_answer")
        differs = rejected != cells.cell(row, "answer") or not is_blank(cells.cell(row, "rejected_prompt"))
        judged = (not is_blank(rejected) and differs) or not is_blank(cells.cell(row, "label"))
        if judged and not self.settings.inner_rows:
            self._add_issue("unused_inner", f"inner {row}", row)
        return self.settings.inner_rows and (judged or self.result.shape == "answers")

    def _read_label(self, row: int) -> bool | None:
        if self.settings.threshold is not None:
            return self._read_score(row) >= self.settings.threshold
        return self._read_meaning(row) == GOOD if self.result.labels else None

    def _read_meaning(self, row: int) -> str:
        labels = self.result.labels
        assert labels is not None
        if (meaning := labels.by_row.get(row)) is None:
            raise SkipRowError("empty", f"Row {row} has no {labels.role} in the column '{labels.column}'.")
        if meaning == TIE:
            raise SkipRowError("tie")
        return meaning

    def _read_number(self, row: int, role: str) -> float | None:
        return read_score(self.cells.cell(row, role), row, self.cells.name(role))

    def _read_score(self, row: int) -> float:
        role = "rank" if "rank" in self.cells.columns else "score"
        if (value := self._read_number(row, role)) is None:
            raise SkipRowError("unpaired", f"Row {row} has no {role}.")
        return -value if role == "rank" else value

    def _build_winners(self) -> None:
        cells = self.cells
        for row in self._iter_rows():
            with self._record_skip(str(row), row):
                roles = ("answer_b", "answer_a") if answer_index(self._read_meaning(row)) else ("answer_a", "answer_b")
                self.result.examples.append(cells.example(str(row), [row], [cells.side(row, role) for role in roles]))

    def _build_lists(self) -> None:
        cells, names = self.cells, self.cells.columns["answers"]
        is_wide = len(names) > 1  # Each answer has a column of its own.
        for row in self._iter_rows():
            with self._record_skip(str(row), row), cells.skip_unreadable(row, names[0]):
                answers, candidates = read_answers(cells, row), []
                for index, (answer, score) in enumerate(zip(answers, self._list_scores(row, answers), strict=True)):
                    if is_wide and is_blank(answer) and not (score and self.result.labels):
                        continue  # This row has fewer answers than others.
                    with self._record_skip(key := f"{row}.{index + 1}", row):
                        if score is None:
                            raise SkipRowError("unpaired", f"Answer {index + 1} of row {row} has no score.")
                        turns = cells.turns(row, names[index], "assistant") if is_wide else cells.listed_turns(answer)
                        candidates.append(_ScoredAnswer(key, row, cells.side(row, "answers", turns), score))
                if all(map(is_blank, answers)) and is_wide:
                    raise SkipRowError("empty", f"Row {row} has no answers in the columns {comma_list(names)}.")
                self._build_pairs(candidates)

    def _list_scores(self, row: int, answers: list[object]) -> list[float | None]:
        if self.result.labels is None:
            scores, note = read_scores(self.cells, row, answers)
            if note:
                self.result.notes[note] = None
            return scores
        if (winner := answer_index(self._read_meaning(row))) >= len(answers):
            raise CellError(f"has {len(answers)} answers, but the winner is number {winner + 1}")
        return [1.0 if index == winner else 0.0 for index in range(len(answers))]

    def _build_scored(self) -> None:
        cells = self.cells
        prompts: dict[str, list[_ScoredAnswer]] = defaultdict(list)
        for row in self._iter_rows():
            with self._record_skip(str(row), row):
                side = cells.side(row, "answer")
                # Prompts that differ only in their spaces are one prompt, spelled as in its first row.
                words = [(message["role"], message_text(message).split()) for message in side.context]
                images = [message["content"] for message in side.context if not isinstance(message["content"], str)]
                others = [as_text(cells.cell(row, role)).split() for role in ("system", "tools", "images")]
                score, group = self._read_score(row), prompts[fingerprint([words, images, others])]
                context = group[0].side.context if group else side.context
                group.append(_ScoredAnswer(str(row), row, AnsweredPrompt(context, side.answer), score))
        if prompts and self.result.shape == "scored" and all(len(group) == 1 for group in prompts.values()):
            raise TooFewRowsError(
                "Each prompt has one scored answer, so no pair can be made. "
                f"Set a threshold on '{cells.name('score')}' to label the answers good or bad, or unset the score.",
                "That is --threshold, or data.threshold.",
                "",
            )
        for candidates in prompts.values():
            self._build_pairs(candidates)

    def _build_message_tree(self) -> None:
        """Builds from one message a row. The ranked assistant replies to one message make pairs."""
        cells, chains = self.cells, self._link_chains()
        if "rank" not in cells.columns and "score" not in cells.columns:
            problem = "A table of messages needs a rank or score column to make pairs."
            raise AmbiguousTableError(problem, "Map one: rank=COLUMN.", "Choose the Rank or the Score.")
        replies: dict[int, list[int]] = defaultdict(list)
        for row, parent in chains.parent.items():
            if self._read_message(row)["role"] == "assistant":
                replies[parent].append(row)
        chains.check_length(rows[0] for rows in replies.values() if len(rows) > 1)
        messages = cache(self._read_message)
        reported: set[int] = set()
        for parent, rows in replies.items():
            if len(rows) < 2:
                continue
            path = chains.ancestors(rows[0])
            context, candidates = list(map(messages, path)), []
            for row in rows:
                with self._record_skip(str(row), row):
                    if not (answer := self._read_message(row))["content"].strip():
                        raise SkipRowError("empty", f"Row {row} has no text in the column '{cells.name('text')}'.")
                    side = AnsweredPrompt(context, answer)
                    candidates.append(_ScoredAnswer(str(row), row, side, self._read_score(row)))
            before = len(self.result.examples)
            self._build_pairs(candidates, tree=str(chains.root[parent]))
            reported.update(rows, path if len(self.result.examples) > before else [])
        self.result.issues += [RowIssue("unpaired", str(row), (row,)) for row in cells.rows if row not in reported]
        self._report_orphans(chains)

    def _read_message(self, row: int) -> Message:
        speaker = as_text(self.cells.cell(row, "role")).strip().lower()
        if speaker not in CHAT_ROLES:
            raise InputError(
                f"Row {row}, column '{self.cells.name('role')}': {speaker[:40]!r} is not a speaker. "
                "Write system, user, assistant or tool."
            )
        if isinstance(text := self.cells.cell(row, "text"), list | dict) and self.settings.cells != "text":
            raise InputError(f"Row {row}, column '{self.cells.name('text')}', is not text. Map a field in it.")
        return {"role": CHAT_ROLES[speaker], "content": as_text(text)}

    def _build_pairs(self, candidates: list[_ScoredAnswer], tree: str | None = None) -> None:
        if len(candidates) > MAX_ANSWERS:
            raise InputError(
                f"The prompt of row {candidates[0].row} has {len(candidates):,} answers, and the limit is "
                f"{MAX_ANSWERS}. Keep fewer, or check that the right column is the prompt."
            )
        if len(candidates) == 1:
            self._add_issue("unpaired", candidates[0].key, candidates[0].row)
        ordered = sorted(candidates, key=lambda candidate: -candidate.score)
        if self.settings.comparisons == "best_worst":
            del ordered[1:-1]
        for chosen, rejected in itertools.combinations(ordered, 2):
            if self.result.labels and not chosen.score:  # A winner does not rank two losers.
                continue
            with self._record_skip(key := f"{chosen.key}>{rejected.key}", chosen.row, rejected.row):
                if chosen.score == rejected.score:
                    raise SkipRowError("tie")
                if chosen.score - rejected.score < self.settings.min_gap - 1e-9:
                    raise SkipRowError("small_gap")
                example = self.cells.example(key, [chosen.row, rejected.row], [chosen.side, rejected.side], tree=tree)
                self.result.examples.append(example)

    def _iter_rows(self) -> Iterator[int]:
        return track_progress(self.cells.rows, "Making examples", len(self.cells.rows))

    def _link_chains(self) -> ConversationChains:
        cells = self.cells
        if "parent_id" not in cells.columns:
            return ConversationChains({}, {}, {}, {})
        ids = ((row, cells.cell(row, "id"), cells.cell(row, "parent_id")) for row in cells.rows)
        return link_conversation_chains(ids, cells.name("id"))

    def _report_orphans(self, chains: ConversationChains) -> None:
        keys = defaultdict(list)
        for example in self.result.examples if chains.orphans else []:
            keys[chains.root[example.rows[0]]].append(example.key)
        for row, parent in chains.orphans.items():
            detail = f"Row {row} has the parent '{parent[:40]}', which is not in the table."
            self.result.issues += [RowIssue("orphan", key, (row,), detail) for key in keys[row] or [f"orphan {row}"]]

    @contextmanager
    def _record_skip(self, key: str, *rows: int) -> Iterator[None]:
        try:
            yield
        except SkipRowError as error:
            at_fault = rows if error.earlier_row is None else [error.earlier_row]
            self._add_issue(error.kind, key, *at_fault, detail=error.detail)

    def _add_issue(self, kind: str, key: str, *rows: int, detail: str = "") -> None:
        self.result.issues.append(RowIssue(kind, key, rows, detail))
