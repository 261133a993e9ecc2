import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest

from llm_studio import InputError
from llm_studio.data.shapes import builder
from llm_studio.data.versions import DatasetVersion
from llm_studio.settings.config import ReadingSettings
from tests.support.tables import assistant, pairs, user, write_csv


def frame(rows):
    return pd.DataFrame(rows)


def listing(studio, dataset, **options):
    return studio.datasets.examples(dataset.id, **options)["examples"]


def test_a_file_that_has_grown_adds_only_what_is_new_and_undoes_no_correction(studio, tmp_path):
    first = studio.datasets.add(write_csv(tmp_path / "week1.csv", pairs(5)))
    edited = studio.datasets.edit(first.id, drop=["2"], change={"3": {"chosen": "Better", "prompt": "Maps?"}})
    assert edited.change == "Dropped 1 example (row 2), Edited 1 example (row 3)"
    grown = studio.datasets.append(
        edited.id, write_csv(tmp_path / "week2.csv", [*pairs(7), pairs(1)[0] | {"chosen": ""}])
    )
    assert grown.change == "Appended 2 examples from week2.csv, and passed over 5 that it has or had"
    assert (grown.title, grown.parent_id, grown.examples) == ("week1.csv (v3)", edited.id, 6)
    examples = listing(studio, grown)
    assert (examples[0]["prompt"], examples[0]["chosen"]) == ([user("Maps?")], [assistant("Better")])
    assert [each["rows"] for each in examples] == [[3], [4], [5], [6], [13], [14]]
    (line,) = studio.datasets.export_finding(grown.id, "empty").splitlines()
    assert json.loads(line)["source"] == "row 9 of week2.csv" and "week2.csv: Row 9 has no answer" in str(line)
    assert len(listing(studio, first)) == 5
    with pytest.raises(InputError, match="Nothing is new"):
        studio.datasets.append(grown.id, tmp_path / "week1.csv")
    with pytest.raises(InputError, match="holds labelled answers, and the dataset pairs"):
        studio.datasets.append(grown.id, frame([{"prompt": "q", "answer": "a", "label": 1}]))


def test_an_appended_file_is_read_like_the_last_one(studio):
    rows = [{"ask": f"q{n}", "x": "first", "y": "second", "pick": n % 2} for n in range(4)]
    columns = {"prompt": "ask", "answer_a": "x", "answer_b": "y", "winner": "pick"}
    first = studio.datasets.add(frame(rows[:2]), columns=columns, values={"1": "a"})
    grown = studio.datasets.append(first.id, frame(rows[2:3]))
    assert [each["chosen"][0]["content"] for each in listing(studio, grown)] == ["second", "first", "second"]
    with pytest.raises(InputError, match="either way: 2"):
        studio.datasets.append(first.id, frame([rows[3], rows[3] | {"pick": 2}]))


def test_one_files_columns_can_be_changed_and_the_others_stay(studio):
    grown = studio.datasets.append(studio.datasets.add(frame(pairs(2))).id, frame(pairs(3)[2:]))
    folder, swapped = (
        studio.dataset_folder(grown.id),
        ReadingSettings(columns={"answer": "rejected", "rejected_answer": "chosen"}),
    )
    again = studio.uploads.read_again(
        grown, part := folder.parts()[1], DatasetVersion.from_tables(*folder.tables(part), swapped)
    )
    assert [each["chosen"][0]["content"][:2] for each in listing(studio, again)] == ["Ha", "Ha", "Go"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"label": True}, "has no label"),
        ({"chosen": " "}, "is empty"),
        ({"chosen": 7}, "must be a text"),
        ({"chosen": [user("Hi")]}, "one message from the assistant"),
        ({"chosen": pairs(1)[0]["rejected"]}, "would be the same"),
        ({"chosen": pairs(1)[0]["chosen"]}, "Nothing was changed"),
    ],
)
def test_an_edit_that_makes_no_sense_is_refused(studio, change, words):
    with pytest.raises(InputError, match=words):
        studio.datasets.edit(studio.datasets.add(frame(pairs(2))).id, change={"1": change})


def test_a_mix_has_its_shares_and_says_so(studio):
    ours, theirs = studio.datasets.add(frame(pairs(30)), "ours"), studio.datasets.add(frame(pairs(80)[30:]), "theirs")
    mix = studio.datasets.mix({ours.id: 75, theirs.id: 25})
    assert (mix.title, mix.examples, mix.change) == (
        "ours (v2)",
        40,
        "Mixed 75% ours (30 of 30), 25% theirs (10 of 50)",
    )
    assert studio.datasets.export(studio.datasets.clone(mix.id).id) == studio.datasets.export(mix.id)
    for shares in ({ours.id: 1}, {ours.id: 1, theirs.id: 0}, {ours.id: 1, theirs.id: 1e-9}):
        with pytest.raises(InputError, match=r"two datasets|share"):
            studio.datasets.mix(shares)


