"""CSV, TSV, JSON and JSON Lines files: encodings, separators, headers and line ends."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_studio.data.progress import watch_progress
from llm_studio.data.readers import sources, text_chunks
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.readers.sources import read_table
from tests.support.tables import (
    TRICKY_RECORDS,
    TRICKY_ROWS,
    read,
    records,
    write_csv,
    write_jsonl,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize(("separator", "ending"), [(",", "\r\n"), (";", "\n"), ("\t", "\r\n"), ("|", "\n")])
def test_text_tables_give_the_cells_as_typed(tmp_path, encoding, separator, ending):
    assert (
        records(write_csv(tmp_path / "t.csv", TRICKY_ROWS, encoding, delimiter=separator, lineterminator=ending))
        == TRICKY_RECORDS
    )


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Milyen az idő Győrben? Gyönyörű, süt a nap, és délelőtt teát főzünk"),
        ("cp1252", "What’s the volume? It’s 5 m³ at 20°C – or so I’d say…"),
        ("mac_roman", "Où est le café ? Derrière l’église, près de la forêt"),
        ("mac_roman", "It’s the “best” way — or so I’d say…"),
        ("mac_cyrillic", "Расскажите, пожалуйста, как приготовить хороший чай дома"),
        ("cp1251", "Расскажите, пожалуйста, как приготовить хороший чай дома"),
        ("cp932", "おいしいお茶の入れ方を教えてください。ありがとうございます"),
    ],
)
def test_other_scripts_are_recognised_and_the_detected_encoding_is_noted(tmp_path, encoding, text):
    audit = read(
        write_csv(tmp_path / "t.csv", [{"prompt": text, "chosen": text + "!", "rejected": "no"}] * 3, encoding)
    )
    assert audit.examples[0].prompt[0]["content"] == text
    assert "not UTF-8" in audit.notes[0]


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
def test_the_encoding_can_be_set_where_a_few_letters_do_not_reveal_it(tmp_path, encoding):
    path = write_csv(tmp_path / "t.csv", TRICKY_ROWS, encoding)
    assert "set the encoding" in read(path).notes[0] and not read(path, encoding=encoding).notes
    assert records(path, encoding=encoding) == TRICKY_RECORDS
    assert read(path, encoding=encoding).summary()["sources"][0]["encoding"] == encoding


@pytest.mark.parametrize(
    ("text", "given", "header_row", "rows"),
    [
        (",Ask,Nice,Rude\n1,q,a,b\n2,r,c,d\n", None, 1, [2, 3]),
        ("Ask,Nice,,Rude\nq,a,x,b\nr,c,y,d\n", None, 1, [2, 3]),
        ("Ask,Nice,Rude,Notes\nq,a,b,\nr,c,d,\nHow?,Good,Bad,x\ns,e,f,\n", None, 1, [2, 3, 4, 5]),
        ("Report,,June\nAsk,Nice,Rude\nq,a,b\n", None, 2, [3]),
        ("By,a,model\nAsk,Nice,Rude\nq,a,b\n", 2, 2, [3]),
        ("q,a,b\nr,c,d\n", 0, 0, [1, 2]),
    ],
)
def test_the_header_row_is_found_or_given(text, given, header_row, rows):
    result = sources.read_content(text.encode(), "t.csv", FileOptions(header_row=given))
    assert (result.header_row, list(result.frame.index)) == (header_row, rows)


def test_json_rows_are_numbered_by_the_editors_lines(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(TRICKY_ROWS, indent=1))
    (tmp_path / "t.jsonl").write_text("\n\n".join(map(json.dumps, TRICKY_ROWS)))
    assert [list(read_table(tmp_path / name).frame.index) for name in ("t.json", "t.jsonl")] == [[2, 7, 12], [1, 3, 5]]


def test_a_row_that_looks_like_a_header_is_data_and_quotes_in_plain_tsv_are_letters(tmp_path):
    (tmp_path / "t.tsv").write_text('Frage\tGut\tSchlecht\nq\ta\t"b\nquestion\tgood\tbad\nr\tc\t5"\n')
    assert list(read_table(tmp_path / "t.tsv").frame["Schlecht"]) == ['"b', "bad", '5"']


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json"])
def test_a_file_read_in_many_chunks_gives_the_same_rows_and_reports_progress(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(text_chunks, "CHUNK_SIZE", 41)
    path, reports = tmp_path / f"t.{kind}", []
    {"csv": write_csv, "jsonl": write_jsonl}.get(kind, lambda path, rows: path.write_text(json.dumps(rows, indent=1)))(
        path, TRICKY_ROWS
    )
    with watch_progress(lambda stage, share: reports.append((stage, share))):
        assert records(path) == TRICKY_RECORDS
    assert {("Reading the file", 1.0), ("Making examples", 0.0)} <= set(reports)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
@pytest.mark.parametrize("chunk_size", [1, 2, 3, 100])
def test_line_ends_are_normalized_in_any_encoding_and_wherever_a_chunk_ends(monkeypatch, encoding, chunk_size):
    monkeypatch.setattr(text_chunks, "CHUNK_SIZE", chunk_size)
    last = "\u200d\u0d0a\u041a"  # In UTF-16, their bytes hold two CRs, an LF and Ctrl-Z.
    for closing in ("", "\x1a"):
        text = text_chunks.TextFile(f"a\r\r\nb\r\nc\rd\x1a\n{last}{closing}".encode(encoding), encoding)
        assert "".join(text.chunks()) == f"a\nb\nc\nd\x1a\n{last}"


CELL = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters='\n\t",;'), min_size=1).filter(
    str.strip
)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv(cells, separator):
    writer = csv.writer(buffer := io.StringIO(), delimiter=separator)
    writer.writerows([("prompt", "answer"), *cells])
    result = sources.read_content(buffer.getvalue().encode(), "t.csv", FileOptions())
    assert [tuple(row.values()) for _, row in result.rows()] == cells
