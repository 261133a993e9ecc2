"""What the values in a winner or label column mean, as the user says or as is certain. Any other is asked about."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from llm_studio.data.cell_values import as_number, unwrap_value
from llm_studio.data.roles import Columns, name_words, normalize_name
from llm_studio.data.shapes.answer_names import AnswerNames
from llm_studio.data.table import Row, Table, as_text, is_blank, parse_nested
from llm_studio.errors import AmbiguousTableError, InputError
from llm_studio.utils.wording import comma_list

TIE, GOOD, BAD = "tie", "good", "bad"  # A winner's other meanings are the answers' letters: a, b, c.

_GOOD = "true t yes y good up thumbsup like liked positive desirable chosen accepted helpful correct wahr vrai"
_BAD = "false f no n bad down thumbsdown dislike disliked negative undesirable rejected unhelpful incorrect falsch faux"
_LABELS = dict.fromkeys([*_GOOD.split(), *"👍✓✔✅+"], GOOD) | dict.fromkeys([*_BAD.split(), *"👎✗❌-"], BAD)
_TIES = re.compile("(winner)?(tie|tiebothbad|draw|equal|same|both|bothbad|bothgood|neither|none|disputed)")
_OPPOSITES = ({"0", "1"}, {"1", "2"}, {"-1", "1"}, {"true", "false"}, {"yes", "no"})
_TRUTH_VALUES = ("1", "0", "true", "false", "t", "f", "yes", "no", "y", "n", "wahr", "falsch", "vrai", "faux")
_OTHER = {"a": "b", "b": "a", GOOD: BAD, BAD: GOOD}
_SIGNED = ("overallpreference", "preferencestrength")  # HelpSteer's, in which a negative number is for response 1.
# Words in a column's name that change what its values mean: in first_is_better, 1 is no answer's number.
_SIDE_WORDS = re.compile(r"\b([ab012]|first|second|left|right|former|latter)\b")
_NEGATIVE_WORDS = re.compile(
    r"\b(not?|bad|worse|worst|loser?|lost|reject\w*|dis(lik|prefer)\w*|down\w*|flag\w*|toxic|harmful|wrong|incorrect"
    r"|un(safe|desirable|helpful)|negative|spam|error|fail\w*|hallucinat\w*)\b"
)
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}

_MeaningByKey = dict[str, str | None]  # Meanings, by the values' normalized keys.


@dataclass(frozen=True)
class LabelValue:
    text: str  # As a cell has it, or a range such as <1.5.
    count: int
    first_row: int
    meaning: str | None


@dataclass(frozen=True)
class LabelMapping:
    role: str  # winner or label.
    column: str
    choices: list[str]  # What a value can mean.
    values: list[LabelValue]
    by_row: dict[int, str | None]  # Rows with a blank cell are not in it.
    uses_given_values: bool  # Whether any cell holds a value that was given a meaning.

    def to_setting(self) -> dict[str, str]:
        """Returns the meanings as the setting `values` gives them. It has no letter for an answer past the 26th."""
        return {value.text: value.meaning for value in self.values if value.meaning and value.meaning in self.choices}

    def check_complete(self) -> None:
        if not (unclear := [value for value in self.values if value.meaning is None]):
            return
        first, texts = unclear[0], comma_list(value.text[:40] for value in unclear)
        if _is_numeric(first.text):
            problem = f"The numbers in the column '{self.column}' could be read either way: {texts}."
        elif _NEGATIVE_WORDS.search(name_words(self.column)):
            problem = f"The name of the column '{self.column}' may reverse what its values mean: {texts}."
        else:
            problem = f"Row {first.first_row}, column '{self.column}': {first.text[:40]!r} is not a {self.role}."
        hint = " A rating can instead be mapped as the score, with a threshold." if self.role == "label" else ""
        example = f"--value '{first.text[:40]}={self.choices[0]}'"
        remedy = f"Say what each value means ({comma_list(self.choices)}), as in {example}, or in data.values.{hint}"
        raise AmbiguousTableError(problem, remedy, f"Choose what each value means.{hint}")


def answer_letter(index: int) -> str:
    return chr(ord("a") + index)


def answer_index(meaning: str) -> int:
    return ord(meaning) - ord("a")


def parse_values(assignments: Iterable[str]) -> dict[str, str]:
    """Parses `CELL=MEANING` texts from the command line."""
    values = {}
    for assignment in assignments:
        cell, equals, meaning = assignment.rpartition("=")
        if not equals:
            raise InputError(f"'{assignment}' is not CELL=MEANING. Write, for example, 1=a.")
        values[cell] = meaning
    return values


def build_label_mapping(table: Table, columns: Columns, given: Mapping[str, str]) -> LabelMapping | None:
    """Returns what the winner or label column's values mean, or None when neither role has a column."""
    if (role := next((role for role in ("winner", "label") if role in columns), None)) is None:
        return None
    column, answers = ", ".join(columns[role]), _get_answer_names(table, columns)
    choices = [GOOD, BAD, TIE] if role == "label" else [*map(answer_letter, range(min(answers.count, 26))), TIE]
    if wrong := [meaning for meaning in given.values() if meaning not in choices]:
        raise InputError(f"A {role} cannot mean '{wrong[0]}'. Choose from: {comma_list(choices)}.")
    texts = _read_values(table, columns, role, answers)
    keys = {text: _value_key(text) for text in dict.fromkeys(texts.values())}
    numbers = {key: number for key in keys.values() if (number := as_number(key)) is not None}
    words = [key for key in keys.values() if key not in numbers]
    # A number that the user has named belongs to the scale, also if no cell here holds it.
    scale = numbers | {_value_key(name): number for name in given if (number := as_number(name)) is not None}
    if role == "label":
        inferred = _label_numbers(scale) | {key: _label_word(key) for key in words}
    else:
        inferred = _winner_numbers(scale, answers, column, "answers" in columns)
        inferred |= {key: _winner_word(key, answers) for key in words}
    if len(columns[role]) == 1:
        inferred = _drop_doubtful(inferred, role, column)
    explicit = _match_given(given, keys.values())
    known = _drop_contradicted(inferred, explicit)
    sides = {key: meaning for key, meaning in explicit.items() if meaning != TIE}
    if len(sides) == sum(meaning != TIE for meaning in given.values()) == 1:
        known |= _infer_from_one(sides, {key for key in keys.values() if (known | explicit).get(key) != TIE}, answers)
    known |= explicit
    by_row = {row: known.get(keys[text]) for row, text in texts.items()}
    displayed = _display_ranges(numbers) | {key: text for text, key in reversed(keys.items()) if key not in numbers}
    values = _count_values({row: displayed.get(keys[text], keys[text]) for row, text in texts.items()}, by_row)
    return LabelMapping(role, column, choices, values, by_row, bool(explicit))


