"""The encoding of a text file: its detection, and reading a table again in another one."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import chardet

from llm_studio.data.table import Table, iter_texts
from llm_studio.errors import InputError

# Excel's plain CSV is in a Windows or a Mac code page. benchmarks/encodings.py measures this choice.
ENCODING_ERAS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
_NOTE_START = "The file is not UTF-8"


def detect_encoding(data: bytes) -> str:
    if (encoding := chardet.detect(data, encoding_era=ENCODING_ERAS, max_bytes=len(data) or 1)["encoding"]) is None:
        raise InputError("The file does not seem to be text. Save it as CSV in UTF-8, or set its encoding.")
    return encoding


def is_legacy(encoding: str | None) -> bool:
    """Returns whether it is the name of an encoding from before Unicode."""
    return encoding is not None and not encoding.lower().startswith(("utf", "ascii"))


def encoding_note(encoding: str, texts: Iterable[str]) -> str:
    accented = (text for text in texts if not text.isascii())
    words = (word[:20] for text in accented for word in re.split(r'[\s,;"|]+', text) if not word.isascii())
    return (
        f"{_NOTE_START}, and was read as {encoding}, which gives: "
        f"{', '.join(dict.fromkeys(islice(words, 6)))}. If letters look wrong, set the encoding."
    )


def without_encoding_note(table: Table) -> Table:
    return replace(table, notes=tuple(note for note in table.notes if not note.startswith(_NOTE_START)))


def decode_again(table: Table, encoding: str) -> Table:
    """Returns a table that was read in a legacy encoding as if it had been read in this one."""

    def decode(text: str) -> str:
        return text.encode(str(table.encoding)).decode(encoding)

    for number, row in table.rows():
        try:
            list(map(decode, iter_texts([list(row), row])))
        except UnicodeError:
            raise InputError(f"Row {number} is not valid {encoding}. Choose another encoding.") from None
    decoded = without_encoding_note(table.map_texts(table.columns, decode))
    return replace(decoded, frame=decoded.frame.rename(columns=decode), encoding=encoding)
