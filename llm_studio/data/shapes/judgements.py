"""Cells that judge answers: labels, winners and scores. An unknown value is named, never guessed."""

import math
import re
from typing import Any

from llm_studio.data.roles import normal
from llm_studio.data.table import Table, as_text, is_blank
from llm_studio.errors import InputError

_GOOD = (
    "true t yes y good up thumbsup like liked positive desirable chosen accepted helpful correct wahr vrai 👍 ✓ ✔ ✅ +"
)
_BAD = "false f no n bad down thumbsdown dislike disliked negative undesirable rejected unhelpful incorrect falsch faux"
_LABELS = dict.fromkeys(_GOOD.split(), True) | dict.fromkeys([*_BAD.split(), "👎", "✗", "❌", "-"], False)
_TIES = ("tie", "tiebothbad", "draw", "equal", "same", "both", "bothbad", "bothgood", "neither", "none")


def _number(cell: Any) -> float | None:
    text = as_text(cell).strip().replace("−", "-")
    if re.fullmatch(r"[-+]?(\d+,(\d{1,2}|\d{4,})|0,\d+)", text):  # 1,234 could be either, so it is refused.
        text = text.replace(",", ".")
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None


def read_score(cell: Any, row: int, column: str) -> float | None:
    if is_blank(cell):
        return None
    if (value := _number(cell)) is None:
        raise _unknown(cell, row, column, "a number", "Write a plain number, such as 4.5, or leave the cell blank")
    return value


def read_label(cell: Any, row: int, column: str) -> bool | None:
    if is_blank(cell):
        return None
    if (value := _number(cell)) in (1, 0, -1):
        return value == 1
    text = as_text(cell).strip()
    word = normal(text) or re.sub("[\ufe0f\U0001f3fb-\U0001f3ff]", "", text)  # A thumb of any skin tone.
    if word not in _LABELS:
        remedy = "Use true or false, good or bad, 1 or 0, or a thumb; or map the column as a score with a threshold"
        raise _unknown(cell, row, column, "a label", remedy)
    return _LABELS[word]


def read_winners(table: Table, column: str, first: str, second: str) -> dict[int, int | None]:
    """For each row that is judged: 0 for the first answer, 1 for the second, None for a tie."""
    cells = {number: row[column] for number, row in table.rows() if not is_blank(row[column])}
    words: dict[str, int | None] = dict.fromkeys(_TIES)
    for side, (name, letter, *others) in enumerate([(first, "a", "first", "left"), (second, "b", "second", "right")]):
        spellings = [prefix + letter for prefix in ("", "model", "answer", "response", "output", "option")]
        words |= dict.fromkeys([normal(name), *spellings, *others], side)
    numbers = {_number(cell) for cell in cells.values()} - {None}
    start = _first_number(numbers, column, normal(first)[-1:] + normal(second)[-1:]) if numbers else 0
    winners: dict[int, int | None] = {}
    for row, cell in cells.items():
        value, word = _number(cell), normal(as_text(cell))
        if value in (start, start + 1):
            winners[row] = int(value == start + 1)
        elif word in words or value in (0, 0.5):
            winners[row] = words.get(word)
        else:
            raise _unknown(cell, row, column, "a winner", "Write A, B or tie")
    return winners


def _first_number(numbers: set[float | None], column: str, endings: str) -> int:
    """The number that stands for the first answer."""
    if endings in ("01", "12") and not (endings == "12" and 0 in numbers and 2 not in numbers):
        return int(endings[0])
    if 2 in numbers and 0 not in numbers:
        return 1
    raise InputError(
        f"The numbers in the column '{column}' could be read either way: 1 may mean the first answer or the second. "
        "Write A, B or tie instead."
    )


def _unknown(cell: Any, row: int, column: str, kind: str, remedy: str) -> InputError:
    return InputError(f"Row {row}, column '{column}': {as_text(cell)[:40]!r} is not {kind}. {remedy}.")
