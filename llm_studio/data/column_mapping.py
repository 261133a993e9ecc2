"""The column mapping: which column has which role, as given or detected. The roles decide the table's shape."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from llm_studio.data.cell_formats import cell_format
from llm_studio.data.column_detection import detect_columns, find_answer_series
from llm_studio.data.messages import is_unanswered_chat
from llm_studio.data.roles import MULTI_COLUMN_ROLES, RANKING_ROLES, ROLES, Columns, normalize_name, used_columns
from llm_studio.data.table import Table, is_blank
from llm_studio.errors import AmbiguousTableError, InputError
from llm_studio.utils.wording import comma_list, did_you_mean

GivenColumns = Mapping[str, str | list[str] | None]

_CONTEXT = ("prompt", "system", "history", "tools", "images")
_CHAIN = ("id", "parent_id")
_SCORES = ("chosen_score", "rejected_score")
_PAIRING = ("min_gap", "comparisons")
# Columns that describe a prompt. Any other may hold answers under a name that we do not know.
_PROMPT_METADATA = re.compile(
    r"(row|prompt|question|task|example)?(u?u?id|no|number|index)|column1|unnamed0|category|topic|subject|domain|tags?"
    r"|source|lang(uage)?|split|type|task|difficulty|date|createdat|remarks?|notes?|cluster|group|metadata"
    r"|modelwritten|\d+"
)


class TableShape(NamedTuple):
    title: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    options: tuple[str, ...] = ()  # The reading settings that apply to it.

    @property
    def roles(self) -> tuple[str, ...]:
        return (*self.required, *self.optional)


# The first shape whose roles are all present is the table's.
SHAPES = {
    "pairs": TableShape(
        "Pairs",
        ("answer", "rejected_answer"),
        (*_CONTEXT, *_CHAIN, "rejected_prompt", *_SCORES),
        ("inner_rows", "min_gap", "ignore_scores"),
    ),
    "messages": TableShape("One message a row", ("role", "text", *_CHAIN), ("rank", "score"), _PAIRING),
    "winner": TableShape("Two answers and a winner", ("answer_a", "answer_b", "winner"), (*_CONTEXT, "turn")),
    "list": TableShape("Several answers a row", ("answers",), (*RANKING_ROLES, *_CONTEXT), _PAIRING),
    "labelled": TableShape("Labelled answers", ("answer", "label"), (*_CONTEXT, *_CHAIN), ("inner_rows",)),
    "scored": TableShape("Scored answers", ("answer", "score"), _CONTEXT, (*_PAIRING, "threshold")),
    "ranked": TableShape("Ranked answers", ("answer", "rank"), _CONTEXT, _PAIRING),
    "answers": TableShape("Answers alone", ("answer",), (*_CONTEXT, *_CHAIN), ("inner_rows",)),
    "prompts": TableShape("Prompts alone", ("prompt",), _CONTEXT[1:]),
}


def parse_assignments(assignments: Iterable[str]) -> dict[str, str | list[str] | None]:
    """Parses `ROLE=COLUMN` texts from the command line."""
    given: dict[str, list[str]] = {}
    for assignment in assignments:
        role, equals, column = assignment.partition("=")
        if not equals:
            raise InputError(f"'{assignment}' is not ROLE=COLUMN. Write, for example, answer=chosen.")
        given.setdefault(role.strip(), []).extend([column] if column.strip() else [])
    return dict(given)


def applicable_options(shape: str, columns: Columns) -> list[str]:
    """Returns the names of the reading settings that apply to a table with this shape and these columns."""
    excluded = set(_PAIRING) if "winner" in columns else set()
    if "parent_id" not in columns:
        excluded.add("inner_rows")
    if shape == "pairs" and not columns.keys() >= set(_SCORES):
        excluded |= {"min_gap", "ignore_scores"}
    return [name for name in SHAPES[shape].options if name not in excluded]


def detect_mapping(table: Table, given: GivenColumns) -> tuple[str | None, Columns]:
    """Returns the shape (None when none fits) and its roles' columns. Nested fields are tried second."""
    fixed = _resolve_given(table, given)
    shape, columns = _detect_shape(table, fixed, nested=False)
    if not (shape and _has_prompt(table, shape, columns)) and table.fields:
        inner_shape, inner_columns = _detect_shape(table, fixed, nested=True)
        if inner_shape or not shape:
            return inner_shape, inner_columns
    return shape, columns


