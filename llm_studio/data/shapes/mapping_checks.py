"""Checks for signs that a table's columns were not meant in the way that they are mapped."""

import re
from collections.abc import Iterator
from typing import Any

from llm_studio.data.cell_formats import most_cells
from llm_studio.data.cell_values import unwrap_value
from llm_studio.data.column_mapping import unused_columns
from llm_studio.data.findings import RowIssue
from llm_studio.data.messages import holds_texts
from llm_studio.data.roles import ROLES, Columns, name_words, normalize_name, text_columns, used_columns
from llm_studio.data.shapes.cells import CellReader
from llm_studio.data.table import Table, as_list, as_text, parse_nested
from llm_studio.errors import AmbiguousTableError
from llm_studio.utils.wording import comma_list

_ANSWER_ROLES = ("answer", "rejected_answer", "answer_a", "answer_b", "answers")
_LABEL_ROLES = ("winner", "label", "score", "rank", "scores", "ranks", "order", "chosen_score")
_LABEL_NAME = re.compile(
    r"\b(winner|wins?|labels?|choice|prefer\w*|ratings?|scores?|rank\w*|rewards?|votes?|verdict|judge?ment|better"
    r"|best|selected|thumbs?|swap\w*|flip\w*|correct|decision)\b"
)
_LABEL_VALUE = re.compile(r"(model|response|answer)?[ab]|ab|ba|tie\w*|left|right|good|bad")


def unused_column_notes(table: Table, shape: str, columns: Columns) -> Iterator[str]:
    """Yields notes on columns that are left out, where that is likely to be a surprise."""
    unused = unused_columns(table, columns)
    if unused and shape == "answers":
        yield f"No rejected answer or label is mapped, so this suits only SFT. Unused columns: {comma_list(unused)}."
    if unused and shape == "prompts":
        yield f"The table was read as prompts alone. Unused columns: {comma_list(unused)}."
    if shape == "prompts":
        yield from first_turn_notes(table, columns)
    for name in unused:
        if normalize_name(name) in ROLES["parent_id"].aliases and table.sample(name):
            yield f"The column '{name}' is not used, so each row stands alone, without its earlier rounds."
        elif normalize_name(name).startswith("reject") and shape == "pairs":
            yield f"The column '{name}' is not used. For several rejected answers, map several answers a row."


def first_turn_notes(table: Table, columns: Columns) -> Iterator[str]:
    for path in columns["prompt"]:
        if (match := re.fullmatch(r"(.+)\.0(\.\w+)?", path)) and table.has(f"{match[1]}.1"):
            yield f"Only the first of the turns in '{match[1]}' is read: the others follow answers that it lacks."


def check_mapping(cells: CellReader) -> Iterator[RowIssue]:
    table, columns = cells.table, cells.columns
    answers = [name for role in _ANSWER_ROLES for name in columns.get(role, [])]
    if answers and (labels := _find_unused_labels(table, columns)):
        yield _column_issue("unused_judgement", labels, "looks like a judgement, and is not used")
    answer_names = {name for role in _ANSWER_ROLES for name in ROLES[role].aliases if len(name) > 1}
    prompts = columns.get("prompt", []) if answers else []
    plain = [name for name in prompts if cells.formats[name] == "text"]
    named_as_answers = [name for name in plain if len(prompts) > 1 and normalize_name(name) in answer_names]
    if inside := [name for name in plain if name in answers or name in named_as_answers]:
        yield _column_issue("answer_in_prompt", inside, "holds answers, and is part of the prompt")
    texts = [name for name in answers if cells.formats.get(name) == "text" and cells.lists is None]
    if lists := [name for name in texts if most_cells(table, name, _is_json_list)]:
        yield _column_issue("json_answers", lists, "holds lists of texts")


def check_formatted_cells(table: Table, columns: Columns, *, allowed: bool) -> list[RowIssue]:
    """Refuses numbers and dates that would be trained otherwise than the sheet shows them, unless that is `allowed`."""
    names = [name for name in text_columns(columns) if name in table.formatted]
    rows = dict(table.rows(names))
    found = sorted((row, name) for name in names for row in table.formatted[name] if row in rows)
    details = [f"Row {row}, column '{name}', is stored as {as_text(rows[row][name])}." for row, name in found]
    if found and not allowed:
        remedy = "Save the sheet as CSV, which keeps what it shows. Or train on what is stored:"
        raise AmbiguousTableError(
            f"A number format may show the cells of rows {comma_list(dict.fromkeys(row for row, _ in found))} "
            f"otherwise than they are stored, as it shows 0.15 as 15%. {' '.join(details[:3])}",
            f"{remedy} add --raw-numbers, or set data.raw_numbers.",
            f"{remedy} tick 'Numbers as stored'.",
        )
    return [
        RowIssue("formatted_cells", f"cell {row} {name}", (row,), detail)
        for (row, name), detail in zip(found, details, strict=True)
    ]


def _column_issue(kind: str, names: list[str], words: str) -> RowIssue:
    subject = "The column" if len(names) == 1 else "Each of the columns"
    return RowIssue(kind, kind, (), f"{subject} {comma_list(repr(name[:60]) for name in names)} {words}.")


def _is_json_list(cell: Any) -> bool:
    return isinstance(cell, str) and holds_texts(parse_nested(cell))


def _find_unused_labels(table: Table, columns: Columns) -> list[str]:
    """Returns unused columns that look like labels. An export's repeats count only while no label is mapped."""
    used, names = used_columns(columns), unused_columns(table, columns)
    if columns.keys() & {"rejected_answer", *_LABEL_ROLES}:
        names = [name for name in names if name not in table.restated]
    else:
        names += [path for path in table.fields if not any(f"{path}.".startswith(f"{name}.") for name in used)]
    label_names = [name for name in names if _looks_like_label(table, name)]
    return [name for name in label_names if not any(name.startswith(f"{other}.") for other in label_names)]


def _looks_like_label(table: Table, name: str) -> bool:
    """Returns whether a column of short values looks like a label, by its name or its values."""
    values = [unwrap_value(cell) for cell in table.sample(name)]
    items = [item for value in values for item in as_list(value)]
    if not items or any(isinstance(item, dict) or len(as_text(item)) > 40 for item in items):
        return False
    verdicts = {normalize_name(as_text(item)) for item in items}
    return bool(_LABEL_NAME.search(name_words(name))) or (
        len(verdicts) > 1 and all(map(_LABEL_VALUE.fullmatch, verdicts))
    )
