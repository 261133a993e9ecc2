"""Conversion between a dataset's examples and the unique prompts to generate for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from llm_studio.data.examples import NO_ANSWER, Example, message_text
from llm_studio.data.prompts import read_prompts
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.readers.sources import Source, read_table
from llm_studio.data.reasoning import answer_text
from llm_studio.data.table import Table
from llm_studio.errors import InputError
from llm_studio.records.answers import PromptRecord
from llm_studio.records.provenance import BY_MODEL
from llm_studio.settings.config import ReadingSettings

P = TypeVar("P", bound=PromptRecord)


@dataclass(frozen=True)
class PromptSet:
    """The examples whose prompts an evaluation or a pairs job generates for."""

    name: str
    examples: Sequence[Example]
    notes: Sequence[str] = ()
    trained_prompts: int = 0  # Those that were left out of `examples` already.
    # A pairs job generates for these too, and puts their pairs in its validation file.
    held_out: Sequence[Example] = ()
    validation: Sequence[Example] = ()  # Pairs that go there unchanged.

    @classmethod
    def read(cls, source: Source, reading: ReadingSettings, token: str | None = None) -> Self:
        name = Path(source).name if isinstance(source, str | Path) else "a DataFrame"
        return cls.from_table(name, read_table(source, FileOptions.from_settings(reading), token), reading)

    @classmethod
    def from_table(cls, name: str, table: Table, reading: ReadingSettings) -> Self:
        if reading.validation_sheet:
            raise InputError("Only one table is read here. Name it in data.sheet, and clear data.validation_sheet.")
        return cls(name, *read_prompts(table, reading))


def unique_prompts(examples: Sequence[Example], group_by: str | None = None) -> list[PromptRecord]:
    """Returns the prompts in hash order, so that the first few are a random sample, the same for every model."""
    by_prompt = defaultdict(list)
    for example in examples:
        by_prompt[example.prompt_key].append(example)
    return [_prompt_record(by_prompt[key], group_by) for key in sorted(by_prompt)]


def with_system_text(prompt: P, text: str | None) -> P:
    """Appends a text, such as a style guide, to the system prompt. The prompt keeps its key."""
    if not text:
        return prompt
    own = [message_text(message) for message in prompt.prompt[:1] if message["role"] == "system"]
    system = {"role": "system", "content": "\n\n".join([*own, text])}
    return prompt.with_changes(prompt=[system, *prompt.prompt[len(own) :]])


def as_example(record: PromptRecord) -> Example:
    prompt, tools, images = tuple(record.prompt), tuple(record.tools), tuple(record.images)
    return Example(record.key, tuple(record.rows), prompt, NO_ANSWER, tools=tools, images=images)


def _prompt_record(examples: list[Example], group_by: str | None) -> PromptRecord:
    """Merges one prompt's examples. `chosen` is an answer that never loses, and `rejected` one that never wins."""
    good = [answer_text(each.answer) for each in examples if each.label is not False and each.answer != NO_ANSWER]
    bad = [answer_text(each.answer) for each in examples if each.label is False]
    bad += [answer_text(each.rejected) for each in examples if each.rejected and not each.rejected_prompt]
    judges = [e.provenance.judged_by for e in examples if e.provenance and e.provenance.label == BY_MODEL]
    first = examples[0]
    return PromptRecord(
        key=first.prompt_key,
        rows=sorted({row for each in examples for row in each.rows}),
        prompt=list(first.prompt),
        tools=list(first.tools),
        images=list(first.images),
        chosen=next((text for text in good if text not in bad), None),
        rejected=next((text for text in bad if text not in good), None),
        labelled_by=next(iter(judges), None),
        group=next((each.metadata[group_by] for each in examples if group_by and group_by in each.metadata), None),
    )
