"""Bytes -> text, a piece at a time. A whole file as one string can take four times its size."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import charset_normalizer

from llm_studio.data.progress import announce
from llm_studio.errors import InputError

PIECE = 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "big5", "cp949"]
_NOT_WESTERN = re.compile(r"[\ufffdŽžŸƒ†‡ˆ‰‹›˜¤¦¨¬¯¸]|[a-z][³¹¾¼ŠŒÀ-Þ]|[À-ÿ]{4}|[^\x00-\x7f]{6}|[a-z][š‚„][a-z]")


@dataclass(frozen=True)
class Text:
    data: bytes
    encoding: str
    guessed: bool

    @classmethod
    def of(cls, data: bytes) -> "Text":
        # Python's csv module on Windows doubles the CR, and DOS tools close a file with Ctrl-Z.
        data, head = data.replace(b"\r\r\n", b"\r\n").removesuffix(b"\x1a"), data[:200]
        encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
        if encoding == "utf-8" and head.count(0) > len(head) / 4:
            encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        if (line := _first_bad_line(data, encoding)) is None:
            return cls(data, encoding, guessed=False)
        if encoding == "utf-8" and (other := _legacy_encoding(data)) and _first_bad_line(data, other) is None:
            return cls(data, other, guessed=True)
        raise InputError(f"Line {line} is in another encoding than the rest, or damaged. Save the file as UTF-8.")

    def pieces(self) -> Iterator[str]:
        """Every line end becomes \\n, also inside cells, so a Windows file gives the same examples as any other."""
        source, line = io.BytesIO(self.data), 1
        with io.TextIOWrapper(source, self.encoding) as text:
            piece = text.read(PIECE).lstrip("\ufeff")
            while piece:
                if "\x00" in piece:
                    line += piece.count("\n", 0, piece.index("\x00"))
                    raise InputError(f"Line {line} holds a NUL character, which is not text. Remove it, or use CSV.")
                announce("Reading the file", source.tell() / len(self.data))
                yield piece
                line, piece = line + piece.count("\n"), text.read(PIECE)

    def lines(self) -> Iterator[str]:
        rest = ""
        for piece in self.pieces():
            *whole, rest = (rest + piece).split("\n")
            yield from (line + "\n" for line in whole)
        if rest:
            yield rest


def _first_bad_line(data: bytes, encoding: str) -> int | None:
    decoder = codecs.getincrementaldecoder(encoding)()
    for start in range(0, len(data), PIECE):
        try:
            decoder.decode(data[start : start + PIECE], final=start + PIECE >= len(data))
        except UnicodeError as error:
            return data.count(b"\n", 0, start + getattr(error, "start", 0)) + 1
    return None


def _legacy_encoding(data: bytes) -> str | None:
    sample = b"".join(islice((line for line in io.BytesIO(data) if not line.isascii()), 2000))[: 4 * PIECE]
    letters = re.findall(r"[^\x00-\x7f]", sample.decode("utf-8", "replace"))
    if letters.count("\ufffd") <= len(letters) / 2:  # Mostly UTF-8, so it is damaged or mixed.
        return None
    # Detectors misjudge text with few accents, so Western text is recognised by its own letters first.
    for name in ("cp1252", "mac_roman"):
        if not _NOT_WESTERN.search(sample.decode(name, "replace")):
            return name
    best = charset_normalizer.from_bytes(sample, cp_isolation=_LEGACY).best()
    return best.encoding if best else None
