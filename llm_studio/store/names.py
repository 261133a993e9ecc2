"""The names that users give to datasets and experiments."""

from llm_studio.errors import InputError

MAX_NAME = 200


def checked_name(name: str) -> str:
    if not (name := " ".join(name.split())) or len(name) > MAX_NAME:
        raise InputError(f"A name needs 1 to {MAX_NAME} characters.")
    return name
