"""Detection of the column for each role that the user did not map, from the columns' names and cells."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from llm_studio.data.cell_formats import cell_format, is_nested_value, most_cells
from llm_studio.data.cell_values import as_number, unwrap_value
from llm_studio.data.messages import CHAT_ROLES, holds_messages, holds_texts
from llm_studio.data.roles import RANKING_ROLES, ROLES, TURN_ROLES, Columns, column_suffixes, normalize_name
from llm_studio.data.table import Table, as_text, parse_nested
from llm_studio.data.tools import holds_tools

_NUMBERED = re.compile(
    r"((?:model)?(?:answer|response|output|completion|candidate|generation|reply|summary|humanref))(\d+|[a-h])"
)
_OUTCOME = re.compile(
    r"(?:winner|wins?|preferred|prefer)(?:model|response|answer)?(a|b|tie)|(?:model)?(a|b)(?:wins|won)|(tie)"
)
_TEXT_FIELDS = ("text", "content", "value", "full_text")


def detect_columns(table: Table, fixed: Columns, roles: Iterable[str], *, nested: bool = False) -> Columns:
    return _ColumnDetector(table, fixed, roles, nested).detect()


def find_answer_series(names: Iterable[str], member: str | None = None) -> list[str]:
    """Returns columns such as response_1 and response_2, in order: the series with `member`, or else the first."""
    all_series: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in names:
        parent, _, leaf = name.rpartition(".")
        if match := _NUMBERED.fullmatch(normalize_name(leaf)):
            all_series[parent, match[1]][match[2].zfill(9)] = name
    ordered = ([series[suffix] for suffix in sorted(series)] for series in all_series.values() if len(series) > 1)
    return next((series for series in ordered if member in (None, *series)), [])


class _ColumnDetector:
    def __init__(self, table: Table, fixed: Columns, roles: Iterable[str], nested: bool) -> None:
        self.table, self.mapped = table, {role: list(names) for role, names in fixed.items() if names}
        self.wanted = [role for role in roles if role not in fixed]
        taken = {name for names in self.mapped.values() for name in names}
        known = {normalize_name(name): name for name in table.columns} | (_index_nested_fields(table) if nested else {})
        self.unused = {key: name for key, name in known.items() if name not in taken}
        self.is_list = "scores" in roles
        self.has_answers = any(role.startswith("answer") for role in roles)

    def detect(self) -> Columns:
        for role in self.wanted:
            if not (self.is_list and role in RANKING_ROLES):
                self._match_by_name(role)
        self._match_plurals()
        self._match_tools()
        self._match_first_turn()
        self._match_only_column()
        self._match_outcomes()
        self._match_two_answers()
        if self.is_list:
            self._match_answer_list()
        self._match_prompt()
        self._match_conversations()
        self._match_dependent_roles()
        return {role: self.mapped[role] for role in ROLES if role in self.mapped}

    def _is_missing(self, role: str) -> bool:
        return role in self.wanted and role not in self.mapped

    def _assign(self, role: str, names: Sequence[str]) -> None:
        self.mapped[role] = list(names)
        self.unused = {key: name for key, name in self.unused.items() if name not in names}

    def _is_prompt_named(self, name: str) -> bool:
        return list(map(normalize_name, self.mapped.get("prompt", []))) == [name]

    def _is_text(self, column: str) -> bool:
        return cell_format(self.table, column) == "text"

    def _match_by_name(self, role: str) -> None:
        candidates = (self.unused[name] for name in ROLES[role].aliases if name in self.unused)
        if column := next((name for name in candidates if self._fits_role(role, name)), None):
            self._assign(role, [column])

    def _fits_role(self, role: str, column: str) -> bool:
        table = self.table
        if role in ("ranks", "order"):
            return _ranking_role(table, column, self.mapped.get("answers", [])) == role
        if role in ("answers", "scores"):
            return most_cells(table, column, _is_list)
        if role == "role":
            return most_cells(table, column, lambda cell: as_text(cell).strip().lower() in CHAT_ROLES)
        if role in ("label", "winner", "score", "rank"):
            return most_cells(table, column, lambda cell: len(as_text(unwrap_value(cell))) <= 40)
        if role in ("chosen_score", "rejected_score", "turn"):
            return bool(cells := table.sample(column)) and all(as_number(cell) is not None for cell in cells)
        if role == "tools":
            return bool(table.sample(column))
        if role == "history":
            return not most_cells(table, column, lambda cell: isinstance(parse_nested(cell), str))
        return role not in TURN_ROLES or _text_field(table, column) is None

    def _match_plurals(self) -> None:
        for role in filter(self._is_missing, ROLES):
            names = (self.unused.get(normalize_name(name)) for name in ROLES[role].plurals.split())
            if column := next((name for name in names if name and most_cells(self.table, name, _is_words)), None):
                self._assign(role, [column])

    def _match_tools(self) -> None:
        """Finds tool definitions under any name."""
        names = (name for name in self.unused.values() if most_cells(self.table, name, holds_tools))
        if self._is_missing("tools") and (column := next(names, None)):
            self._assign("tools", [column])

    def _match_first_turn(self) -> None:
        """Takes the first of a list of user turns as the prompt, in a table with no answers to go between them."""
        column = (
            next(iter(self.mapped.get("prompt", [])), None) or self.unused.get("turns") or self.unused.get("prompts")
        )
        if self.has_answers or "prompt" not in self.wanted or not column or not self._is_text(column):
            return
        paths = [*(f"{column}.0.{key}" for key in _TEXT_FIELDS), f"{column}.0"]
        is_turns = most_cells(self.table, column, is_nested_value if "prompt" in self.mapped else _is_list)
        if is_turns and (path := next(filter(self.table.has, paths), None)):
            self._assign("prompt", [path])

    def _match_only_column(self) -> None:
        if self._is_missing("prompt") and self.table.header_row == 0 and len(self.table.columns) == 1:
            self._assign("prompt", list(self.unused.values()))

    def _match_outcomes(self) -> None:
        """Finds a winner given as one column for each outcome, as in winner_model_a, winner_model_b and winner_tie."""
        if self._is_missing("winner") and not self.is_list:
            matches = {name: _OUTCOME.fullmatch(key) for key, name in self.unused.items()}
            outcomes = {"".join(match.groups("")): name for name, match in matches.items() if match}
            if outcomes.keys() >= {"a", "b"}:
                self._assign("winner", list(outcomes.values()))

    def _match_two_answers(self) -> None:
        series = find_answer_series(self.unused.values())
        if series and self._is_missing("answer_a") and self._is_missing("answer_b"):
            self._assign("answer_a", series[:1])
            self._assign("answer_b", series[1:2])

    def _match_answer_list(self) -> None:
        # LLaMA-Factory once kept a pair in Alpaca's `output`, the better answer first.
        output = self.unused.get("output") if self._is_prompt_named("instruction") else None
        if output and self._is_missing("answers") and most_cells(self.table, output, _holds_several_texts):
            self._assign("answers", [output])
        is_series = self._is_missing("answers") and bool(series := find_answer_series(self.unused.values()))
        if is_series:
            self._assign("answers", series)
        for role in RANKING_ROLES:
            if role in self.wanted and not self.mapped.keys() & set(RANKING_ROLES):
                self._match_per_answer(role)
                if role not in self.mapped:
                    self._match_by_name(role)
        # Nothing says that numbered columns are in order.
        if is_series and not (self.mapped.keys() & set(RANKING_ROLES) or self.unused.keys() & {"ranking", "rankings"}):
            del self.mapped["answers"]

    def _match_per_answer(self, role: str) -> None:
        """Finds a score or rank column for each answer, as score_1 or response_1_score is for response_1."""
        answers = [name.rpartition(".")[2] for name in self.mapped.get("answers", [])]
        suffixes = column_suffixes(answers) or answers
        for word in {"scores": ("score", "rating", "reward"), "ranks": ("rank",)}.get(role, ()):
            bare = {key.replace(word, "", 1): name for key, name in self.unused.items() if word in key}
            matches = [bare.get(normalize_name(n)) or bare.get(end) for n, end in zip(answers, suffixes, strict=True)]
            if len(matches) > 1 and all(matches):
                self._assign(role, [name for name in matches if name])
                return

    def _match_prompt(self) -> None:
        mapped, unused = self.mapped, self.unused
        if "prompt" not in self.wanted:
            return
        answer = (mapped.get("answer") or mapped.get("answer_a") or [""])[0]
        answers_are_text = not answer or self._is_text(answer)
        if not answers_are_text and self._is_prompt_named("source"):
            del mapped["prompt"]  # Beside whole conversations, it says where they came from.
        if "prompt" not in mapped and answer and answers_are_text and "history" in unused:
            self._assign("prompt", [unused["history"]])  # It is plain text, or it would be the history.
        if "prompt" not in mapped or not self._is_text(mapped["prompt"][0]):
            return
        # Alpaca's `input` follows the instruction; a passage comes before its question.
        if "input" in unused and self._is_text(unused["input"]):
            mapped["prompt"].append(unused.pop("input"))
        if "context" in unused and self._is_text(unused["context"]):
            mapped["prompt"].insert(0, unused.pop("context"))
        earlier = [unused[name] for name in ("context", "messages", "conversation", "conversations") if name in unused]
        may_have_history = answer and answers_are_text and self._is_missing("history")
        if may_have_history and earlier and cell_format(self.table, earlier[0]) == "messages":
            self._assign("history", earlier[:1])

    def _match_conversations(self) -> None:
        """Takes a column of conversations as the answer, since a conversation ends with its own."""
        if not self._is_missing("answer"):
            return
        guessed = self.mapped.get("prompt", []) if "prompt" in self.wanted else []
        if name := next((name for name in (*guessed, *self.unused.values()) if not self._is_text(name)), None):
            self.mapped = {role: names for role, names in self.mapped.items() if names != [name]} | {"answer": [name]}

    def _match_dependent_roles(self) -> None:
        """Completes or drops the roles that are of use only together with another."""
        mapped = self.mapped
        if "parent_id" in mapped and self._is_missing("id"):
            ids = [name for key, name in self.unused.items() if key.endswith("id")]
            if len(ids) == 1:
                mapped["id"] = ids
        needs = {"id": "parent_id", "chosen_score": "rejected_score", "rejected_score": "chosen_score"}
        alone = [role for role, other in needs.items() if other not in mapped]
        if "answer_a" in mapped and self._is_text(mapped["answer_a"][0]):
            alone.append("turn")
        for role in set(alone) & set(self.wanted):
            mapped.pop(role, None)


def _index_nested_fields(table: Table) -> dict[str, str]:
    """Returns nested fields' paths by their last key, if that is unique. An object's column stands for its text."""
    columns = {normalize_name(name) for name in table.columns}
    paths: dict[str, list[str]] = defaultdict(list)
    for path in table.fields:
        if not re.search(r"\.\d+(\.|$)", path):
            paths[normalize_name(path.rpartition(".")[2])].append(path)
    names = {key: same[0] for key, same in paths.items() if len(same) == 1 and key not in columns}
    return names | {normalize_name(name): text for name in table.columns if (text := _text_field(table, name))}


def _text_field(table: Table, column: str) -> str | None:
    if not most_cells(table, column, lambda cell: isinstance(cell, dict) and not holds_messages(cell)):
        return None
    return next((path for key in _TEXT_FIELDS if (path := f"{column}.{key}") in table.fields), None)


def _is_list(cell: Any) -> bool:
    return isinstance(parse_nested(cell), list)


def _is_words(cell: Any) -> bool:
    return isinstance(parse_nested(cell), str) and as_number(cell) is None


def _holds_several_texts(cell: Any) -> bool:
    return holds_texts(cell) and len(cell) > 1


def _ranking_role(table: Table, column: str, answers: list[str]) -> str | None:
    """Returns `ranks` or `order`, or None when the column is neither or the two would give different pairs."""
    cells = [parse_nested(cell) for cell in table.sample(column)]
    if cells and all(isinstance(cell, str) and re.search("[>=]", cell) for cell in cells):
        return "order"
    if not cells or not all(isinstance(cell, list) for cell in cells):
        return None
    items = [item for cell in cells for item in cell if item is not None]
    are_quoted = all(isinstance(item, str) for item in items) and set(items) <= set(column_suffixes(answers) or [])
    if normalize_name(column) == "ranks" or any(len(set(map(as_text, cell))) < len(cell) for cell in cells):
        return "ranks"
    if are_quoted or normalize_name(column) == "order" or any(as_number(item) is None for item in items):
        return "order"
    return "ranks" if all(_is_its_own_inverse([as_number(item) or 0 for item in cell]) for cell in cells) else None


def _is_its_own_inverse(numbers: list[float]) -> bool:
    best_first = sorted(range(len(numbers)), key=numbers.__getitem__)
    return [best_first.index(index) for index in range(len(numbers))] == best_first