def test_later_versions_keep_their_examples_when_tables_are_read_in_another_way(studio, monkeypatch):
    first = studio.datasets.add(frame([*pairs(3), *pairs(1)]))
    before = studio.datasets.export(first.id).splitlines()
    monkeypatch.setattr(builder._ExampleBuilder, "build", None)  # noqa: SLF001
    later = studio.datasets.clone(studio.datasets.edit(studio.datasets.fix(first.id, "duplicate").id, drop=["1"]).id)
    assert studio.datasets.export(later.id).splitlines() == before[1:3]


def test_search_puts_a_rows_own_number_first_and_finds_any_text(studio):
    rows = [*pairs(30), {"prompt": 'Say "Straße"\nnow', "chosen": "a", "rejected": "b"}]
    dataset = studio.datasets.add(frame(rows), validation=frame([rows[-1] | {"prompt": "held back"}]))
    found = studio.datasets.examples(dataset.id, search="21")
    assert ([each["rows"] for each in found["examples"]], found["total"]) == ([[21], [22]], 2)
    assert [each["key"] for each in listing(studio, dataset, search='"STRASSE"\nn')] == ["31"]
    assert [each["file"] for each in listing(studio, dataset, offset=30)] == ["training", "validation"]
    assert listing(studio, dataset, search="assistant") == []


def test_every_row_of_a_finding_can_be_downloaded(studio):
    dataset = studio.datasets.add(frame([*pairs(40), *pairs(40), {"prompt": "=1+1", "chosen": "a", "rejected": "a"}]))
    lines = studio.datasets.export_finding(dataset.id, "duplicate").splitlines()
    assert [json.loads(line)["row"] for line in lines] == list(range(41, 81))
    sheet = openpyxl.load_workbook(io.BytesIO(studio.datasets.export_finding(dataset.id, "identical", "xlsx"))).active
    assert [(cell.value, cell.data_type) for cell in sheet[2]][::2] == [("81", "s"), ("=1+1", "s"), ("a", "s")]


@pytest.mark.parametrize("kind", ["xlsx", "zip"])
def test_a_download_has_the_validation_examples_and_imports_as_it_was(studio, tmp_path, kind):
    dataset = studio.datasets.add(frame(pairs(3)), validation=frame(pairs(5)[3:]))
    (path := tmp_path / f"t.{kind}").write_bytes(studio.datasets.export(dataset.id, kind))
    again = studio.datasets.add(path)
    files = [zipfile.ZipFile(io.BytesIO(studio.datasets.export(each.id, "zip"))) for each in (dataset, again)]
    for name, count in (("examples.jsonl", 3), ("validation.jsonl", 2)):
        assert files[0].read(name) == files[1].read(name) and files[0].read(name).count(b"\n") == count


def test_next_weeks_run_holds_out_last_weeks_prompts_and_a_leak_is_told(studio, tiny):
    settings = {"model": {"name": tiny()}, "training": {"max_steps": 1}, "evaluation": {"samples": 0, "prompts": 0}}
    first = studio.datasets.add(frame(pairs(40)))
    grown = studio.datasets.append(first.id, frame(pairs(90)))
    runs = [studio.experiments.wait(studio.experiments.submit(settings, each).id, 120) for each in (first, grown)]
    before, after = ({each["key"] for each in studio.results.held_out(run.id)} for run in runs)
    assert (len(before), len(after)) == (4, 9) and {key for key in after if ":" not in key} == before

    def leaks(seed):
        values = studio.experiments.continuation(runs[0].id)
        values["data"]["split_seed"] = seed
        return [warning for warning in studio.experiments.check(values, grown) if "was trained on" in warning]

    assert not leaks(0) and leaks(1)


def test_an_edit_settles_nothing_about_the_other_files_row_of_that_number(studio):
    rows = [row | {"score_chosen": 2 * (n % 4), "score_rejected": 1} for n, row in enumerate(pairs(8))]
    dataset = studio.datasets.add(frame(rows[:4]), validation=frame(rows[4:]), ignore_scores=True)

    def files_with_reversed_scores(each):
        return [
            found["file"] for found in studio.datasets.audit(each.id)["findings"] if found["kind"] == "reversed_scores"
        ]

    assert files_with_reversed_scores(dataset) == ["training", "validation"]
    edited = studio.datasets.edit(dataset.id, flip=[listing(studio, dataset)[0]["key"]])
    assert files_with_reversed_scores(edited) == ["validation"]


def test_a_damaged_ledger_is_refused_and_never_read_in_part(studio):
    grown = studio.datasets.append(studio.datasets.add(frame(pairs(20))).id, frame(pairs(30)))
    ledger = studio.dataset_folder(grown.id).path / "ledger.jsonl"
    ledger.write_bytes(ledger.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"ledger\.jsonl is damaged"):
        studio.datasets.append(grown.id, frame(pairs(40)))
