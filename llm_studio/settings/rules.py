"""Rules: named checks that each answer passes or fails. Training, evaluation and making pairs take the same list."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Self

import regex
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from llm_studio.settings.section import ConfigSection, setting
from llm_studio.utils.files import fingerprint

MAX_RULES = 50
CHECKS = ("contains", "never_contains", "matches", "never_matches", "max_words", "min_words", "valid_json", "ask")
_MAX_REPEATS = 100_000  # `regex` writes counted repeats out when it compiles, where its time limit does not apply.


def _text_setting(title: str, help: str) -> Any:
    return setting(None, title, help, min_length=1, max_length=2000)


class Rule(ConfigSection):
    name: str = setting(..., "Name", "Shown in the scorecard.", min_length=1, max_length=100)
    contains: str | None = _text_setting("Must contain", "Plain words, in any letter case, from a word's start.")
    never_contains: str | None = _text_setting("Must not contain", "The same, for words that must not appear.")
    matches: str | None = _text_setting("Must match a pattern", "A regular expression. (?i) ignores letter case.")
    never_matches: str | None = _text_setting("Must not match a pattern", "The same, for what must not appear.")
    max_words: int | None = setting(None, "Max words", "The most words in an answer.", ge=1, le=10**6)
    min_words: int | None = setting(None, "Min words", "The fewest words in an answer.", ge=1, le=10**6)
    valid_json: bool = setting(False, "Valid JSON", "The whole answer parses, with no code fence around it.")
    ask: str | None = _text_setting("Ask an LLM", "A question for the judge. The answer passes if it says yes.")
    required: bool = setting(False, "Required", "One answer that breaks it keeps a result from being called better.")

    @field_validator("name", "contains", "never_contains", "ask", mode="before")
    @classmethod
    def _strip(cls, text: object) -> object:
        return text.strip() if isinstance(text, str) else text

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(given := [name for name in CHECKS if getattr(self, name)]) != 1:
            problem = (
                f"has {' and '.join(given)}. Make a rule of each" if given else f"needs one of {', '.join(CHECKS)}"
            )
            raise ValueError(f"The rule '{self.name}' {problem}")
        if (pattern := self.matches or self.never_matches) and (fault := _pattern_fault(pattern)):
            raise ValueError(f"The pattern of the rule '{self.name}' {fault}")
        return self

    @property
    def check(self) -> str:
        """The name of the one check that is set."""
        return next(name for name in CHECKS if getattr(self, name))

    @property
    def id(self) -> str:
        """A hash that is equal for rules which pass the same answers, whatever their names."""
        return fingerprint([self.check, getattr(self, self.check)])

    def describe(self) -> str:
        title = str(type(self).model_fields[self.check].title)
        return title if self.valid_json else f"{title}: {getattr(self, self.check)}"

    @model_serializer(mode="wrap")
    def _without_unset_checks(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value}


def merge_rules(rules: Iterable[Rule]) -> list[Rule]:
    """Returns each check once, under a name of its own, and required if it is anywhere."""
    merged: dict[str, Rule] = {}
    for rule in rules:
        if known := merged.get(rule.id):
            merged[rule.id] = known.model_copy(update={"required": known.required or rule.required})
        else:
            is_taken = any(other.name == rule.name for other in merged.values())
            merged[rule.id] = (
                rule.model_copy(update={"name": f"{rule.name[:90]} ({len(merged) + 1})"}) if is_taken else rule
            )
    return list(merged.values())


def _pattern_fault(pattern: str) -> str | None:
    if "\b" in pattern:
        return r"holds a backspace, which is what \b means in double quotes. Use single quotes, or write \\b"
    counts = [
        (after_group, max(1, int(count[:9]))) for after_group, count in regex.findall(r"(\)\s*)?\{\s*(\d+)", pattern)
    ]
    of_groups = math.prod(
        count for after_group, count in counts if after_group
    )  # Only a group can hold another repeat.
    if of_groups * max(1, sum(count for after_group, count in counts if not after_group)) > _MAX_REPEATS:
        return f"has counts in braces that multiply to over {_MAX_REPEATS:,}. Lower them, or use + or *"
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        return f"is not a regular expression: {error}. Correct it, or look for plain words instead"
    return None


def _check_names(rules: list[Rule]) -> list[Rule]:
    for name, count in Counter(rule.name for rule in rules).items():
        if count > 1:
            raise ValueError(f"{count} rules have the name '{name}'. Rename one")
    return rules


RuleList = Annotated[
    list[Rule], Field(max_length=MAX_RULES), BeforeValidator(lambda rules: rules or []), AfterValidator(_check_names)
]


class RulesConfig(ConfigSection):
    """Rules that are given alone."""

    rules: RuleList = []