def detect_for_shape(table: Table, given: GivenColumns, shape: str) -> Columns:
    """Returns the columns for a shape that the user has chosen. Columns given for other roles are ignored."""
    roles = SHAPES[shape].roles
    fixed = _resolve_given(table, {role: names for role, names in given.items() if role in roles})
    columns = detect_columns(table, fixed, roles)
    is_complete = columns.keys() >= set(SHAPES[shape].required) and _has_prompt(table, shape, columns)
    return columns if is_complete else detect_columns(table, fixed, roles, nested=True)


def prompt_columns(table: Table, given: GivenColumns) -> Columns | None:
    """Returns the columns of a prompt and its context, or None when another role is given."""
    has_others = any(names and role not in _CONTEXT for role, names in _resolve_given(table, given).items())
    return None if has_others else detect_for_shape(table, given, "prompts")


def resolve_mapping(table: Table, given: GivenColumns) -> tuple[str, Columns]:
    shape, columns = detect_mapping(table, given)
    if shape is None:
        raise _no_shape_error(table, columns, [role for role, names in _resolve_given(table, given).items() if names])
    if "parent_id" in columns and "id" not in columns:
        problem = f"Parent ids need an id column. {_describe_columns(table)}"
        raise AmbiguousTableError(
            problem, "Map one, as in id=COLUMN, or unset parent_id.", "Choose the Id, or no Parent id."
        )
    if not _has_prompt(table, shape, columns):
        raise no_prompt_error(table)
    if shape == "list":
        _check_ranking_columns(table, columns, given)
    if len(columns.keys() & set(_SCORES)) == 1:
        raise InputError("Only one of a pair's two scores has a column. Map the other, or unset this one.")
    return shape, columns


def no_prompt_error(table: Table) -> AmbiguousTableError:
    remedy, ui_remedy = "Map it, as in prompt=COLUMN.", "Choose the prompt's column."
    if len(table.columns) == 1 and table.header_row:
        remedy = f"If its first row is a prompt too, add --header-row 0. {remedy}"
        ui_remedy = f"For no header, set row 0. {ui_remedy}"
    return AmbiguousTableError(f"No column was found for the prompt. {_describe_columns(table)}", remedy, ui_remedy)


def unused_columns(table: Table, columns: Columns) -> list[str]:
    used = used_columns(columns)
    return [name for name in table.columns if not any(f"{path}.".startswith(f"{name}.") for path in used)]


def _detect_shape(table: Table, fixed: Columns, *, nested: bool) -> tuple[str | None, Columns]:
    chosen = {role for role, columns in fixed.items() if columns}
    for name, shape in SHAPES.items():
        if chosen - {"id"} <= set(shape.roles):
            columns = detect_columns(table, fixed, shape.roles, nested=nested)
            if all(role in columns for role in shape.required) and _is_certain(table, name, columns, fixed):
                return name, columns
    return None, detect_columns(table, fixed, ("answer", "rejected_answer", *_CONTEXT), nested=nested)


def _has_prompt(table: Table, shape: str, columns: Columns) -> bool:
    """Returns whether the prompt has a column of its own, or is inside answers that are whole conversations."""
    answers = columns.get("answer") or columns.get("answer_a") or columns.get("answers")
    return shape == "messages" or "prompt" in columns or bool(answers and cell_format(table, answers[0]) != "text")


