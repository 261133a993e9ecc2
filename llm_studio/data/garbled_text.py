"""Garbled text (mojibake), which is UTF-8 that was read in another encoding, and its repair."""

import re
from collections.abc import Sequence
from contextlib import suppress

from ftfy import fix_encoding

from llm_studio.data.examples import Example, message_text
from llm_studio.data.findings import RowIssue
from llm_studio.data.readers.encodings import detect_encoding, is_legacy, without_encoding_note
from llm_studio.data.table import Table, iter_texts
from llm_studio.errors import AmbiguousTableError
from llm_studio.settings.config import ReadingSettings
from llm_studio.utils.wording import comma_list

# UTF-8 spends two bytes or more on such a letter. Looking for these is far quicker than ftfy.
_ADJACENT_NON_ASCII = re.compile(r"[^\x00-\x7f]{2}")
_STRAY_SHARE = 0.02  # Of the rows.
_LOST_LETTER = re.compile(r"\w\ufffd|\ufffd\w")


def repair_garbled_text(table: Table, paths: Sequence[str], settings: ReadingSettings) -> tuple[Table, list[RowIssue]]:
    """Returns the table with these columns repaired, and an issue for each row that changed.

    The user is asked first, unless it is a stray row of a Unicode file: many public datasets have a few.
    """
    if not is_checked(table, settings):
        return table, []
    names = table.root_columns(paths)
    texts = {text for name in names for text in iter_texts(table.cells(name)) if not text.isascii()}
    repairs = _changes({text: _fix(text) for text in texts})
    is_mixed = False
    if is_legacy(table.encoding):
        as_utf8 = _changes({text: _decode(text, str(table.encoding), "utf-8") for text in texts})
        if is_mixed := bool(repairs) or len(as_utf8) > max(2, len(texts) / 2):  # ftfy knows no Asian encoding.
            repairs |= {text: _fix(utf8) for text, utf8 in as_utf8.items()}
    issues = _list_issues(table, names, repairs)
    if settings.garbled_text != "repair" and (is_mixed or len(issues) > _STRAY_SHARE * len(table.frame)):
        raise _refusal(issues, table.encoding if is_mixed else None)
    if is_mixed and not settings.encoding and (others := sorted(texts - repairs.keys())):
        encoding = detect_encoding(" ".join(others).encode(str(table.encoding), "replace"))
        repairs |= {text: _decode(text, str(table.encoding), encoding) for text in others}
        note = f"What is not UTF-8 was read as {encoding}, as in {repairs[others[0]][:60]!r}."
        table = without_encoding_note(table).with_note(f"{note} If letters look wrong, set the encoding.")
    return table.map_texts(names, lambda text: repairs.get(text, text)) if repairs else table, issues


def is_checked(table: Table, settings: ReadingSettings) -> bool:
    """Returns False if the user keeps garbled text, and for pairs made here, which are as their models wrote them."""
    return settings.garbled_text != "keep" and not table.has("provenance.chosen_by")


def has_lost_letters(example: Example) -> bool:
    """Returns whether a good answer has a word whose letter was lost in reading."""
    text = message_text(example.answer)
    return example.label is not False and "\ufffd" in text and bool(_LOST_LETTER.search(text))


def _refusal(issues: list[RowIssue], legacy_encoding: str | None) -> AmbiguousTableError:
    problem = f"There is garbled text in rows {comma_list(issue.rows[0] for issue in issues)}. {issues[0].detail}"
    if legacy_encoding:
        problem += f" The file mixes two encodings, or is not {legacy_encoding}: then set its encoding."
    return AmbiguousTableError(
        problem,
        "To repair it, add --garbled-text repair, or set data.garbled_text. If it is meant so, say keep.",
        "Under 'Garbled text', choose to repair it, or to keep it if it is meant so.",
    )


def _fix(text: str) -> str:
    return fix_encoding(text) if _ADJACENT_NON_ASCII.search(text) else text


def _decode(text: str, read_as: str, encoding: str) -> str:
    with suppress(UnicodeError):
        return text.encode(read_as).decode(encoding)
    return text


def _changes(results: dict[str, str]) -> dict[str, str]:
    return {text: result for text, result in results.items() if result != text}


def _list_issues(table: Table, names: list[str], repairs: dict[str, str]) -> list[RowIssue]:
    issues = []
    for number, row in table.rows(names) if repairs else ():
        if found := next(((name, text) for name in names for text in iter_texts(row[name]) if text in repairs), None):
            name, text = found
            words = zip(text.split(" "), repairs[text].split(" "), strict=False)
            garbled, repaired = next((pair for pair in words if pair[0] != pair[1]), (text, repairs[text]))
            detail = f"Row {number}, column '{name}', has {garbled[:30]!r} for {repaired[:30]!r}."
            issues.append(RowIssue("garbled_text", f"garbled {number}", (number,), detail))
    return issues
