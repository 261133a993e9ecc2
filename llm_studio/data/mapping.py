"""Which column plays which role: given, or guessed from names and cells. The roles decide the table's shape."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from llm_studio.data.messages import SPEAKERS, awaits_an_answer, holds_messages, is_transcript, structured
from llm_studio.data.roles import ROLES, normal
from llm_studio.data.table import Table, as_text, is_blank
from llm_studio.errors import InputError
from llm_studio.wording import listed, nearest

Given = Mapping[str, str | list[str] | None]
Columns = dict[str, list[str]]

_CONTEXT = ("prompt", "system", "history", "tools", "images")
_CHAIN = ("id", "parent_id")
# Columns that describe a prompt. Any other may hold answers under a name that we do not know.
_ABOUT_A_PROMPT = re.compile(
    r"(row|prompt|question|task|example)?(u?u?id|no|number|index)|column1|unnamed0|category|topic|subject|domain|tags?"
    r"|source|lang(uage)?|split|type|task|difficulty|date|createdat|remarks?|notes?"
)


@dataclass(frozen=True)
class Shape:
    title: str
    needs: tuple[str, ...]
    may_have: tuple[str, ...]
    options: tuple[str, ...] = ()  # The reading settings that apply to it.


# The first shape whose roles are all present is the table's.
SHAPES = {
    "pairs": Shape("Pairs", ("answer", "rejected_answer"), (*_CONTEXT, *_CHAIN, "rejected_prompt"), ("inner_rows",)),
    "messages": Shape("One message a row", ("role", "text", *_CHAIN), ("rank", "score"), ("min_gap",)),
    "winner": Shape("Two answers and a winner", ("answer_a", "answer_b", "winner"), _CONTEXT),
    "list": Shape("A list of answers", ("answers",), (*_CONTEXT, "scores", "ranks"), ("min_gap",)),
    "labelled": Shape("Labelled answers", ("answer", "label"), (*_CONTEXT, *_CHAIN), ("inner_rows",)),
    "scored": Shape("Scored answers", ("answer", "score"), _CONTEXT, ("min_gap", "threshold")),
    "ranked": Shape("Ranked answers", ("answer", "rank"), _CONTEXT, ("min_gap",)),
    "answers": Shape("Answers alone", ("answer",), (*_CONTEXT, *_CHAIN), ("inner_rows",)),
    "prompts": Shape("Prompts alone", ("prompt",), _CONTEXT[1:]),
}


def parse_assignments(assignments: Iterable[str]) -> dict[str, str | list[str] | None]:
    """`ROLE=COLUMN` texts, as on the command line."""
    given: dict[str, list[str]] = {}
    for assignment in assignments:
        role, equals, column = assignment.partition("=")
        if not equals:
            raise InputError(f"'{assignment}' is not ROLE=COLUMN. Write, for example, answer=chosen.")
        given.setdefault(role.strip(), []).extend([column] if column.strip() else [])
    return dict(given)


def guess(table: Table, given: Given) -> tuple[str | None, Columns]:
    """The shape (None when no shape fits) and the columns of its roles."""
    fixed = _checked(table, given)
    chosen = {role for role, columns in fixed.items() if columns}
    for name, shape in SHAPES.items():
        roles = (*shape.needs, *shape.may_have)
        if chosen - {"id"} <= set(roles):
            columns = _fill(table, fixed, roles)
            if all(role in columns for role in shape.needs) and _is_certain(table, name, columns, fixed):
                return name, columns
    return None, _fill(table, fixed, ("answer", "rejected_answer", *_CONTEXT))


def prompt_columns(table: Table, given: Given) -> Columns | None:
    """The columns of a prompt and its context. None when another role is given."""
    fixed = _checked(table, given)
    return (
        None if any(names and role not in _CONTEXT for role, names in fixed.items()) else _fill(table, fixed, _CONTEXT)
    )


def resolve(table: Table, given: Given) -> tuple[str, Columns]:
    shape, columns = guess(table, given)
    have = f"The table's columns are: {listed((name[:40] for name in table.columns), 30)}."
    if shape is None and len(table.columns) == 1 and not columns:
        raise InputError(f"{have} If that is a column of prompts, make the word 'prompt' its first row.")
    if shape is None:
        roles = [role for role, names in _checked(table, given).items() if names]
        answered = (each for name, each in SHAPES.items() if name != "prompts")
        fitting = [each for each in answered if set(roles) - {"id"} <= {*each.needs, *each.may_have}]
        if not fitting:
            raise InputError(f"The roles {listed(roles)} belong to different table shapes. Unset those not needed.")
        closest = max(fitting, key=lambda each: sum(role in columns for role in each.needs))
        missing = [role for role in closest.needs if role not in columns]
        may_be_prompts = "prompt" in columns and set(columns) <= set(_CONTEXT)
        alone = " For prompts alone, unset it, as in answer= with no column." if may_be_prompts else ""
        raise InputError(f"No column was found for {listed(missing)}. {have} Map it, as in {missing[0]}=COLUMN.{alone}")
    if "parent_id" in columns and "id" not in columns:
        raise InputError(f"Parent ids need an id column. {have} Map one, as in id=COLUMN, or unset parent_id.")
    answer = columns.get("answer") or columns.get("answer_a")
    if shape != "messages" and "prompt" not in columns and not (answer and cell_format(table, answer[0]) != "text"):
        raise InputError(f"No column was found for the prompt. {have} Map it, as in prompt=COLUMN.")
    return shape, columns


def unused_columns(table: Table, columns: Columns) -> list[str]:
    return [name for name in table.columns if not any(name in names for names in columns.values())]


def cell_format(table: Table, column: str) -> str:
    """`messages`, `transcript` or `text`. It is judged by the column, so one odd cell stays as typed."""
    if _mostly(table, column, holds_messages):
        return "messages"
    return "transcript" if _mostly(table, column, is_transcript) else "text"


def _is_certain(table: Table, shape: str, columns: Columns, fixed: Columns) -> bool:
    """For a shape whose roles have all been found."""
    if shape == "answers":
        return not _only_asks(table, columns["answer"][0])
    if shape == "prompts" and "answer" not in fixed:
        return all(_ABOUT_A_PROMPT.fullmatch(normal(name)) for name in unused_columns(table, columns))
    return True


def _only_asks(table: Table, column: str) -> bool:
    """Whether it holds conversations, none of which ends with an answer."""
    cells = (cell for cell in table.frame[column] if not is_blank(cell))
    return cell_format(table, column) != "text" and all(map(awaits_an_answer, cells))


def _checked(table: Table, given: Given) -> Columns:
    fixed: Columns = {}
    for role, value in given.items():
        if role not in ROLES:
            raise InputError(f"Unknown role '{role}'. {nearest(role, ROLES)}")
        names = [value] if isinstance(value, str) and value else list(value or [])
        if len(names) > 1 and role != "prompt":
            raise InputError(f"Only the prompt can have several columns, but {role} has {listed(names)}.")
        fixed[role] = [_column(table, name, role) for name in names]
    return fixed


def _column(table: Table, name: str, role: str) -> str:
    loose = [column for column in table.columns if column.casefold() == " ".join(name.split()).casefold()]
    if name in table.columns or loose:
        return name if name in table.columns else loose[0]
    raise InputError(f"The table has no column '{name}' for {role}. {nearest(name, table.columns)}")


def _fill(table: Table, fixed: Columns, roles: Iterable[str]) -> Columns:
    columns = {role: names for role, names in fixed.items() if names}
    free = {normal(name): name for name in table.columns if not any(name in names for names in columns.values())}
    wanted = [role for role in roles if role not in fixed]
    for role in wanted:
        for name in map(normal, ROLES[role].names.split()):
            if name in free and _suits(table, role, free[name]):
                columns[role] = [free.pop(name)]
                break
    answer = (columns.get("answer") or columns.get("answer_a") or [""])[0]
    answers_are_text = not answer or cell_format(table, answer) == "text"
    if "prompt" in wanted and not answers_are_text and list(map(normal, columns.get("prompt", []))) == ["source"]:
        del columns["prompt"]  # Beside whole conversations, it says where they came from.
    if "prompt" in wanted and "prompt" in columns and cell_format(table, columns["prompt"][0]) == "text":
        # Alpaca's `input` follows the instruction; a passage comes before its question.
        if "input" in free and cell_format(table, free["input"]) == "text":
            columns["prompt"].append(free.pop("input"))
        if "context" in free and cell_format(table, free["context"]) == "text":
            columns["prompt"].insert(0, free.pop("context"))
        earlier = [free[name] for name in ("context", "messages", "conversation", "conversations") if name in free]
        if (
            answer
            and answers_are_text
            and "history" in wanted
            and earlier
            and cell_format(table, earlier[0]) == "messages"
        ):
            columns.setdefault("history", earlier[:1])
    if "answer" in wanted and "answer" not in columns:
        # A whole conversation ends with its own answer.
        for name in [*(columns.get("prompt", []) if "prompt" in wanted else []), *free.values()]:
            if cell_format(table, name) != "text":
                columns = {role: names for role, names in columns.items() if names != [name]} | {"answer": [name]}
                break
    if "parent_id" in columns and "id" in wanted and "id" not in columns:
        ids = [name for key, name in free.items() if key.endswith("id")]
        columns |= {"id": ids} if len(ids) == 1 else {}
    if "id" in wanted and "parent_id" not in columns:
        columns.pop("id", None)
    return {role: columns[role] for role in ROLES if role in columns}


def _suits(table: Table, role: str, column: str) -> bool:
    if role in ("answers", "scores", "ranks"):
        return _mostly(table, column, lambda cell: isinstance(structured(cell), list))
    if role == "role":
        return _mostly(table, column, lambda cell: as_text(cell).strip().lower() in SPEAKERS)
    if role in ("label", "winner", "score", "rank"):
        return _mostly(table, column, lambda cell: len(as_text(cell)) <= 40)
    return True


def _mostly(table: Table, column: str, test: Callable[[Any], bool]) -> bool:
    cells = table.sample(column)
    return 2 * sum(map(test, cells)) > len(cells)