def _get_answer_names(table: Table, columns: Columns) -> AnswerNames:
    names = columns.get("answers") or [*columns.get("answer_a", []), *columns.get("answer_b", [])]
    if "answers" not in columns or len(names) > 1:
        return AnswerNames(names, max(2, len(names)))
    lists = map(parse_nested, table.cells(names[0]))
    return AnswerNames([], max([2, *(len(cell) for cell in lists if isinstance(cell, list))]))


def _read_values(table: Table, columns: Columns, role: str, answers: AnswerNames) -> dict[int, str]:
    """Returns the value of each row that has a winner or a label."""
    if len(names := columns[role]) > 1:
        cells = ((number, _marked_column(row, number)) for number, row in table.rows(names))
    else:
        cells = ((number, unwrap_value(row[names[0]])) for number, row in table.rows(names))
    texts = {number: " ".join(as_text(cell).split()) for number, cell in cells if not is_blank(cell)}
    if "answer_a" not in columns:
        return texts
    # A winner may also be the answer itself, or the name of the model that wrote it.
    unknown = {text for text in set(texts.values()) if as_number(text) is None and not _winner_word(text, answers)}
    models = [name for key in ("modela", "modelb") for name in table.columns if normalize_name(name) == key]
    if not unknown:
        return texts
    for sides in ([*columns["answer_a"], *columns["answer_b"]], models):
        for number, row in table.rows(sides):
            same = [name for name in sides if " ".join(as_text(row[name]).split()) == texts.get(number)]
            if len(same) == 1 and texts[number] in unknown:
                texts[number] = same[0].rpartition(".")[2]
    return texts


