"""Reads the prompts to generate answers for, from a table that could be trained on or one of prompts alone."""

from llm_studio.data.audit import audit_tables
from llm_studio.data.column_mapping import detect_mapping, no_prompt_error, prompt_columns, unused_columns
from llm_studio.data.example_checks import group_issues
from llm_studio.data.examples import Example
from llm_studio.data.garbled_text import repair_garbled_text
from llm_studio.data.metadata import with_metadata
from llm_studio.data.roles import Columns, used_columns
from llm_studio.data.shapes.cells import CellReader, SkipRowError
from llm_studio.data.shapes.mapping_checks import check_formatted_cells, first_turn_notes
from llm_studio.data.table import Table
from llm_studio.errors import InputError
from llm_studio.settings.config import CELL_KEYS, FILE_KEYS, ReadingSettings
from llm_studio.utils.wording import comma_list, pluralize


def read_prompts(table: Table, settings: ReadingSettings) -> tuple[list[Example], list[str]]:
    """Returns the examples, and notes on reading them. A prompt alone has NO_ANSWER."""
    if (columns := _prompt_only_columns(table, settings)) is None:
        result = audit_tables(table, None, settings)
        return result.examples, [*result.notes, *result.skip_messages]
    if unused := settings.model_dump(exclude_defaults=True, exclude={"columns", *CELL_KEYS, *FILE_KEYS}):
        raise InputError(f"This table holds prompts alone, so {comma_list(unused)} does not apply. Clear it.")
    table, issues = repair_garbled_text(table, used_columns(columns), settings)
    issues += check_formatted_cells(table, columns, allowed=settings.raw_numbers)
    cells, examples, problems = CellReader(table, columns, settings.cells), [], {}
    for row in cells.rows:
        try:
            examples.append(cells.prompt_example(row))
        except SkipRowError as error:
            problems[row] = error.detail
    detail = next(iter(problems.values()), "")
    if not examples:
        raise InputError(f"No prompt is left to answer. {detail} Fill in the cells, or correct the column mapping.")
    notes = [*table.notes, *first_turn_notes(table, columns), *(f.message_with_rows for f in group_issues(issues))]
    if problems:
        notes.append(f"Left out: {pluralize(len(problems), 'row')} ({comma_list(problems)}). {detail}")
    if others := unused_columns(table, columns):
        notes.append(f"The table was read as prompts alone. Unused columns: {comma_list(others)}.")
    return with_metadata(examples, table, columns), notes


def _prompt_only_columns(table: Table, settings: ReadingSettings) -> Columns | None:
    """Returns the columns of a table of prompts alone, or None for one with answers, which the audit checks."""
    shape, detected = detect_mapping(table, settings.columns)
    columns = prompt_columns(table, settings.columns)
    if "studio_origin" in table.columns or columns is None:
        return None
    if "prompt" not in columns:
        if shape:
            return None
        raise no_prompt_error(table)
    # A column of conversations is guessed to be one of answers, even when some end with the user's turn.
    is_unanswered = shape in (None, "prompts") or (shape == "answers" and detected["answer"] == columns["prompt"])
    return columns if is_unanswered else None