def _no_shape_error(table: Table, columns: Columns, roles: list[str]) -> InputError:
    if len(table.columns) == 1 and not columns and not table.fields:
        return no_prompt_error(table)
    answered = (shape for name, shape in SHAPES.items() if name != "prompts")
    fitting = [shape for shape in answered if set(roles) - {"id"} <= set(shape.roles)]
    if not fitting:
        return InputError(f"The roles {comma_list(roles)} belong to different table shapes. Unset those not needed.")
    closest = max(fitting, key=lambda shape: sum(role in columns for role in shape.required))
    missing = [role for role in closest.required if role not in columns] or ["answer"]
    may_be_prompts = "prompt" in columns and set(columns) <= set(_CONTEXT)
    alone = " For prompts alone, unset it, as in answer= with no column." if may_be_prompts else ""
    return AmbiguousTableError(
        f"No column was found for {comma_list(missing)}. {_describe_columns(table)}",
        f"Map it, as in {missing[0]}=COLUMN.{alone}",
        "Add the file as a dataset, where you can choose its columns.",
    )


def _check_ranking_columns(table: Table, columns: Columns, given: GivenColumns) -> None:
    ranking_roles = [role for role in RANKING_ROLES if role in columns]
    if len(ranking_roles) > 1:
        raise InputError(f"The answers are ordered by {comma_list(ranking_roles)} at once. Keep one of them.")
    answers = columns["answers"]
    for role in {"scores", "ranks"} & set(ranking_roles):
        if len(answers) > 1 and len(columns[role]) not in (1, len(answers)):
            raise InputError(f"There are {len(answers)} columns of answers, and {len(columns[role])} of {role}.")
    rankings = [name for name in unused_columns(table, columns) if normalize_name(name) in ROLES["order"].aliases[1:]]
    if rankings and not ranking_roles and not given.keys() >= {"ranks", "order"}:
        raise AmbiguousTableError(
            f"The column '{rankings[0]}' could be read either way: [2, 3, 1] may be each answer's rank, "
            "or the answers' numbers with the best first.",
            f"Map it as ranks={rankings[0]} or as order={rankings[0]}.",
            "Choose it as the Ranks or as the Order.",
        )


def _describe_columns(table: Table) -> str:
    return f"The table's columns are: {comma_list((name[:40] for name in (*table.columns, *table.fields)), 30)}."


def _is_certain(table: Table, shape: str, columns: Columns, fixed: Columns) -> bool:
    """Returns whether a shape whose required roles all have columns is the only likely one."""
    if shape == "winner" and "answer_a" not in fixed:
        return len(find_answer_series([*table.columns, *table.fields], columns["answer_a"][0])) <= 2
    if shape == "answers":
        return not _is_unanswered(table, columns["answer"][0])
    if shape == "prompts" and "answer" not in fixed:
        used = used_columns(columns)
        parents = {name.rpartition(".")[0] for name in used}
        siblings = (path for path in table.fields if path.rpartition(".")[0] in parents and path not in used)
        others = [*unused_columns(table, columns), *(path.rpartition(".")[2] for path in siblings)]
        return all(_PROMPT_METADATA.fullmatch(normalize_name(name)) for name in others)
    return True


def _is_unanswered(table: Table, column: str) -> bool:
    """Returns whether the column holds conversations, none of which ends with an answer."""
    if cell_format(table, column) == "text":
        return False
    return all(is_unanswered_chat(cell) for cell in table.cells(column) if not is_blank(cell))


def _resolve_given(table: Table, given: GivenColumns) -> Columns:
    fixed: Columns = {}
    for role, value in given.items():
        if role not in ROLES:
            raise InputError(f"Unknown role '{role}'. {did_you_mean(role, ROLES)}")
        names = [value] if isinstance(value, str) and value else list(value or [])
        if len(names) > 1 and role not in MULTI_COLUMN_ROLES:
            raise InputError(
                f"Only {comma_list(MULTI_COLUMN_ROLES)} can have several columns, but {role} has {comma_list(names)}."
            )
        fixed[role] = [_find_column(table, name, role) for name in names]
    return fixed


def _find_column(table: Table, name: str, role: str) -> str:
    if table.has(name):
        return name
    known = [*table.columns, *table.fields]
    if loose := [column for column in known if column.casefold() == " ".join(name.split()).casefold()]:
        return loose[0]
    raise InputError(f"The table has no column '{name}' for {role}. {did_you_mean(name, known)}")