def _marked_column(row: Row, number: int) -> str | None:
    """Returns which outcome's column has a mark, or the most votes."""
    weights: dict[str, float] = {}
    for name, cell in row.items():
        if not is_blank(cell):
            word = _value_key(as_text(cell))
            mark = 1.0 if word == "x" else {GOOD: 1.0, BAD: 0.0}.get(_label_word(word) or "")
            if (weight := as_number(word) if mark is None else mark) is None:
                raise InputError(f"Row {number}, column '{name}': {word[:40]!r} is no mark. Write 1 or 0.")
            weights[name] = weight
    best = [name for name, weight in weights.items() if weight == max(weights.values()) > 0]
    return best[0].rpartition(".")[2] if len(best) == 1 else TIE if weights else None


def _value_key(text: str) -> str:
    """Returns a key that is the same for 1 and 1.0, and for Yes and yes."""
    number = as_number(text)
    return " ".join(text.split()).casefold() if number is None else repr(number + 0.0).removesuffix(".0")


def _is_numeric(text: str) -> bool:
    return as_number(text.lstrip("<>=")) is not None


def _label_word(key: str) -> str | None:
    word = normalize_name(key) or re.sub("[\ufe0f\U0001f3fb-\U0001f3ff]", "", key)  # A thumb of any skin tone.
    return TIE if word == "disputed" else _LABELS.get(word)


def _label_numbers(numbers: dict[str, float]) -> _MeaningByKey:
    """Returns the meanings of 1, 0 and -1. Beside -1, a 0 may be neutral, so it has none."""
    if not numbers.keys() <= {"1", "0", "-1"}:
        return {}
    return {"1": GOOD, "-1": BAD, "0": None if "-1" in numbers else BAD}


def _winner_word(key: str, answers: AnswerNames) -> str | None:
    if _TIES.fullmatch(normalize_name(key)):
        return TIE
    if match := re.fullmatch(r"([^<>=~]+)(>+|<+|[=~]+)([^<>=~]+)", key):
        left, right = answers.index_of(match[1]), answers.index_of(match[3])
        if left is None or right is None or left == right or answers.count > 2:
            return None
        return {">": answer_letter(left), "<": answer_letter(right)}.get(match[2][0], TIE)
    return None if (index := answers.index_of(key)) is None else answer_letter(index)


def _winner_numbers(numbers: dict[str, float], answers: AnswerNames, column: str, is_index: bool) -> _MeaningByKey:
    present, named = set(numbers.values()), answers.numbers
    if not present:
        return {}
    if normalize_name(column) in _SIGNED and named.keys() == {1, 2} and min(present) < 0:
        return _split_scale(numbers, 0, named[1], named[2])
    if named and present <= named.keys():
        return {key: answer_letter(named[int(number)]) for key, number in numbers.items()}
    if named.keys() == {0, 1} and present <= {0, 0.5, 1}:
        return _split_scale(numbers, 0.5, named[0], named[1])
    if answers.count == 2 and named.keys() in (set(), {1, 2}) and min(present) >= 1 and 1 < max(present) <= 2:
        return _split_scale(numbers, 1.5, named.get(1, 0), named.get(2, 1))
    if is_index and not named and (0 in present) != (answers.count in present):
        return _number_from(numbers, 0 if 0 in present else 1, answers.count)
    return {}


def _split_scale(numbers: dict[str, float], middle: float, below: int, above: int) -> _MeaningByKey:
    return {key: TIE if n == middle else answer_letter(below if n < middle else above) for key, n in numbers.items()}


