"""Decodes a text file in chunks, since a whole file as one string can take four times its size."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

from llm_studio.data.progress import report_stage
from llm_studio.errors import InputError

CHUNK_SIZE = 2**20


@dataclass(frozen=True)
class TextFile:
    data: bytes
    encoding: str

    def chunks(self) -> Iterator[str]:
        """Yields the text in chunks. Each line end becomes \\n, also in cells, so Windows files give equal examples."""
        source, line = io.BytesIO(self.data), 1
        try:
            with io.TextIOWrapper(source, self.encoding, newline="") as text:
                chunk = _read_chunk(text).lstrip("\ufeff")
                while chunk:
                    if "\x00" in chunk:
                        line += chunk.count("\n", 0, chunk.index("\x00"))
                        raise InputError(f"Line {line} holds a NUL character, which is not text. Remove it.")
                    report_stage("Reading the file", source.tell() / len(self.data))
                    yield chunk
                    line, chunk = line + chunk.count("\n"), _read_chunk(text)
        except LookupError:
            raise InputError(f"Unknown encoding '{self.encoding[:40]}'. Try utf-8 or windows-1252.") from None
        except UnicodeError as error:
            raise InputError(
                f"Line {self._error_line(error)} is not valid {self.encoding}. Correct it, or set another encoding."
            ) from None

    def lines(self) -> Iterator[str]:
        rest = ""
        for chunk in self.chunks():
            *complete, rest = (rest + chunk).split("\n")
            yield from (line + "\n" for line in complete)
        if rest:
            yield rest

    def _error_line(self, error: UnicodeError) -> int:
        chunk, start = getattr(error, "object", b""), getattr(error, "start", 0)
        return self.data.count(b"\n", 0, max(0, self.data.find(chunk)) + start) + 1


def _read_chunk(text: io.TextIOWrapper) -> str:
    """Reads a chunk. Python's csv module on Windows doubles the CR, and DOS tools end a file with Ctrl-Z."""
    chunk = text.read(CHUNK_SIZE)
    while chunk.endswith(("\r", "\x1a")) and (more := text.read(CHUNK_SIZE)):
        chunk += more
    return chunk.removesuffix("\x1a").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
