"""Finds and masks e-mail addresses, and telephone and card numbers. It goes by their form, so it finds no name."""

import re
from collections.abc import Sequence
from dataclasses import replace

from llm_studio.data.examples import Example
from llm_studio.data.findings import Finding
from llm_studio.data.table import iter_texts, map_texts

_LOCAL = r"[\w.+%\u00c0-\u024f-]"  # With accented Latin letters. Chinese text may touch an address.
_NO_ADDRESS = r"git@|[^@\s]{1,64}@\dx\."  # A repository, or an image such as logo@2x.png.
_EMAIL = re.compile(
    rf"(?<!{_LOCAL})(?!{_NO_ADDRESS}){_LOCAL}{{1,64}}@(?:[A-Za-z0-9-]{{1,63}}\.)+[A-Za-z]{{2,24}}(?![A-Za-z0-9-])",
    re.ASCII,
)
_START, _END = r"(?<![\w+])(?<!\d[./-])", r"(?!\w|[./-]\d|,\d{3}\b)"  # It is no part of a longer number.
_NO_DATE = r"(?!\d\d[/-]\d\d[/-](?:19|20)\d\d\b)"
# Visa, Mastercard, Amex, Diners, JCB, Discover and UnionPay all begin with 2 to 6.
_CARD = re.compile(
    rf"{_START}[2-6]\d{{3}}(?:([ -]?)\d{{4}}\1\d{{4}}\1\d{{4}}|([ -]?)\d{{6}}\2\d{{4,5}}){_END}", re.ASCII
)
_PHONE_FORMS = (
    r"\+[1-9]\d{0,2}(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d{1,4}){2,6}",  # International.
    r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}",  # North American.
    r"\(?0[1-9]\d{0,3}\)?(?:[ /-]\d{2,8}){1,4}",  # With a trunk prefix, as in most other countries.
)
_PHONE = re.compile(rf"{_START}{_NO_DATE}(?:{'|'.join(_PHONE_FORMS)}){_END}", re.ASCII)
# Bare digits could be any number, so they count only after a word that says what they are.
_PHONE_WORD = r"\b(?:telephone|phone|tel|mobile|cell|call|whatsapp)\b|电话|手机"
_NAMED_PHONE = re.compile(rf"(?i)((?:{_PHONE_WORD})\D{{0,20}})\d{{10,11}}{_END}", re.ASCII)
_MAY_HOLD_ANY = re.compile(r"@|\d[\d ()./-]{7}")
_NAMES = {"[EMAIL]": "e-mail addresses", "[PHONE]": "telephone numbers", "[CARD]": "card numbers"}


def mask_text(text: str) -> str:
    if not _MAY_HOLD_ANY.search(text):
        return text
    text = _EMAIL.sub("[EMAIL]", text)
    text = _CARD.sub(lambda match: "[CARD]" if _passes_luhn(_digits(match[0])) else match[0], text)
    text = _NAMED_PHONE.sub(r"\1[PHONE]", text)
    return _PHONE.sub(lambda match: "[PHONE]" if 10 <= len(_digits(match[0])) <= 15 else match[0], text)


def mask_example(example: Example) -> Example:
    """Returns the example with a placeholder for each, in every turn, its reasoning and its calls' arguments."""
    names = ("prompt", "answer", "rejected", "rejected_prompt", "turn_fields", "metadata")
    return replace(example, **{name: map_texts(getattr(example, name), mask_text) for name in names})


def find_personal_data(examples: Sequence[Example]) -> Finding:
    found, placeholders = [], set()
    for example in examples:
        parts = (example.prompt, example.answer, example.rejected, example.rejected_prompt, example.turn_fields)
        changed = [(text, masked) for text in iter_texts(parts) if (masked := mask_text(text)) != text]
        placeholders |= {name for text, masked in changed for name in _NAMES if masked.count(name) > text.count(name)}
        found += [example] if changed else []
    detail = f"Found: {', '.join(name for placeholder, name in _NAMES.items() if placeholder in placeholders)}."
    return Finding.from_examples("personal_data", found, detail)


def _digits(text: str) -> list[int]:
    return [int(character) for character in text if character.isdigit()]


def _passes_luhn(digits: list[int]) -> bool:
    return (sum(digits[-1::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])) % 10 == 0