def _number_from(numbers: dict[str, float], start: float, count: int) -> _MeaningByKey:
    return {key: answer_letter(int(n - start)) for key, n in numbers.items() if n - start in range(count)}


def _match_given(given: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    """Returns the meanings that the user has given for these values. An exact value goes before a range."""
    exact = {_value_key(name): name for name in given}
    matches = {name: re.fullmatch(r"\s*([<>]=?)(.+)", name) for name in given}
    ranges = [(name, _RELATIONS[m[1]], as_number(m[2]) or 0) for name, m in matches.items() if m and _is_numeric(m[2])]
    explicit = {}
    for key in keys:
        number = as_number(key)
        covering = [name for name, holds, bound in ranges if number is not None and holds(number, bound)]
        if name := exact.get(key) or next(reversed(covering), None):
            explicit[key] = given[name]
    return explicit


def _drop_doubtful(inferred: _MeaningByKey, role: str, column: str) -> _MeaningByKey:
    """Drops the meanings that the column's name may reverse, as `loser`, `is_bad` and `first_is_better` do."""
    words = name_words(column)
    if _NEGATIVE_WORDS.search(words) and role == "winner":
        return {key: meaning for key, meaning in inferred.items() if meaning == TIE}
    if _NEGATIVE_WORDS.search(words):
        return {key: meaning for key, meaning in inferred.items() if key not in _TRUTH_VALUES}
    is_flag = role == "winner" and _SIDE_WORDS.search(words) and "2" not in inferred
    return {key: meaning for key, meaning in inferred.items() if not (is_flag and key in _TRUTH_VALUES)}


def _drop_contradicted(inferred: _MeaningByKey, explicit: dict[str, str]) -> _MeaningByKey:
    """Drops the inferred meanings of all numbers if the user has given one number another meaning."""
    numbers = {key for key in inferred if as_number(key) is not None}
    if all(explicit.get(key, TIE) in (TIE, inferred[key]) or inferred[key] is None for key in numbers):
        return inferred
    return {key: meaning for key, meaning in inferred.items() if key not in numbers}


def _infer_from_one(explicit: dict[str, str], keys: set[str], answers: AnswerNames) -> _MeaningByKey:
    """Infers from the user's only given meaning that of its opposite, or where the answers' numbering starts."""
    ((key, meaning),) = explicit.items()
    if answers.count == 2:
        return dict.fromkeys(keys - {key}, _OTHER[meaning]) if keys in _OPPOSITES else {}
    numbers = {other: number for other in keys if (number := as_number(other)) is not None}
    return _number_from(numbers, numbers[key] - answer_index(meaning), answers.count) if key in numbers else {}


def _display_ranges(numbers: dict[str, float]) -> dict[str, str]:
    """Returns the range to show for each number of a signed or fractional scale: below, at or above its middle."""
    present = set(numbers.values())
    low, high = min(present, default=0), max(present, default=0)
    is_signed = low < 0 < high
    if len(present) <= (3 if is_signed else 10) and all((2 * number).is_integer() for number in present):
        return {}
    middle = 0 if is_signed else 0.5 if 0 <= low <= high <= 1 else (int(low) - int(-high // 1)) / 2
    sides = {key: "<" if number < middle else ">" if number > middle else "" for key, number in numbers.items()}
    return {key: f"{side}{middle:g}" for key, side in sides.items()}


def _count_values(texts: dict[int, str], by_row: dict[int, str | None]) -> list[LabelValue]:
    pairs = {row: (text, by_row[row]) for row, text in texts.items()}
    counts, first_rows = Counter(pairs.values()), {pair: row for row, pair in reversed(pairs.items())}
    values = [LabelValue(text, count, first_rows[text, meaning], meaning) for (text, meaning), count in counts.items()]
    return sorted(values, key=_sort_key)


def _sort_key(value: LabelValue) -> tuple[bool, float, int, str]:
    number = as_number(value.text.lstrip("<>"))
    return number is None, number or 0, {"<": -1, ">": 1}.get(value.text[0], 0), value.text
