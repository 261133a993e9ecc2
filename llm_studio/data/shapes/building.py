"""A mapped table -> examples, with an account of every row that gives none."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from llm_studio.data.examples import NO_ANSWER, Example, Message, text_of
from llm_studio.data.mapping import SHAPES, Columns, resolve, unused_columns
from llm_studio.data.messages import SPEAKERS, holds_messages, parse_messages, structured
from llm_studio.data.progress import tracked
from llm_studio.data.roles import ROLES, normal
from llm_studio.data.shapes.cells import CellReader, SetAside, Side
from llm_studio.data.shapes.chains import Forest, link
from llm_studio.data.shapes.judgements import read_label, read_score, read_winners
from llm_studio.data.table import CellError, Table, as_text, is_blank
from llm_studio.errors import InputError
from llm_studio.files import fingerprint
from llm_studio.settings.config import ReadingSettings
from llm_studio.wording import listed

MAX_ANSWERS = 64  # For one prompt: they make 2,016 pairs.
_SCORE_FIELD = re.compile(r"(^rank|score|rating|reward)$")


@dataclass(frozen=True)
class Remark:
    """Something to tell the user about some rows; the audit gathers remarks of one kind into a finding."""

    kind: str
    key: str
    rows: tuple[int, ...]
    detail: str = ""


@dataclass
class Reading:
    shape: str
    columns: Columns
    examples: list[Example] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)  # What was assumed, each said once.


@dataclass(frozen=True)
class _Candidate:
    key: str
    row: int
    side: Side
    score: float


def read_examples(table: Table, settings: ReadingSettings) -> Reading:
    if "studio_origin" in table.columns and not settings.columns:
        records = ({name: cell for name, cell in row.items() if cell is not None} for _, row in table.rows())
        try:
            return Reading("stored", {}, [Example.restored(record) for record in records])
        except (LookupError, TypeError):
            raise InputError("The column 'studio_origin' is for the studio's own files. Remove or rename it.") from None
    shape, columns = resolve(table, settings.columns)
    options = SHAPES[shape].options
    for name in ("min_gap", "threshold"):
        if getattr(settings, name) != ReadingSettings.model_fields[name].default and name not in options:
            raise InputError(f"{name} does not apply to this table ({SHAPES[shape].title.lower()}). Clear it.")
    if settings.threshold is not None and settings.min_gap:
        raise InputError("A threshold makes labelled answers, and min_gap is for pairs. Clear one of them.")
    if settings.inner_rows and ("parent_id" not in columns or "inner_rows" not in options):
        raise InputError("inner_rows is for rounds chained by id and parent id, and this table has none. Clear it.")
    builder = _Builder(CellReader(table, columns), settings, Reading(shape, columns))
    builder.build()
    builder.reading.notes |= dict.fromkeys(_notes_on_unused(table, shape, columns))
    return builder.reading


def _notes_on_unused(table: Table, shape: str, columns: Columns) -> Iterator[str]:
    """Notes on columns that are left out, where that is likely to be a surprise."""
    unused = unused_columns(table, columns)
    if unused and shape == "answers":
        yield f"No rejected answer or label is mapped, so this suits only SFT. Unused columns: {listed(unused)}."
    if unused and shape == "prompts":
        yield f"The table was read as prompts alone. Unused columns: {listed(unused)}."
    for name in unused:
        if normal(name) in map(normal, ROLES["parent_id"].names.split()) and table.sample(name):
            yield f"The column '{name}' is not used, so each row stands alone, without its earlier rounds."
        elif normal(name).startswith("reject") and shape == "pairs":
            yield f"The column '{name}' is not used. For several rejected answers, use a list of answers."


class _Builder:
    def __init__(self, cells: CellReader, settings: ReadingSettings, reading: Reading) -> None:
        self.cells, self.settings, self.reading = cells, settings, reading

    def build(self) -> None:
        shape = self.reading.shape
        if shape == "winner":
            self._winners()
        elif shape == "prompts":
            self._prompts()
        elif shape == "list":
            self._lists()
        elif shape == "messages":
            self._message_tree()
        elif shape in ("scored", "ranked") and self.settings.threshold is None:
            self._scored()
        else:
            self._rounds()

    def _prompts(self) -> None:
        for row in self._rows():
            with self._attempt(str(row), row):
                if (example := self.cells.question(row)).answer != NO_ANSWER:
                    self.reading.notes["Where a conversation ends with an answer, that answer is left out."] = None
                self.reading.examples.append(replace(example, answer=NO_ANSWER))

    def _rounds(self) -> None:
        """One round a row: a pair, a labelled answer or an answer alone."""
        cells, forest = self.cells, self._forest()
        inner = set(forest.parent.values())
        trees = {forest.root[row] for row in inner}
        for row in self._rows():
            if row in inner and not self._inner_row_is_trained(row):
                continue
            with self._attempt(str(row), row):
                sides = [cells.side(row, role) for role in ("answer", "rejected_answer") if role in cells.columns]
                tree = str(root) if (root := forest.root.get(row)) in trees else None
                facts = {"label": self._label(row), "tree": tree, "provenance": cells.provenance(row)}
                self.reading.examples.append(cells.example(str(row), [row], sides, forest.ancestors(row), **facts))
        self._report_orphans(forest)

    def _inner_row_is_trained(self, row: int) -> bool:
        cells = self.cells
        rejected = cells.cell(row, "rejected_answer")
        differs = rejected != cells.cell(row, "answer") or not is_blank(cells.cell(row, "rejected_prompt"))
        judged = (not is_blank(rejected) and differs) or not is_blank(cells.cell(row, "label"))
        if judged and not self.settings.inner_rows:
            self.reading.remarks.append(Remark("unused_inner", f"inner {row}", (row,)))
        return self.settings.inner_rows and (judged or self.reading.shape == "answers")

    def _label(self, row: int) -> bool | None:
        if self.settings.threshold is not None:
            return self._score(row) >= self.settings.threshold
        if "label" not in self.cells.columns:
            return None
        if (label := read_label(self.cells.cell(row, "label"), row, self.cells.name("label"))) is None:
            raise SetAside("empty", f"Row {row} has no label in the column '{self.cells.name('label')}'.")
        return label

    def _score(self, row: int) -> float:
        role = "rank" if "rank" in self.cells.columns else "score"
        if (value := read_score(self.cells.cell(row, role), row, self.cells.name(role))) is None:
            raise SetAside("unpaired", f"Row {row} has no {role}.")
        return -value if role == "rank" else value

    def _winners(self) -> None:
        cells = self.cells
        winners = read_winners(cells.table, cells.name("winner"), cells.name("answer_a"), cells.name("answer_b"))
        for row in self._rows():
            with self._attempt(str(row), row):
                if row not in winners:
                    raise SetAside("empty", f"Row {row} has no winner in the column '{cells.name('winner')}'.")
                if winners[row] is None:
                    raise SetAside("tie")
                sides = [cells.side(row, "answer_a"), cells.side(row, "answer_b")]
                self.reading.examples.append(cells.example(str(row), [row], sides[:: -1 if winners[row] else 1]))

    def _lists(self) -> None:
        cells, column = self.cells, self.cells.name("answers")
        for row in self._rows():
            with self._attempt(str(row), row), cells.reading(row, column):
                answers = structured(cells.cell(row, "answers"))
                if is_blank(answers):
                    raise SetAside("empty", f"Row {row} has no answers in the column '{column}'.")
                if not isinstance(answers, list):
                    raise CellError("is not a JSON list of answers")
                candidates = []
                for place, (answer, score) in enumerate(zip(answers, self._list_scores(row, answers), strict=True), 1):
                    with self._attempt(key := f"{row}.{place}", row):
                        if score is None:
                            raise SetAside("unpaired", f"Answer {place} of row {row} has no score.")
                        candidates.append(
                            _Candidate(key, row, cells.side(row, "answers", _listed_turns(answer)), score)
                        )
                self._pair_up(candidates)

    def _list_scores(self, row: int, answers: list[Any]) -> list[float | None]:
        """From a column beside the list, else from the answers' own fields, else from their order."""
        cells = self.cells
        role = next((role for role in ("scores", "ranks") if role in cells.columns), "answers")
        if role != "answers":
            values, is_rank = structured(cells.cell(row, role)), role == "ranks"
            if not isinstance(values, list) or len(values) != len(answers):
                raise CellError(f"has {len(answers)} answers, but '{cells.name(role)}' has not as many numbers")
        elif fields := sorted(
            {k for a in answers if isinstance(a, dict) for k in a if _SCORE_FIELD.search(k)}, key=lambda k: (len(k), k)
        ):
            values, is_rank = [a.get(fields[0]) if isinstance(a, dict) else None for a in answers], fields[0] == "rank"
            self.reading.notes[f"Listed answers are ordered by their field '{fields[0]}'."] = None
        else:
            values, is_rank = list(range(len(answers))), True
            self.reading.notes["Listed answers with no scores are taken to be in order, best first."] = None
        scores = [read_score(value, row, cells.name(role)) for value in values]
        return [-score if is_rank and score is not None else score for score in scores]

    def _scored(self) -> None:
        cells = self.cells
        prompts: dict[str, list[_Candidate]] = defaultdict(list)
        for row in self._rows():
            with self._attempt(str(row), row):
                side = cells.side(row, "answer")
                # Prompts that differ only in their spaces are one prompt, spelled as in its first row.
                words = [(message["role"], text_of(message).split()) for message in side.context]
                pictures = [message["content"] for message in side.context if not isinstance(message["content"], str)]
                others = [as_text(cells.cell(row, role)).split() for role in ("system", "tools", "images")]
                score, group = self._score(row), prompts[fingerprint([words, pictures, others])]
                context = group[0].side.context if group else side.context
                group.append(_Candidate(str(row), row, Side(context, side.answer), score))
        if prompts and self.reading.shape == "scored" and all(len(group) == 1 for group in prompts.values()):
            raise InputError(
                "Each prompt has one scored answer, so no pair can be made. Set a threshold on "
                f"'{cells.name('score')}' "
                "(--threshold, or data.threshold) to label the answers good or bad, or unset the score."
            )
        for candidates in prompts.values():
            self._pair_up(candidates)

    def _message_tree(self) -> None:
        """One message a row: ranked assistant replies to one message make pairs."""
        cells, forest = self.cells, self._forest()
        if "rank" not in cells.columns and "score" not in cells.columns:
            raise InputError("A table of messages needs a rank or score column to make pairs. Map one: rank=COLUMN.")
        replies: dict[int, list[int]] = defaultdict(list)
        for row, parent in forest.parent.items():
            if self._message(row)["role"] == "assistant":
                replies[parent].append(row)
        reported: set[int] = set()
        for parent, rows in replies.items():
            path = forest.ancestors(rows[0]) if len(rows) > 1 else []
            context, candidates = [self._message(row) for row in path], []
            for row in rows if path else []:
                with self._attempt(str(row), row):
                    if not (answer := self._message(row))["content"].strip():
                        raise SetAside("empty", f"Row {row} has no text in the column '{cells.name('text')}'.")
                    candidates.append(_Candidate(str(row), row, Side(context, answer), self._score(row)))
            before = len(self.reading.examples)
            self._pair_up(candidates, tree=str(forest.root[parent]))
            reported.update(rows if path else [], path if len(self.reading.examples) > before else [])
        self.reading.remarks += [Remark("unpaired", str(row), (row,)) for row in cells.rows if row not in reported]
        self._report_orphans(forest)

    def _message(self, row: int) -> Message:
        speaker = as_text(self.cells.cell(row, "role")).strip().lower()
        if speaker not in SPEAKERS:
            raise InputError(
                f"Row {row}, column '{self.cells.name('role')}': {speaker[:40]!r} is not a speaker. "
                "Write system, user, assistant or tool."
            )
        return {"role": SPEAKERS[speaker], "content": as_text(self.cells.cell(row, "text"))}

    def _pair_up(self, candidates: list[_Candidate], tree: str | None = None) -> None:
        if len(candidates) > MAX_ANSWERS:
            raise InputError(
                f"The prompt of row {candidates[0].row} has {len(candidates):,} answers, and the limit is "
                f"{MAX_ANSWERS}. Keep fewer, or check that the right column is the prompt."
            )
        if len(candidates) == 1:
            self.reading.remarks.append(Remark("unpaired", candidates[0].key, (candidates[0].row,)))
        for better, worse in itertools.combinations(sorted(candidates, key=lambda c: -c.score), 2):
            with self._attempt(key := f"{better.key}>{worse.key}", better.row, worse.row):
                if better.score == worse.score:
                    raise SetAside("tie")
                if better.score - worse.score < self.settings.min_gap - 1e-9:
                    raise SetAside("small_gap")
                example = self.cells.example(key, [better.row, worse.row], [better.side, worse.side], tree=tree)
                self.reading.examples.append(example)

    def _rows(self) -> Iterator[int]:
        return tracked(self.cells.rows, "Making examples", len(self.cells.rows))

    def _forest(self) -> Forest:
        cells = self.cells
        if "parent_id" not in cells.columns:
            return Forest({}, {}, {})
        return link(
            ((row, cells.cell(row, "id"), cells.cell(row, "parent_id")) for row in cells.rows), cells.name("id")
        )

    def _report_orphans(self, forest: Forest) -> None:
        keys = defaultdict(list)
        for example in self.reading.examples if forest.orphans else []:
            keys[forest.root[example.rows[0]]].append(example.key)
        for row, parent in forest.orphans.items():
            detail = f"Row {row} has the parent '{parent[:40]}', which is not in the table."
            self.reading.remarks += [Remark("orphan", key, (row,), detail) for key in keys[row] or [f"orphan {row}"]]

    @contextmanager
    def _attempt(self, key: str, *rows: int) -> Iterator[None]:
        try:
            yield
        except SetAside as reason:
            self.reading.remarks.append(Remark(reason.kind, key, rows, reason.detail))


def _listed_turns(answer: Any) -> list[Message]:
    """An entry of a list of answers: text, messages, or an object with the text."""
    if not isinstance(answer, str) and holds_messages(answer):
        return parse_messages(answer)
    if isinstance(answer, dict):
        names = [key for key in ("text", "answer", "response", "content", "completion", "output") if key in answer]
        if not names:
            raise CellError("has an answer with no 'text' field")
        answer = answer[names[0]]
    return [{"role": "assistant", "content": as_text(answer)}]
