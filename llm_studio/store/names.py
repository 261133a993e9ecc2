"""The names that users give to datasets and experiments."""

from collections.abc import Container

from llm_studio.errors import InputError

MAX_NAME = 200


def checked_name(name: str) -> str:
    if not (name := " ".join(name.split())) or len(name) > MAX_NAME:
        raise InputError(f"A name needs 1 to {MAX_NAME} characters.")
    return name


def distinct(name: str, taken: Container[str], numbering: str) -> str:
    """`numbering` is an ending with a place for a number, from 2 on."""
    found, number = name, 1
    while found in taken:
        number += 1
        ending = numbering.format(number)
        found = name[: MAX_NAME - len(ending)] + ending
    return found
