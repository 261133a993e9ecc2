"""Excel and OpenDocument workbooks."""

import datetime

import openpyxl
import pandas as pd
import pytest

from llm_studio import InputError
from llm_studio.data.readers.sheets import SheetChoiceError
from llm_studio.data.readers.sources import read_table
from tests.support.tables import (
    TRICKY_RECORDS,
    TRICKY_ROWS,
    assistant,
    finding_rows,
    read,
    records,
    user,
)


def test_a_workbook_with_several_sheets_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("First", "Second"):
            pd.DataFrame([{"prompt": name, "chosen": 7, "rejected": 2.5}]).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(SheetChoiceError, match="First, Second"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="First", validation_sheet="Second").validation[0].prompt == (user("Second"),)
    assert records(tmp_path / "t.xlsx", sheet="second") == [
        {"prompt": [user("Second")], "chosen": [assistant("7")], "rejected": [assistant("2.5")]}
    ]


def test_a_sheet_of_notes_beside_the_table_is_skipped_with_a_note(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["Some notes"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame(TRICKY_ROWS[:1]).to_excel(book, sheet_name="Pairs", index=False)
    assert (
        records(tmp_path / "t.xlsx") == TRICKY_RECORDS[:1] and "'Pairs' was read" in read(tmp_path / "t.xlsx").notes[0]
    )


def test_a_workbook_says_that_rows_above_its_header_are_left_out(tmp_path):
    book = openpyxl.Workbook()
    for cells in (["Made by", "a model"], [], list(TRICKY_ROWS[0]), ["q", "a", "b"]):
        book.active.append(cells)
    book.save(tmp_path / "t.xlsx")
    assert "left out" in read(tmp_path / "t.xlsx").notes[0]


def sheet_file(path, rows, change):
    book = openpyxl.Workbook()
    for cells in rows:
        book.active.append(cells)
    change(book.active)
    book.save(path)
    return path


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    rows = [["Ratings"], ["prompt", "answer", "rank"], ["q", "a", 2], [None, "b", 1], ["r", "c", 1], [None, "d", 2]]
    path = sheet_file(tmp_path / "t.xlsx", rows, lambda sheet: [*map(sheet.merge_cells, ("A1:C1", "A3:A4", "A5:A6"))])
    assert [(e.prompt[0]["content"], e.answer["content"]) for e in read(path).examples] == [("q", "b"), ("r", "c")]


@pytest.mark.parametrize(("value", "style"), [(0.15, "0%"), (7, "000"), (datetime.date(2024, 3, 5), "d mmm yyyy")])
def test_a_cell_that_the_sheet_shows_otherwise_is_refused_unless_its_stored_value_is_wanted(tmp_path, value, style):
    rows = [[*TRICKY_ROWS[0], "n"], ["q", 0.1 + 0.2, "b", value], ["r", "c", value, 2]]

    def formatting(cell):
        return lambda sheet: setattr(sheet[cell], "number_format", style)

    path = sheet_file(tmp_path / "t.xlsx", rows, formatting("C3"))
    with pytest.raises(InputError, match=f"rows 3 otherwise .* Row 3, column 'rejected', is stored as {value}.*as CSV"):
        read(path)
    audit = read(path, raw_numbers=True)
    assert (audit.examples[1].rejected, finding_rows(audit)) == (assistant(str(value)), {"formatted_cells": [3]})
    audit = read(sheet_file(tmp_path / "t.xlsx", rows[:2], formatting("D2")))  # In a column that is not trained.
    assert (audit.examples[0].answer, finding_rows(audit)) == (assistant("0.3"), {})


@pytest.mark.parametrize("cell", ["A1048576", "Z1048576", "XFD1048576"])
def test_a_stray_cell_in_the_last_row_does_no_harm(tmp_path, cell):
    audit = read(
        sheet_file(tmp_path / "t.xlsx", [list(TRICKY_ROWS[0]), ["q", "a", 7]], lambda s: s.__setitem__(cell, "x"))
    )
    assert ([e.rejected for e in audit.examples], finding_rows(audit)) == ([assistant("7")], {"empty": [1048576]})


def test_a_table_keeps_its_rows_and_columns_wherever_it_starts_on_the_sheet(tmp_path):
    path = sheet_file(tmp_path / "t.xlsx", [[], [], [None, *TRICKY_ROWS[0]], [None, "q", "a", "b"]], lambda sheet: None)
    assert list(read_table(path).rows()) == [(4, {"prompt": "q", "chosen": "a", "rejected": "b"})]
