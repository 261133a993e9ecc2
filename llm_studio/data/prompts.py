"""A table to evaluate on: one that could be trained on, or one that holds prompts alone."""

from dataclasses import replace

from llm_studio.data.audit import audit
from llm_studio.data.examples import Example, Message
from llm_studio.data.mapping import Columns, guess, prompt_columns
from llm_studio.data.shapes.cells import CellReader, SetAside
from llm_studio.data.table import Table
from llm_studio.errors import InputError
from llm_studio.settings.config import ReadingSettings
from llm_studio.wording import counted, listed

NO_ANSWER: Message = {"role": "assistant", "content": ""}
_STAND_IN: Message = {"role": "assistant", "content": "-"}  # The cell reader finds a context by its answer.


def read_prompts(table: Table, settings: ReadingSettings) -> tuple[list[Example], list[str]]:
    """The examples, and remarks on reading them. A prompt alone has NO_ANSWER."""
    if (columns := _of_prompts_alone(table, settings)) is None:
        result = audit(table, None, settings)
        set_aside = [each.with_rows for each in result.findings if each.sets_aside]
        return result.examples, [*result.notes, *set_aside]
    if unused := settings.model_dump(exclude_defaults=True, exclude={"columns", "sheet"}):
        raise InputError(f"This table holds prompts alone, so {listed(unused)} does not apply. Clear it.")
    cells, examples, problems = CellReader(table, columns), [], {}
    for row in cells.rows:
        try:
            examples.append(_example(cells, row))
        except SetAside as problem:
            problems[row] = problem.detail
    detail = next(iter(problems.values()), "")
    if not examples:
        raise InputError(f"No prompt is left to answer. {detail} Fill in the cells, or correct the column mapping.")
    notes = list(table.notes)
    if problems:
        notes.append(f"Left out: {counted(len(problems), 'row')} ({listed(problems)}). {detail}")
    if others := [name for name in table.columns if not any(name in names for names in columns.values())]:
        notes.append(f"The table was read as prompts alone. Unused columns: {listed(others)}.")
    return examples, notes


def _of_prompts_alone(table: Table, settings: ReadingSettings) -> Columns | None:
    """None for a table with answers, whose faults are the audit's to tell."""
    shape, found = guess(table, settings.columns)
    columns = prompt_columns(table, settings.columns)
    if "studio_origin" in table.columns or columns is None:
        return None
    if "prompt" not in columns:
        if shape:
            return None
        raise InputError(
            f"No column was found for the prompt. The table's columns are: {listed(n[:40] for n in table.columns)}. "
            "Make the word 'prompt' its first row, or map one, as in prompt=COLUMN."
        )
    # A column of conversations is guessed to be one of answers, even when they end with the user's turn.
    return columns if shape is None or (shape == "answers" and found["answer"] == columns["prompt"]) else None


def _example(cells: CellReader, row: int) -> Example:
    side = cells.side(row, "prompt", [_STAND_IN])
    if side.context[-1]["role"] == "assistant" and len(side.context) > 1:  # The conversation brings its own answer.
        return cells.example(str(row), [row], [replace(side, context=side.context[:-1], answer=side.context[-1])])
    return cells.example(str(row), [row], [replace(side, answer=NO_ANSWER)])
