"""Text that was read in the wrong encoding, or written as JSON, is never trained as it stands."""

import csv
import json

import pytest

from llm_studio import InputError
from llm_studio.data.prompts import read_prompts
from llm_studio.data.readers.sources import read_table
from llm_studio.settings.config import ReadingSettings
from tests.support.tables import assistant, finding_rows, read, records, texts, user, write_csv

GERMAN = [(f"Wo liegt die Bäckerei {n}?", "Hinter der Mühle, schöne Grüße!", "Weiß nicht.") for n in range(12)]
LATE = ("Wann öffnet die Bücherei?", "Um fünf, später nicht.", "Früh.")
CHINESE = [(f"图书馆{n}在哪里？", "就在桥的后面，很容易找到。", "我不知道。") for n in range(12)]


def mixed_file(path, rows, last, encoding):
    lines = [";".join(row) + "\n" for row in (("prompt", "chosen", "rejected"), *rows)]
    path.write_bytes("".join(lines).encode() + ";".join(last).encode(encoding))
    return path


@pytest.mark.parametrize(
    ("rows", "last", "encoding"),
    [
        (GERMAN, LATE, "cp1252"),
        (GERMAN, LATE, "mac_roman"),
        (CHINESE, ("请问今天的天气怎么样？", "今天是晴天，适合出去散步。", "你自己看吧。"), "gbk"),
    ],
)
def test_one_row_in_another_encoding_stops_the_import_and_can_be_repaired(tmp_path, rows, last, encoding):
    path = mixed_file(tmp_path / "t.csv", rows, last, encoding)
    with pytest.raises(InputError, match=r"rows 2, 3.*mixes two.*--garbled-text repair"):
        read(path)
    assert texts(path, garbled_text="repair") == [row[1:] for row in (*rows, last)]


def test_prompts_to_evaluate_on_are_checked_too(tmp_path):
    table = read_table(mixed_file(tmp_path / "t.csv", GERMAN, LATE, "cp1252"))
    columns = {"answer": None, "rejected_answer": None}
    with pytest.raises(InputError, match="mixes two"):
        read_prompts(table, ReadingSettings(columns=columns))
    prompts, _ = read_prompts(table, ReadingSettings(columns=columns, garbled_text="repair"))
    assert [each.prompt[0]["content"] for each in prompts] == [row[0] for row in (*GERMAN, LATE)]


def test_garbled_text_in_a_unicode_file_is_asked_about_unless_it_is_a_stray_row():
    garbled = "It’s a café".encode().decode("cp1252")
    rows = [
        {"prompt": [user("NÃO? «Ça»")], "chosen": [assistant(garbled)], "rejected": [assistant("No")]},
        {"prompt": [user("Where?")], "chosen": [assistant("A caf\ufffd")], "rejected": [assistant("No")]},
    ]
    with pytest.raises(InputError, match=r"garbled text in rows 1\. Row 1, column 'chosen', has 'Itâ€™s' for 'It’s'"):
        read(rows)
    clean = [rows[0] | {"prompt": [user(f"q{n}")], "chosen": [assistant("Ok")]} for n in range(50)]
    for audit in (read(rows, garbled_text="repair"), read(rows + clean)):
        assert audit.examples[0].to_dict() == rows[0] | {"chosen": [assistant("It’s a café")]}
        assert finding_rows(audit) == {"garbled_text": [1], "lost_characters": [2]}
    assert records(rows, garbled_text="keep") == rows


def test_cells_that_are_json_strings_are_decoded_also_beside_a_column_that_was_added(tmp_path):
    rows = [("t0", 'Say "hi"', "Hi!\nThere", 3), ("t1", "", "", None), ("t2", "Tea?", "Sí", 4)]
    with (path := tmp_path / "t.csv").open("w", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerows(
            [["id", "input", "output", "latency", "label"], *([*map(json.dumps, r), "good"] for r in rows)]
        )
    expected = [{"prompt": [user(row[1])], "completion": [assistant(row[2])], "label": True} for row in rows[::2]]
    assert (records(path), finding_rows(read(path))["empty"]) == (expected, [3])


def test_a_lone_column_of_json_strings_is_decoded_and_null_is_no_answer(tmp_path):
    assert read(write_csv(tmp_path / "t.csv", [{"prompt": '"Tea?"'}])).examples[0].prompt == (user("Tea?"),)
    rows = [{"id": n, "input": '"Tea?"', "output": cell} for n, cell in enumerate(('{"a": 1}', "null"))]
    assert finding_rows(read(write_csv(tmp_path / "t.csv", rows))) == {"empty": [3]}


def test_answers_that_are_quotations_keep_their_quotes(tmp_path):
    rows = [{"prompt": f"Slogan {n}?", "chosen": '"Just go."', "rejected": '"Buy it."'} for n in range(3)]
    assert texts(write_csv(tmp_path / "t.csv", rows)) == [('"Just go."', '"Buy it."')] * 3
