"""Users' text on a terminal."""

import re
import sys


def printable(text: str) -> str:
    """Control characters could move the cursor or retitle the window."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def say(text: str = "", end: str = "\n") -> None:
    print(printable(text), end=end, flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)
