"""Formats lists, counts, numbers and suggestions for messages."""

import difflib
from collections.abc import Iterable
from decimal import Decimal


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the closest known word, or else all of them."""
    choices = list(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {comma_list(choices, 30)}."


def comma_list(values: Iterable[object], limit: int = 10) -> str:
    texts = [str(value) for value in values]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_exact(value: float) -> str:
    """Formats a number as a person would type it: 0.00005, and not 5e-05."""
    return f"{Decimal(repr(value)).normalize():f}"


def format_rounded(value: float, digits: int = 3) -> str:
    """Formats a rounded number as 2,450, and not 2.45e+03. Only tiny and huge ones keep an exponent."""
    short = f"{value:.{digits}g}"
    return f"{Decimal(short):,f}" if 1e-9 <= abs(value) < 1e12 else short


def truncate(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit].rstrip() + "…"


def lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]
