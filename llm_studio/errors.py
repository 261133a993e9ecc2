"""The errors that users see, and plain words for the ones that libraries raise."""

import difflib
import errno
import os
import re
from collections.abc import Iterable, Iterator

GIVE_TOKEN = "save a Hub token in Settings (the train and data commands read HF_TOKEN instead)"


class InputError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy."""


class NotFoundError(InputError):
    """No dataset or experiment has the given id."""


class RunError(RuntimeError):
    """A job could not go on. The message says why, in plain words."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or all of them."""
    choices = list(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {listed(choices, 30)}."


def listed(values: Iterable[object], most: int = 10) -> str:
    texts = [str(value) for value in values]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and ("out of memory" in text or "can't allocate memory" in text)
    )


def explain(error: BaseException) -> str:
    """What went wrong and what to do about it, with no secret in it."""
    if isinstance(error, InputError | RunError):
        return without_secrets(str(error))
    for cause in _causes(error):
        full = getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if full or re.search("No space left on device|File too large", str(cause)):
            return "The disk is full. Earlier results are intact. Free some space (see Settings), then resume."
        if is_out_of_memory(cause):
            return "The device ran out of memory. Choose a smaller model, or set model.quantization to nf4."
    return without_secrets(f"Unexpected {type(error).__name__}: {str(error)[:600]}")


def without_secrets(text: str) -> str:
    for name in ("HF_TOKEN", "LLM_STUDIO_TOKEN", "WANDB_API_KEY", "COMET_API_KEY"):
        if len(secret := os.environ.get(name, "")) >= 8:
            text = text.replace(secret, "***")
    return text


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
